// The history that a fork starts with. Pure.
//
// It has the old run's entries before a point. No step among them is done again: one that was open
// there gets the outcome that it had later, or that the old run will pass on when it comes.

import { ConflictError } from '#core';
import { type Entry, type StepEntry, Tag } from '../stored/entries.js';
import { History } from './history.js';
import type { Step } from './step.js';

const ENDINGS: number[] = [Tag.cancel, Tag.stop, Tag.tell, Tag.leave];

export interface Original {
  id: string;
  nonce: string | undefined;
  entries: Entry[];
  /** What all its entries add up to. */
  history: History;
  /** Its open steps go on. */
  isPaused: boolean;
}

/** `from` is an index of `history()`, where the stored entries start at 1. */
export function forkedEntries(original: Original, from: number, now: number): Entry[] {
  const { id, entries, history, isPaused } = original;
  const refuse = (why: string): never => {
    throw new ConflictError(`Run "${id}" cannot be forked from ${from}: ${why}.`);
  };
  if (from > entries.length + 2) refuse(`its history ends at ${entries.length + 1}`);
  const kept = entries.slice(0, Math.max(0, from - 1));
  const ending = kept.findIndex(([tag]) => ENDINGS.includes(tag)) + 1;
  if (ending > 0) refuse(`it began to stop at ${ending}. Fork from there, or before`);

  const steps = new Map(history.steps.map((step) => [step.id, step]));
  const forked: Entry[] = [];
  const fork = new History(true);
  const add = (entry: Entry): void => {
    forked.push(entry);
    fork.apply(entry);
  };
  for (const entry of kept)
    add(entry[0] === Tag.step ? withTarget(entry, steps.get(entry[2]), original.nonce) : entry);
  const cutAt = (entries[kept.length] ?? kept.at(-1))?.[1] ?? now;
  // A failure that the old run later made good counts as open, or the fork's retry would repeat it.
  const redone = fork.redoable().filter((it) => !steps.get(it.id)?.outcome?.fault);
  if (redone.length > 0) add([Tag.resume, cutAt, redone.map((it) => it.id)]);
  add([Tag.fork, now, id, cutAt]);

  const open = [...fork.open.keys()].map((it) => steps.get(it) as Step);
  // After a mismatch no handler is there to carry an effect out.
  const goesOn = ({ id, isEffect }: Step): boolean =>
    isPaused && history.open.has(id) && !(isEffect && history.endTurn === undefined);
  const lost = open.find((it) => !it.outcome && !it.isWait && !goesOn(it));
  if (lost) {
    const index = kept.findIndex((it) => it[0] === Tag.step && it[2] === lost.id) + 1;
    refuse(`step ${lost.id}, "${lost.name}", has no outcome. Fork from ${index} to do it again`);
  }
  const ended = open.filter((it) => it.outcome).sort(byArrival);
  for (const step of ended) carry(step, fork, now, add);
  return forked;
}

/** A child's id follows from its parent's nonce, and the fork has another. */
function withTarget(
  entry: StepEntry,
  step: Step | undefined,
  nonce: string | undefined,
): StepEntry {
  if (entry[4] !== 'run' && entry[4] !== 'trigger') return entry;
  const copy: StepEntry = [...entry];
  copy[7] = { ...entry[7], id: step?.target(nonce) as string };
  return copy;
}

function byArrival(a: Step, b: Step): number {
  const last = Number.MAX_SAFE_INTEGER;
  return (a.turn ?? last) - (b.turn ?? last) || (a.outcome?.at ?? 0) - (b.outcome?.at ?? 0);
}

function carry(step: Step, fork: History, now: number, add: (entry: Entry) => void): void {
  const { id, event, name } = step;
  const { fault = false, value } = step.outcome ?? {};
  if (!event) add([fault ? Tag.kept : Tag.result, now, id, fault, value]);
  else {
    if (!fork.events?.times.has(event[2])) add(event);
    // Events are taken in order, and a wait that is not carried may have had an older one.
    const next = fork.events?.waiting.get(name)?.peekFront();
    if (next) add([Tag.result, now, id, false, next[4]]);
  }
}
