// What lives in a cell: a user's grain, or an extension's resident.

import type { DeactivationReason } from '#core';
import type { Cell } from './cell.js';
import type { Incoming } from './incoming.js';

export interface Tenant {
  /** Whether to put off idle collection. */
  readonly isBusy: boolean;
  /** Whether `TestCluster` must wait for it before time moves on. */
  readonly isRunning: boolean;
  /** Calls `cell.onStarted()` when it has said whether it is working. */
  start(): void;
  /** Also while it stops. It keeps what it has not started, until `closed`. */
  receive(incoming: Incoming): void;
  save(): Uint8Array | undefined;
  wake(): void;
  /** Winds up, and then calls `cell.release()`. */
  stop(reason: DeactivationReason): void;
  /** Stops waiting for what `stop` waits for. */
  hurry(): void;
  /** Refuses every call that it holds, in order. */
  closed(hint: string | undefined): void;
}

export interface CellType {
  readonly name: string;
  readonly cells: Map<string, Cell>;
  readonly collectAfterMs: number;
  /** It has no record, so each silo may have an activation of the same key. */
  readonly isStateless: boolean;
  /**
   * Whether the release may ride on the last commit. If its reply is lost the outcome cannot be
   * learned, which only callers that always retry can bear.
   */
  readonly releasesWithLastCommit: boolean;
  /** Throws if the record cannot be opened here. It may first name a successor, by `cell.stop`. */
  createTenant(cell: Cell, stored: Uint8Array | undefined): Tenant;
}
