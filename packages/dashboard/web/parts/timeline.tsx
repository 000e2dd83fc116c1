// A run, its waits and its children on one time axis. A branch is read only while it is open.

import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { HistoryEntry, Page, Run, RunSummary } from '../../src/wire.js';
import { useLive } from '../api.js';
import { duration, elapsedMs } from '../format.js';
import { linkTo } from '../route.js';
import { type Axis, axisThrough } from './axis.js';
import { stepLabel } from './history.js';
import { Card, Problem } from './layout.js';

/** Durable children start open if their parent has so few. */
const OPEN_BRANCHES_MAX = 3;
const DRAWN_STEPS = ['sleep', 'waitFor', 'call', 'record', 'result'];

interface Span {
  status: string;
  createdAt: string;
  startedAt: string | null;
  finishedAt: string | null;
}

interface Place {
  depth: number;
  axis: Axis;
}

type Step = Span & { id: number; label: string };

export function Timeline({ run, history }: { run: Run; history: HistoryEntry[] }): VNode {
  const moments = [run.createdAt, ...history.map(({ at }) => at), run.finishedAt];
  const place = { depth: 0, axis: axisThrough(moments.map(toMs)) };
  return (
    <Card title="Timeline">
      <ul class="timeline">
        <li>
          <Bar span={run} place={place}>
            <b>{run.job}</b>
          </Bar>
          <Branch id={run.id} steps={stepsOf(run, history)} place={{ ...place, depth: 1 }} />
        </li>
      </ul>
    </Card>
  );
}

/** A time that has not come yet is now. */
function toMs(time: string | null): number {
  return time === null ? Date.now() : Date.parse(time);
}

/** The steps whose end is known: it is on this page of the history, or has not come. */
function stepsOf(run: Run, history: HistoryEntry[]): Step[] {
  const ends = new Map<number, HistoryEntry>();
  for (const entry of history) {
    if (entry.type === 'completed' || entry.type === 'failed') ends.set(entry.step, entry);
  }
  return history.flatMap((entry) => {
    if (entry.type !== 'step' || !DRAWN_STEPS.includes(entry.kind)) return [];
    const end = ends.get(entry.step);
    if (!end && !run.waitingFor.some(({ step }) => step === entry.step)) return [];
    const times = { createdAt: entry.at, startedAt: entry.at, finishedAt: end?.at ?? null };
    return { id: entry.step, label: stepLabel(entry), status: end?.type ?? 'suspended', ...times };
  });
}

function Branch({ id, steps, place }: { id: string; steps: Step[]; place: Place }): VNode {
  const { data, error } = useLive<Page<RunSummary>>('runs', { parentId: id });
  const children = data?.items.toReversed() ?? [];
  const isFew = children.filter((child) => child.isDurable).length <= OPEN_BRANCHES_MAX;
  const rows = [...steps, ...children].sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  return (
    <ul>
      {rows.map((row) =>
        'job' in row ? (
          <Child key={row.id} run={row} place={place} startsOpen={isFew && place.depth === 1} />
        ) : (
          <li key={row.id}>
            <Bar span={row} place={place}>
              <span class="note">{row.label}</span>
            </Bar>
          </li>
        ),
      )}
      {data?.cursor && children.length > 0 && (
        <li class="more">
          <a href={linkTo('runs', { parentId: id })}>These are the newest. List all children</a>
        </li>
      )}
      {error && (
        <li>
          <Problem message={error} />
        </li>
      )}
    </ul>
  );
}

function Child(props: { run: RunSummary; place: Place; startsOpen: boolean }): VNode {
  const { run, place } = props;
  const [isOpen, setOpen] = useState(props.startsOpen);
  return (
    <li>
      <Bar span={run} place={place}>
        {run.steps > 0 && (
          <button
            type="button"
            class="twist"
            aria-label={`Children of ${run.job}`}
            aria-expanded={isOpen}
            onClick={() => setOpen(!isOpen)}
          />
        )}
        <a href={linkTo('run', { id: run.id })}>{run.job}</a>
        {run.attempt > 1 && <span class="note"> · {run.attempt} attempts</span>}
      </Bar>
      {isOpen && run.steps > 0 && (
        <Branch id={run.id} steps={[]} place={{ ...place, depth: place.depth + 1 }} />
      )}
    </li>
  );
}

/** The pale part is the time before the first attempt. */
function Bar(props: { span: Span; place: Place; children: ComponentChildren }): VNode {
  const { status, createdAt, startedAt, finishedAt } = props.span;
  const { depth, axis } = props.place;
  const percentAt = (time: string | null): number => axis.percentAt(toMs(time));
  const stretch = (from: string): Record<string, string> => ({
    left: `${percentAt(from)}%`,
    width: `${percentAt(finishedAt) - percentAt(from)}%`,
  });
  return (
    <div class="span">
      <span class="label" style={{ paddingLeft: `${depth * 20}px` }}>
        {props.children}
      </span>
      <span class="track" data-status={status}>
        <i class="pale" style={stretch(createdAt)} />
        {startedAt && <i style={stretch(startedAt)} />}
        {axis.foldPercent !== undefined && (
          <i
            class="fold"
            style={{ left: `${axis.foldPercent}%` }}
            title="A long wait, drawn short"
          />
        )}
      </span>
      <span data-status={status}>{status}</span>
      <span class="note">{duration(elapsedMs(createdAt, finishedAt))}</span>
    </div>
  );
}
