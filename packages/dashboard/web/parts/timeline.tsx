// A run, its waits and its children on one time axis. A branch is read only while it is open.

import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { HistoryEntry, Page, Run, RunSummary } from '../../src/wire.js';
import { count, duration, elapsedMs } from '../format.js';
import { useLive } from '../live.js';
import { linkTo } from '../route.js';
import { type Axis, axisThrough } from './axis.js';
import { Card, Footnote, Loaded } from './layout.js';
import { type Span, type StepSpan, spansOf } from './steps.js';

/** Durable children start open if their parent has so few. */
const OPEN_BRANCHES_MAX = 3;
const ENTRIES_DRAWN = 400;

interface Place {
  depth: number;
  axis: Axis;
}

export function Timeline({ run }: { run: Run }): VNode {
  const live = useLive<Page<HistoryEntry>>('run/history', {
    id: run.id,
    limit: `${ENTRIES_DRAWN}`,
  });
  const draw = ({ items, cursor }: Page<HistoryEntry>): VNode => {
    const moments = [run.createdAt, ...items.map(({ at }) => at), run.finishedAt];
    const place = { depth: 0, axis: axisThrough(moments.map(toMs)) };
    const steps = spansOf(run, items, cursor === null);
    return (
      <>
        <ul class="timeline">
          <li>
            <Bar span={run} place={place}>
              <b>{run.job}</b>
            </Bar>
            {run.steps > 0 && <Branch id={run.id} steps={steps} place={{ ...place, depth: 1 }} />}
          </li>
        </ul>
        {cursor !== null && (
          <Footnote>
            Steps are drawn only from the first {count(ENTRIES_DRAWN)} entries of the history.
          </Footnote>
        )}
      </>
    );
  };
  return (
    <Card title="Timeline">
      <Loaded live={live}>{draw}</Loaded>
    </Card>
  );
}

/** A time that has not come yet is now. */
function toMs(time: string | null): number {
  return time === null ? Date.now() : Date.parse(time);
}

function Branch({ id, steps, place }: { id: string; steps: StepSpan[]; place: Place }): VNode {
  const { data, error } = useLive<Page<RunSummary>>('runs', { parentId: id });
  const children = data?.items.toReversed() ?? [];
  const isFew = children.filter((child) => child.isDurable).length <= OPEN_BRANCHES_MAX;
  const rows = [...steps, ...children].sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  return (
    <ul>
      {data?.cursor && (
        <li class="more note">
          Only the newest {children.length} children are drawn.{' '}
          <a href={linkTo('runs', { parentId: id })}>List them all</a>
        </li>
      )}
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
      {error && <li class="more note">Its children are not up to date. {error}</li>}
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
            aria-label={`Children of ${run.job} ${run.input ?? ''}`}
            aria-expanded={isOpen}
            onClick={() => setOpen(!isOpen)}
          />
        )}
        <a href={linkTo('run', { id: run.id })}>{run.job}</a>{' '}
        <code class="note" title={run.input ?? undefined}>
          {run.input}
        </code>
        {run.failedChildren > 0 && (
          <span data-status="failed"> · {count(run.failedChildren)} failed</span>
        )}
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
