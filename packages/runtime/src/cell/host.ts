// What a cell and its tenant need from their silo.

import type { Logger } from 'pino';
import type { Clock, Codec } from '#core';
import type { Caller } from '../client/caller.js';
import type { LedgerHost } from '../commit/ledger.js';
import type { Environment } from '../environment.js';
import type { View } from '../membership/view.js';
import type { SiloSettings } from '../settings.js';
import type { Counters } from '../silo/counters.js';
import type { Alarms } from '../wake/alarms.js';
import type { Cell } from './cell.js';
import type { Incoming } from './incoming.js';

export interface CellHost extends LedgerHost {
  readonly siloId: string;
  readonly environment: Environment;
  readonly clock: Clock;
  readonly systemClock: Clock;
  readonly settings: SiloSettings;
  readonly log: Logger;
  readonly codec: Codec;
  readonly caller: Caller;
  readonly view: View;
  readonly alarms: Alarms;
  readonly counters: Counters;
  /** Rises when a connection to the store comes back. Claims from before are checked again. */
  readonly storeGeneration: number;
  nextToken(): number;
  /** Answers with an error at once, for a call that has changed nothing. */
  fail(incoming: Incoming, error: unknown): void;
  /** A cell of the leader's type, yet to be opened. `undefined` if this silo cannot take it now. */
  openRider(leader: Cell, key: string): Cell | undefined;
  onCellClosed(cell: Cell, successorId: string | undefined): void;
}
