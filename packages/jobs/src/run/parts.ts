// What a run has in memory. Those parts that need a history are made on first use, since most
// plain runs never have one.

import { HISTORY_ROWS, hasSealedItems, readLog } from '../stored/log.js';
import type { RunFields } from '../stored/record.js';
import { Admission } from './admission.js';
import { Children } from './children.js';
import { Effects } from './effects.js';
import { finishErasing } from './erasure.js';
import { Steps } from './steps.js';
import type { StoredRun } from './stored-run.js';
import { Waiters } from './waiters.js';

export interface Attempt {
  /** The user's code is running, and a stopping silo waits for it. */
  readonly isWorking: boolean;
  /** The history or the admission may have changed. */
  poke(): void;
  /** If it waits for other runs, gives up its permit for this wait and later ones, and says so. */
  makeWay?(): boolean;
  /** It is over. With a reason, its signal aborts. */
  close(reason?: Error): void;
}

/** A class, since V8 would put such a literal among its old objects, where it keeps a dead run alive. */
class Made {
  readonly children: Children;
  readonly effects: Effects;

  constructor(
    stored: StoredRun<keyof RunFields>,
    readonly steps = new Steps(stored),
  ) {
    this.children = new Children(stored, steps);
    this.effects = new Effects(stored, steps);
  }
}

export class Parts {
  readonly admission: Admission;
  readonly waiters: Waiters;
  attempt?: Attempt;
  /** Its code does not fit its history, so a replay would only fail again. */
  isHalted = false;
  made?: Made;
  /** Settles once the descendants of this deleted run are erased. */
  erasing?: Promise<void>;

  constructor(private readonly stored: StoredRun<keyof RunFields>) {
    this.admission = new Admission(stored);
    this.waiters = new Waiters(stored);
  }

  get steps(): Steps {
    return this.open().steps;
  }

  get children(): Children {
    return this.open().children;
  }

  get effects(): Effects {
    return this.open().effects;
  }

  get lacksHistory(): boolean {
    const { history } = this.stored.record;
    return !this.made && history !== undefined && hasSealedItems(history);
  }

  /** The user's code is running. */
  get isWorking(): boolean {
    return this.attempt?.isWorking || !!this.made?.effects.records;
  }

  /** It has work in memory, which cannot go to the store. */
  get isAtWork(): boolean {
    return this.attempt?.isWorking || !!this.made?.effects.isBusy;
  }

  async loadHistory(): Promise<void> {
    const { record, activation } = this.stored;
    const keys: string[] = [];
    const found = await readLog(record.history, HISTORY_ROWS, async (query) => {
      const rows = await activation.rows.list(query);
      keys.push(...rows.map(([key]) => key));
      return rows;
    });
    const entries = found.map(([entry]) => entry);
    this.made = new Made(this.stored, new Steps(this.stored, entries, keys));
  }

  open(): Made {
    this.made ??= new Made(this.stored);
    return this.made;
  }

  finishErasing(): Promise<void> {
    this.erasing ??= finishErasing(this.stored);
    return this.erasing;
  }

  dropAttempt(reason?: Error): void {
    const { attempt } = this;
    this.attempt = undefined;
    attempt?.close(reason);
  }
}
