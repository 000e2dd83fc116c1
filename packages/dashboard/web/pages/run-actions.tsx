// What can be done to one run.

import type { VNode } from 'preact';
import type { Run } from '../../src/wire.js';
import { Action, type Post } from '../parts/actions.js';
import { ForceField, type Form, JsonField, TextField } from '../parts/fields.js';
import { StepList } from '../parts/waiting.js';
import { goTo } from '../route.js';

export function RunActions({ run }: { run: Run }): VNode {
  const { id, job, status, isDurable } = run;
  const isFinished = run.finishedAt !== null;
  const isResumable = status === 'failed' && !run.isGivenUp;
  const erase = async (post: Post): Promise<string> => {
    await post('run/delete', { id });
    goTo('runs', { job });
    return `The run ${id} was deleted.`;
  };
  const rerun = async (post: Post): Promise<void> => goTo('run', await post('run/rerun', { id }));
  const startNow = async (post: Post): Promise<unknown> =>
    (await post<{ reason?: string }>('run/start-now', { id })).reason;
  const cancel = async (post: Post, { force }: Form): Promise<string | false> => {
    const { outcome } = await post<{ outcome: string }>('run/cancel', { id, force: !!force });
    return outcome.startsWith('already') && `The run had ${outcome}, and was not canceled.`;
  };
  return (
    <>
      {run.notBefore !== null && !isFinished && (
        <Action label="Start now" perform={startNow}>
          <p>
            Ends its wait, which would last until {new Date(run.notBefore).toLocaleString()}. Limits
            still hold.
          </p>
        </Action>
      )}
      {isDurable && !isFinished && <SendEvent run={run} />}
      {!isFinished && (
        <Action label="Cancel run" tone="danger" perform={cancel}>
          <p>Cancels this run and its children. Its handler is told, and may clean up first.</p>
          <ForceField />
        </Action>
      )}
      {isFinished && (
        <Action label="Rerun" perform={rerun}>
          <p>Starts a new run of {job} with the same input, so its effects happen again.</p>
          {isResumable && <p>This one can then no longer be resumed.</p>}
        </Action>
      )}
      {isResumable && (
        <Action label="Resume" tone="primary" perform={(post) => post('run/resume', { id })}>
          <p>Gives this run a new set of attempts.</p>
          {isDurable && <Redo run={run} />}
        </Action>
      )}
      {isResumable && (
        <Action label="Give up" tone="danger" perform={cancel}>
          <p>Cancels this run for good. Its other branches and its children may clean up first.</p>
        </Action>
      )}
      {isFinished && (
        <Action label="Delete" tone="danger" perform={erase}>
          <p>Erases this run and its descendants for good, with their histories and logs.</p>
        </Action>
      )}
    </>
  );
}

export function Redo({ run: { redo } }: { run: Run }): VNode {
  if (redo.length > 0) {
    return (
      <div>
        A resume does these steps again, and keeps all others: <StepList steps={redo} />
      </div>
    );
  }
  return <p>A resume does no step again. Unless the code has changed, it fails the same way.</p>;
}

function SendEvent({ run: { id, waitingFor } }: { run: Run }): VNode {
  const awaited = waitingFor.find(({ kind }) => kind === 'waitFor')?.name;
  const send = async (post: Post, form: Form): Promise<string> => {
    await post('run/send', { id, ...form });
    return `The event “${form.event}” was sent.`;
  };
  return (
    <Action label="Send event" perform={send}>
      <TextField label="Event" name="event" initial={awaited} isRequired />
      <JsonField label="Payload" name="payload" hint="JSON. Left empty, it is null." />
    </Action>
  );
}
