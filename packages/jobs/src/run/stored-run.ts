// A run's record and rows, which all its parts are given. `Own` names the fields that a part may set.

import type { Codec } from '#core';
import type { AppClock, ExtensionHost, Request, SystemActivation } from '#runtime/extension';
import type { Gateway } from '../client/gateway.js';
import type { Stage } from '../context/scope.js';
import type { Definition } from '../definition.js';
import type { Encoded } from '../protocol.js';
import type { Entry } from '../stored/entries.js';
import {
  chunkKey,
  emptyLog,
  FEED_ROWS,
  type FeedItem,
  HISTORY_ROWS,
  pushItem,
  readLog,
  seal,
} from '../stored/log.js';
import {
  isLarge,
  type Phase,
  type RunFields,
  type RunRecord,
  VALUE_ROWS,
} from '../stored/record.js';
import type { RunHost } from './host.js';

const FEED_CHUNK_ITEMS = 16;
const FEED_ITEMS_KEPT = 64 * FEED_CHUNK_ITEMS;

export class StoredRun<Own extends keyof RunFields = never> implements Stage {
  readonly id: string;
  readonly host: ExtensionHost;
  readonly gateway: Gateway;
  readonly codec: Codec;
  readonly clock: AppClock;
  /** Calls that wait for the next change. */
  private watchers?: Set<Request>;

  constructor(
    readonly silo: RunHost,
    readonly activation: SystemActivation,
    readonly record: RunRecord,
    /** Moves the run on: now, or in one move for all the nudges of this pass. */
    readonly driver: { advance(): void; nudge(): void },
  ) {
    this.id = activation.key;
    ({ host: this.host, gateway: this.gateway } = silo);
    ({ codec: this.codec, clock: this.clock } = silo.host);
  }

  get exists(): boolean {
    return this.record.job !== '';
  }

  get definition(): Definition | undefined {
    return this.silo.definitions.get(this.record.job);
  }

  get phase(): Phase['tag'] {
    return this.record.life.phase.tag;
  }

  set<Name extends Own>(name: Name, value: RunFields[Name]): void {
    const fields: RunFields = this.record;
    if (fields[name] === value) return;
    fields[name] = value;
    this.touch();
  }

  setValue(name: 'input' | 'outcome', bytes: Encoded | undefined): void {
    if (isLarge(bytes)) this.activation.rows.put(VALUE_ROWS + name, bytes as Uint8Array);
    else if (isLarge(this.record[name])) this.activation.rows.delete(VALUE_ROWS + name);
    this.set(name as Own, bytes as never);
  }

  /** The record has changed. */
  touch(): void {
    (this.record as RunFields).revision++;
    this.activation.changed();
    if (!this.watchers) return;
    for (const request of this.watchers) request.resolve(undefined);
    this.watchers = undefined;
  }

  awaitChange(request: Request): void {
    this.watchers = (this.watchers ?? new Set<Request>()).add(request);
    request.onCallerGone = () => {
      this.watchers?.delete(request);
      this.driver.nudge();
    };
  }

  /** The entries of its history, as they are stored. */
  async readEntries(): Promise<Entry[]> {
    const { record, activation } = this;
    const found = await readLog(record.history, HISTORY_ROWS, (it) => activation.rows.list(it));
    return found.map(([entry]) => entry);
  }

  /** Resolves once all changes so far are durable, and never if the record is lost first. */
  durable(): Promise<void> {
    return new Promise((resolve) => this.activation.whenDurable(resolve));
  }

  /** Many large outcomes at once would make a commit that no store takes. */
  whenThereIsRoom(callback: () => void): void {
    if (!this.activation.isCommitFull) callback();
    else this.activation.whenDurable(() => this.whenThereIsRoom(callback));
  }

  /** Keeps progress or a log line for watchers, among about the last thousand. */
  feed(item: FeedItem): void {
    if (this.phase === 'over') return;
    const fields: RunFields = this.record;
    const feed = fields.feed ?? emptyLog();
    fields.feed = feed;
    if (item.length === 2) fields.progress = item[1];
    pushItem(feed, item);
    this.touch();
    if (feed[1] % FEED_CHUNK_ITEMS !== 0) return;
    this.activation.rows.put(...seal(feed, FEED_ROWS));
    if (feed[1] - feed[0] <= FEED_ITEMS_KEPT) return;
    feed[0] += FEED_CHUNK_ITEMS;
    this.activation.rows.delete(chunkKey(FEED_ROWS, feed[0]));
  }

  warn(fields: object, message: string): void {
    this.host.log.warn({ ...fields, runId: this.id }, message);
  }
}
