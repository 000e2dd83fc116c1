// Says in words why a run is not moving, and lists the steps that its record names.

import type { ComponentChildren, VNode } from 'preact';
import type { RunSummary } from '../../src/wire.js';
import { relative } from '../format.js';
import { QueueLink, RunLink } from './links.js';

/** A run's record names no more than this many steps of each sort. */
const STEPS_LISTED = 16;

type Waiter = Omit<RunSummary, 'error' | 'input'>;
type Step = Waiter['waitingFor'][number];

export function waitText({ kind, name, until, reason }: Step): string {
  if (kind === 'sleep') return until ? `Sleeps, and wakes ${relative(until)}` : 'Sleeps';
  if (kind !== 'waitFor') return `Waits for ${name || 'another run'}${reason ? `. ${reason}` : ''}`;
  return `Waits for the event “${name}”${until ? `, and gives up ${relative(until)}` : ''}`;
}

/** What holds up the run as a whole, beside its steps. */
export function holdUpOf(run: Waiter): ComponentChildren {
  if (run.finishedAt !== null) return undefined;
  if (run.isCancelRequested) return 'Was asked to cancel, and is winding down';
  if (run.status !== 'pending') return undefined;
  const queue = run.queue !== null && <QueueLink name={run.queue} />;
  if (run.isQueuePaused) return <>Held, since the queue {queue} is paused</>;
  if (run.notBefore !== null && Date.parse(run.notBefore) > Date.now()) {
    return `${run.attempt > 0 ? 'Tries again' : 'Starts'} ${relative(run.notBefore)}`;
  }
  if (queue) return <>Waits its turn in the queue {queue}</>;
  return "Waits for a silo with room, or for its job's limit";
}

/** In one line. */
export function waitingOf(run: Waiter): ComponentChildren {
  const [first, ...others] = run.finishedAt === null ? run.waitingFor : [];
  return holdUpOf(run) ?? (first && waitText(first) + (others.length ? ', and more' : ''));
}

export function StepList(props: { steps: Step[]; textOf?: (step: Step) => string }): VNode {
  const { steps, textOf = ({ kind, name }) => `${kind} ${name}` } = props;
  return (
    <ul>
      {steps.map((step) => (
        <li key={step.step}>
          {textOf(step)} {step.runId && <RunLink id={step.runId} />}
        </li>
      ))}
      {steps.length >= STEPS_LISTED && (
        <li class="note">Only the first {STEPS_LISTED} are listed. The history has any others.</li>
      )}
    </ul>
  );
}
