// How load is made and timed. Windrow, its peers and the ceilings all use these loops.

import { setTimeout as delay } from 'node:timers/promises';

export interface Parameters {
  /** Callers in the closed loop. */
  inFlight: number;
  warmUpMs: number;
  durationMs: number;
  /** How much work: grains, jobs, steps or bytes, as the workload has it. */
  size: number;
  /** Reading the clock for each call would lower a ceiling, so those rows do not. */
  timesEach: boolean;
  redisDelayMs?: number;
  store?: 'embedded' | 'postgres';
  /** Where .cpuprofile files go, up to the name of the process. */
  profilePrefix?: string;
}

export type Figures = Record<string, number>;
export type Operation = (index: number, lane: number) => Promise<unknown>;
export type Measure = (body: () => Promise<Work>) => Promise<Figures>;

export interface Work {
  count: number;
  samplesMs?: number[];
}

export function check(holds: boolean, what: string): asserts holds {
  if (!holds) throw new Error(`Check failed: ${what}.`);
}

export const epochMs = (): number => performance.timeOrigin + performance.now();
export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);
export const fibonacci = (n: number): number => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
export const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

export function quantile(values: number[], share: number): number {
  return Float64Array.from(values).sort()[Math.floor(share * values.length)] ?? Number.NaN;
}

export const timed: Measure = async (body) => {
  const startedAt = performance.now();
  const { count, samplesMs = [] } = await body();
  const totalMs = performance.now() - startedAt;
  return {
    count,
    totalMs,
    perSecond: (count / totalMs) * 1000,
    eachUs: (totalMs / count) * 1000,
    ...(samplesMs.length > 0 && {
      medianMs: quantile(samplesMs, 0.5),
      p99Ms: quantile(samplesMs, 0.99),
    }),
  };
};

/** Each lane starts its next operation when the last one has answered. */
export async function closedLoop(
  { inFlight, warmUpMs, durationMs, timesEach }: Parameters,
  operation: Operation,
  measure = timed,
  warmUp = operation,
): Promise<Figures> {
  let next = 0;
  const phase = async (work: Operation, lengthMs: number): Promise<Work> => {
    const [first, endsAt] = [next, performance.now() + lengthMs];
    const samplesMs: number[] = [];
    let isOver = false;
    const timedLane = async (lane: number): Promise<void> => {
      let before = performance.now();
      do {
        await work(next++, lane);
        const after = performance.now();
        samplesMs.push(after - before);
        before = after;
      } while (before < endsAt);
    };
    const plainLane = async (lane: number): Promise<void> => {
      while (!isOver) await work(next++, lane);
    };
    setTimeout(() => {
      isOver = true;
    }, lengthMs);
    await Promise.all(range(inFlight).map(timesEach ? timedLane : plainLane));
    return { count: next - first, samplesMs };
  };
  await phase(warmUp, warmUpMs);
  return measure(() => phase(operation, durationMs));
}

/** Does `count` operations, a bounded number at a time. */
export async function forEach(count: number, operation: Operation, inFlight = 256): Promise<Work> {
  let next = 0;
  const lane = async (index: number): Promise<void> => {
    while (next < count) await operation(next++, index);
  };
  await Promise.all(range(inFlight).map(lane));
  return { count };
}

/** Adds `count` items, 500 at a time, each batch after the last. */
export async function inBatches(count: number, add: (batch: number[]) => unknown): Promise<void> {
  const all = range(count);
  for (let from = 0; from < count; from += 500) await add(all.slice(from, from + 500));
}

/** Polls without end: the trial's timeout bounds it. */
export async function until(holds: () => Promise<boolean>, periodMs = 20): Promise<void> {
  while (!(await holds())) await delay(periodMs);
}

/** Notes which items have been handled, and how late, in the process that handles them. */
export class Tally {
  #seen = new Set<number>();
  #samplesMs: number[] = [];
  #onNote = (): void => {};

  note(index: number, latenessMs = 0): void {
    this.#seen.add(index);
    this.#samplesMs.push(latenessMs);
    this.#onNote();
  }

  /** Waits for `count` items, checks that each came once, and starts again. */
  async take(count: number): Promise<Work> {
    await new Promise<void>((resolve) => {
      this.#onNote = () => (this.#samplesMs.length >= count ? resolve() : undefined);
      this.#onNote();
    });
    const [seen, samplesMs] = [this.#seen, this.#samplesMs];
    [this.#seen, this.#samplesMs] = [new Set(), []];
    check(seen.size === count && samplesMs.length === count, 'each item is handled once');
    return { count, samplesMs };
  }
}

/** That of this process. */
export const tally = new Tally();
