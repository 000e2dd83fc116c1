// The code that an open record runs: a user's grain, or an extension's system grain.

import type { DeactivationReason } from '#core';
import type { Incoming } from './incoming.js';

export interface Activation {
  /** Whether to put off idle collection. */
  readonly isBusy: boolean;
  /** Whether it has subscribers, who would bring it straight back if it were collected. */
  readonly isListenedTo?: boolean;
  /** Whether `TestCluster` must wait for it before time moves on. */
  readonly isRunning: boolean;
  /** Whether it has nothing that a move to another silo would cut short. */
  readonly isMovable?: boolean;
  /** Stops for that silo, if its turns end soon. Resolves to whether it has. */
  moveIfQuiet?(successorId: string): Promise<boolean>;
  /** Calls the record's `onStarted()` once it has said whether it is working. */
  start(): void;
  /** Also while it stops. It keeps what it has not started, until `closed`. */
  receive(incoming: Incoming): void;
  /** The content of the record's next commit. */
  pack(): Uint8Array | undefined;
  wake(): void;
  /** Winds up, and then calls the record's `release()`. */
  stop(reason: DeactivationReason): void;
  /** Stops waiting for what `stop` waits for. */
  hurry(): void;
  /** Refuses every call that it holds, in order. With an error, one that has begun may fail. */
  closed(hint: string | undefined, error: unknown): void;
}
