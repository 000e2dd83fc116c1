// What an execution needs from whoever runs it, and what it tells them.

import type { CanceledError, Clock } from '#core';
import type { StepDetails } from '../stored/entries.js';
import type { Ledger, Step } from './ledger.js';
import type { Asked } from './mismatch.js';

/** Carries out a step in this process. `token` is the same each time that the step is tried. */
export type Effect = (token: string, signal: AbortSignal) => unknown;

export interface StepRequest extends Asked {
  details?: StepDetails | undefined;
  effect?: Effect;
}

export type Verdict =
  | { type: 'returned'; value: unknown }
  | { type: 'threw'; error: unknown; blamed: number[] }
  | { type: 'continued'; input: Uint8Array }
  | { type: 'mismatch'; error: Error; lacksPatch: boolean };

export interface ExecutionHost {
  readonly job: string;
  readonly ledger: Ledger;
  readonly systemClock: Clock;
  /** How many results the handler has been given before. Unset on a fresh run. */
  seen: number | undefined;
  decode(bytes: Uint8Array): unknown;
  /** Adds a step to the history. May throw, for a history that is full. */
  addStep(request: StepRequest, cause: number): Step;
  /** The handler has reached the cancel, which has rejected these steps. */
  onCancel(error: CanceledError, rejected: Step[], isNew: boolean): void;
  /** All results so far are delivered, and the handler waits for more. */
  onIdle(): void;
  onEnd(verdict: Verdict): void;
}

/** An effect's failure that leaves open whether it happened. Done again, it gets the same token. */
export class InDoubt {
  constructor(readonly error: unknown) {}
}
