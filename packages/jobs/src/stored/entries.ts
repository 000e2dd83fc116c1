// The entries of a history, and their stored form: arrays whose first item names the type.

import { IncompatibleError } from '#core';
import { childId } from '../names.js';
import type { StartOptions } from '../protocol.js';
import type { StepKind } from '../types/run.js';

/** Stored with a step, and not compared on replay. */
export interface StepDetails extends StartOptions {
  /** Of a sleep, or of a wait's timeout. */
  waitMs?: number;
  /** What a step of kind `value` gave. */
  value?: number | string;
  /** The step waits for a run that this one did not start. */
  isForeign?: true;
  /** It was begun after a cancel, but before the handler could see that, so it undoes nothing. */
  isUnaware?: true;
}

/** What the handler asked for. */
export interface StepEntry {
  type: 'step';
  at: number;
  id: number;
  /** How many results the handler had been given by then. */
  cause: number;
  kind: StepKind;
  name: string;
  input: Uint8Array | undefined;
  details: StepDetails | undefined;
}

/** What a step gave. */
export interface ResultEntry {
  type: 'result';
  at: number;
  step: number;
  isError: boolean;
  value: Uint8Array | undefined;
  /** The runtime refused the step's child or its value. No user's code threw the error. */
  isRefusal: boolean;
  /** The step failed, but may have taken effect. */
  isInDoubt: boolean;
}

export interface EventEntry {
  type: 'event';
  at: number;
  token: string;
  name: string;
  /** Absent for an event that an earlier generation took: only its token still matters. */
  payload: Uint8Array | undefined;
}

export interface CancelEntry {
  type: 'cancel';
  at: number;
  reason: string;
}

export interface FailureEntry {
  type: 'failure';
  at: number;
  attempt: number;
  error: Uint8Array;
  blamed: number[];
  /** False after a mismatch, which leaves open steps as they are. */
  cancelsOpenSteps: boolean;
  /** The attempt was canceled, and the next goes on as if it had not been. */
  withdrawsCancel: boolean;
}

/** A later attempt asked for a step that an earlier one took after its failure. */
export interface ReuseEntry {
  type: 'reuse';
  at: number;
  step: number;
  cause: number;
  /** False in histories of 0.1.0, which gave the step's result after all others. */
  keepsOrder: boolean;
}

export type Entry = StepEntry | ResultEntry | EventEntry | CancelEntry | FailureEntry | ReuseEntry;

export function packEntry(entry: Entry): unknown[] {
  switch (entry.type) {
    case 'step':
      return [
        0,
        entry.at,
        entry.id,
        entry.cause,
        entry.kind,
        entry.name,
        entry.input,
        entry.details,
      ];
    case 'result': {
      const item = [1, entry.at, entry.step, entry.isError, entry.value];
      return entry.isRefusal || entry.isInDoubt
        ? [...item, entry.isRefusal, entry.isInDoubt]
        : item;
    }
    case 'event':
      return [2, entry.at, entry.token, entry.name, entry.payload];
    case 'cancel':
      return [3, entry.at, entry.reason];
    case 'failure': {
      const item = [4, entry.at, entry.attempt, entry.error, entry.blamed, entry.cancelsOpenSteps];
      return entry.withdrawsCancel ? [...item, true] : item;
    }
    case 'reuse':
      return [5, entry.at, entry.step, entry.cause, entry.keepsOrder];
  }
}

export function unpackEntry(item: unknown): Entry {
  const [tag, at, a, b, c, d, e, f] = item as [
    number,
    number,
    never,
    never,
    never,
    never,
    never,
    never,
  ];
  switch (tag) {
    case 0:
      return { type: 'step', at, id: a, cause: b, kind: c, name: d, input: e, details: f };
    case 1:
      return {
        type: 'result',
        at,
        step: a,
        isError: b,
        value: c,
        isRefusal: d === true,
        isInDoubt: e === true,
      };
    case 2:
      return { type: 'event', at, token: a, name: b, payload: c };
    case 3:
      return { type: 'cancel', at, reason: a };
    case 4:
      return {
        type: 'failure',
        at,
        attempt: a,
        error: b,
        blamed: c,
        cancelsOpenSteps: d,
        withdrawsCancel: e === true,
      };
    case 5:
      return { type: 'reuse', at, step: a, cause: b, keepsOrder: c === true };
    default:
      throw new IncompatibleError(
        'A history has an entry that this version of Windrow cannot read.',
      );
  }
}

/** An estimate, which decides when the tail is sealed. */
export function sizeOfItem(item: unknown[]): number {
  let size = 16;
  for (const field of item) {
    if (typeof field === 'string' || field instanceof Uint8Array) size += field.length;
    else if (typeof field === 'object') size += 64;
  }
  return size;
}

export function startsChild(step: StepEntry): boolean {
  return step.kind === 'run' || step.kind === 'trigger';
}

/** Whether the outcome of the step comes from another run. */
export function isLinked(step: StepEntry): boolean {
  return startsChild(step) || step.kind === 'result';
}

/** The other run that a step concerns. */
export function targetOf(step: StepEntry, nonce: string): string | undefined {
  return step.details?.id ?? (startsChild(step) ? childId(nonce, step.id) : undefined);
}
