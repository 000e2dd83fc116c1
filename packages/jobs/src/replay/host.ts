// What an execution needs from whoever runs it, and what it tells them.

import type { CallOptions, CanceledError, Clock, GrainIdentity } from '#core';
import type { EpochScope, ExtensionHost, Step as TransactionStep } from '#runtime/extension';
import type { Work } from '../client/port.js';
import type { History } from '../history/history.js';
import type { Step } from '../history/step.js';
import type { Encoded } from '../protocol.js';

export type GrainCall = GrainIdentity & { method: string; options: CallOptions };

export type Transacting = (
  host: ExtensionHost,
  epoch: EpochScope,
  step?: TransactionStep,
) => Promise<unknown>;

/** What this process must do for a record, a handle's method, a grain's call or a transaction. */
export type Effect = (() => unknown) | Operation;
export type Operation = { work: Work<unknown> } | GrainCall | { transact: Transacting };

type Asked = Pick<Step, 'kind' | 'name' | 'input' | 'details' | 'retry'>;
export type StepRequest = Asked & { effect?: Effect };

export type Verdict =
  | { type: 'returned'; value: unknown }
  | { type: 'threw'; error: unknown }
  | { type: 'continued'; input: Encoded };

export interface ExecutionHost {
  readonly job: string;
  readonly history: History;
  readonly systemClock: Clock;
  /** How many deliveries the handler has been given before. Unset on a fresh run. */
  seen: number | undefined;
  /** While it is, the handler is given nothing new. */
  readonly isPaused: boolean;
  /** Adds a step to the history. May throw, for a history that is full. */
  addStep(request: StepRequest, cause: number, shields: number): Step;
  /** The handler has reached a stop. */
  onStop(error: CanceledError): void;
  /** The handler has been given all that it can be. With a verdict, it has just ended. */
  onIdle(verdict: Verdict | undefined): void;
  /** The execution is over, since its code and its history no longer fit. */
  onHalt(error: Error, lacksPatch: boolean): void;
}
