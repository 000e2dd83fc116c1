// What the options of jobs promise, as checks on what a load's code and its callers saw.

import type { RunInfo } from 'windrow';
import {
  DEBOUNCED,
  type Input,
  type Limit,
  type Load,
  QUIET_MS,
  SCHEDULED,
  type Trigger,
} from './load.js';

/** One try of a run's work. That on a silo which dies ends then. */
export interface Span {
  job: string;
  runId: string;
  input: Input;
  from: number;
  to: number;
  wasCutOff?: boolean;
}

/** A trigger took effect at some time from `sentAt` to `knownAt`. */
export interface Sent extends Trigger {
  sentAt: number;
  knownAt: number;
  /** Of the run that its handle led to, once that had ended. */
  info: RunInfo;
}

export interface Seen {
  spans: Span[];
  sent: Sent[];
  /** Stretches in which a run may wait for no limit: a pause, or the time after a fault. */
  excuses: [from: number, to: number][];
}

/** Clocks count whole milliseconds. */
const TICK_MS = 1;
/** Ample for a permit to go back, and the next to go out. */
const SLACK_MS = 250;

export function* judge(load: Load, seen: Seen): Generator<string> {
  for (const limit of load.limits) yield* excesses(limit, seen);
  for (const sent of seen.sent) {
    if (sent.job === DEBOUNCED) yield* debounceFaults(sent, seen);
    else yield* runFaults(sent, seen);
  }
  for (const sent of seen.sent)
    if (waitedIdly(load, sent, seen)) yield `${sent.input.n} waited idly`;
  const scheduled = seen.spans.filter(({ job }) => job === SCHEDULED);
  if (scheduled.some((span) => atWork(scheduled, span.from).length > 1))
    yield 'a schedule overlaps';
}

function atWork(spans: Span[], at: number): Span[] {
  return spans.filter(({ from, to }) => from <= at && at < to);
}

function isUnder(
  { jobs, key }: Limit,
  input: Input,
): (other: Pick<Span, 'job' | 'input'>) => boolean {
  return (other) => jobs.includes(other.job) && (!key || other.input[key] === input[key]);
}

/** A durable run's work may be done again with no new attempt, so only its first start is known. */
function startsOf({ spans, sent }: Seen): Omit<Span, 'runId' | 'to'>[] {
  const durables = sent.filter(({ info }) => info.isDurable && info.startedAt);
  return [
    ...spans.filter(({ job }) => !durables.some((it) => it.job === job)),
    ...durables.map(({ job, input, info }) => ({ job, input, from: Number(info.startedAt) })),
  ];
}

function* excesses(limit: Limit, seen: Seen): Generator<string> {
  const { per, max } = limit;
  const all = per === undefined ? seen.spans : startsOf(seen);
  for (const { input, from: at } of all.filter(({ job }) => limit.jobs.includes(job))) {
    const others = all.filter(isUnder(limit, input));
    const counted =
      per === undefined
        ? atWork(others as Span[], at)
        : others.filter(({ from }) => from <= at && from > at - per + TICK_MS);
    if (counted.length > max)
      yield `${counted.map((it) => it.input.n)} exceed ${JSON.stringify(limit)}`;
  }
}

/** Whether it waited to start while none of its limits was near to holding it back. */
function waitedIdly(load: Load, { job, input, knownAt, info }: Sent, seen: Seen): boolean {
  if (job === DEBOUNCED) return false;
  const limits = load.limits.filter(({ jobs }) => jobs.includes(job));
  for (let at = knownAt + SLACK_MS; at < Number(info.startedAt ?? 0); at += SLACK_MS) {
    const mayHold = (limit: Limit): boolean => {
      const since = at - SLACK_MS - (limit.per ?? 0);
      const isRecent = ({ from, to }: Span): boolean => from <= at + SLACK_MS && to >= since;
      // A run that was canceled as it began has a start and no span.
      const canceled = seen.sent.filter(({ followUp }) => followUp === 'cancel');
      const users = [...seen.spans.filter(isRecent), ...(limit.per ? canceled : [])];
      return (
        users.filter(isUnder(limit, input)).filter((it) => it.input.n !== input.n).length >=
        limit.max
      );
    };
    if (
      !seen.excuses.some(([from, to]) => from <= at && at - SLACK_MS <= to) &&
      !limits.some(mayHold)
    )
      return true;
  }
  return false;
}

function* runFaults({ input, info, followUp }: Sent, { spans }: Seen): Generator<string> {
  const { n, retryAfterMs } = input;
  const own = spans.filter((span) => span.input.n === n);
  const isExcused = followUp === 'cancel' && info.status === 'canceled';
  if (info.result !== n && !isExcused) yield `${n} ended as ${info.status}`;
  if (own.some(({ runId }) => runId !== info.id)) yield `${n} has two runs`;
  const [first, second] = own;
  // A throw that a crash kept from the store asks for nothing.
  if (retryAfterMs === undefined || !first || first.wasCutOff) return;
  if (!second || second.from < first.to + retryAfterMs - TICK_MS) yield `${n} was retried early`;
}

function* debounceFaults(own: Sent, { sent, spans }: Seen): Generator<string> {
  const { input, info, sentAt, knownAt, options } = own;
  const [n, startedAt] = [input.n, Number(info.startedAt)];
  const sameKey = sent.filter((it) => it.options.debounce?.key === options.debounce?.key);
  const winner = sameKey.find((it) => it.input.n === info.result && it.info.id === info.id);
  if (!winner) yield `${n} got ${info.result}, from no trigger of its run`;
  else if (sentAt > winner.knownAt) yield `${n} came after ${winner.input.n}, and lost to it`;
  if (startedAt < sentAt + QUIET_MS - TICK_MS) yield `the run of ${n} did not wait for quiet`;
  if (spans.some((span) => span.runId === info.id && span.input.n !== info.result))
    yield `the run of ${n} had two inputs`;
  for (const other of sameKey.filter((it) => it.info.id !== info.id)) {
    const [from, to] = [Number(other.info.startedAt), Number(other.info.finishedAt)];
    if (other.knownAt < sentAt && knownAt < from) yield `${n} did not join ${other.input.n}`;
    if (from <= startedAt && startedAt < to) yield `the runs of ${n} and ${other.input.n} overlap`;
  }
}
