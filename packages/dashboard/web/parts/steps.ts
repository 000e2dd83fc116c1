// What became of a durable run's steps, read from its history.

import type { HistoryEntry, Run } from '../../src/wire.js';
import { duration, isCancel } from '../format.js';

export type StepEntry = Extract<HistoryEntry, { type: 'step' }>;
type EndEntry = Extract<HistoryEntry, { type: 'completed' | 'failed' }>;

export interface Span {
  status: string;
  createdAt: string;
  startedAt: string | null;
  finishedAt: string | null;
}

export type StepSpan = Span & { id: number; label: string };

const DRAWN_KINDS = ['sleep', 'waitFor', 'call', 'record', 'result', 'transaction'];

export function stepLabel({ kind, name, input }: StepEntry): string {
  return `${kind} ${kind === 'sleep' && typeof input === 'number' ? duration(input) : name}`;
}

/** `step` is `undefined` if it was asked for on an earlier page of the history. */
export function outcomeOf(end: EndEntry, step: StepEntry | undefined): string {
  if (end.type === 'failed') return isCancel(end.error) ? 'canceled' : 'failed';
  if (end.isEmpty && step === undefined) return 'ended';
  return end.isEmpty && step?.kind === 'waitFor' ? 'timed out' : 'completed';
}

/** If `history` is not whole, a step whose end lies past it is left out. */
export function spansOf(run: Run, history: HistoryEntry[], isWhole: boolean): StepSpan[] {
  const steps = new Map<number, StepEntry>();
  const ends = new Map<number, [status: string, at: string]>();
  for (const entry of history) {
    if (entry.type === 'step' && DRAWN_KINDS.includes(entry.kind)) steps.set(entry.step, entry);
    if (entry.type === 'completed' || entry.type === 'failed') {
      ends.set(entry.step, [outcomeOf(entry, steps.get(entry.step)), entry.at]);
    }
    if (entry.type === 'resumed') for (const id of entry.redo) ends.delete(id);
    if (entry.type !== 'stopped') continue;
    for (const id of steps.keys()) if (!ends.has(id)) ends.set(id, ['stopped', entry.at]);
  }
  return [...steps].flatMap(([id, step]) => {
    if (!isWhole && !ends.has(id) && !run.waitingFor.some((open) => open.step === id)) return [];
    const open = run.finishedAt === null ? 'waiting' : 'unfinished';
    const [status, finishedAt] = ends.get(id) ?? [open, run.finishedAt];
    return {
      id,
      label: stepLabel(step),
      status,
      createdAt: step.at,
      startedAt: step.at,
      finishedAt,
    };
  });
}
