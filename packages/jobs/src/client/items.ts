// Reads what a streaming job has yielded, from its stored history. An item's position is the number
// of yields before it, and no entry is ever taken out, so a position never changes its item.

import { unpackRecord } from '#core';
import { ITEMS_PER_MARK, itemMarkRow } from '../names.js';
import type { Encoded } from '../protocol.js';
import { endOf, type RunRecord, readValues } from '../stored/record.js';
import { runError } from '../values.js';
import { type Gateway, noSuchRun } from './gateway.js';

const ENTRIES_PER_READ = 1024;
/** A durable reader stores each page as one result. */
const PAGE_BYTES_TARGET = 1024 * 1024;

export interface Page {
  items: Encoded[];
  /** In the history, after the last of them. */
  position: number;
  isOver: boolean;
}

/** Reads by position in the history. Past the last item of a run that did not succeed, it throws. */
export class ItemReader {
  /** Read ahead, each with the position after it. */
  private ahead: [item: Encoded, position: number][] = [];
  private position = -1;
  private createdAt?: number;

  constructor(
    private readonly runId: string,
    private readonly pageSize: number,
  ) {}

  async read(gateway: Gateway, from: number, signal: AbortSignal | undefined): Promise<Page> {
    if (from !== this.position) this.ahead = [];
    for (let position = from; this.ahead.length === 0; ) {
      const [runId, run] = await gateway.read(this.runId);
      this.createdAt ??= run.createdAt;
      // It was removed, and its id was given to another.
      if (this.createdAt !== run.createdAt) throw noSuchRun(runId);
      const [[first, length] = [0, 0], end] = [run.history, endOf(run.life)];
      position = Math.max(position, first);
      if (position < length) position = await this.readAhead(gateway, runId, run, position);
      else if (end === undefined) await gateway.hold(runId, 'change', [run.revision], signal);
      else if (end === 'succeeded') return { items: [], position, isOver: true };
      else {
        await readValues(run, gateway.rowsOf(runId));
        throw runError(gateway.client, runId, [end, run.outcome as Encoded, run.job]);
      }
    }
    const page = this.ahead.splice(0, this.countForPage());
    this.position = page.at(-1)?.[1] as number;
    return { items: page.map(([item]) => item), position: this.position, isOver: false };
  }

  /** Gives the position that it got to. */
  private async readAhead(
    gateway: Gateway,
    runId: string,
    run: RunRecord,
    from: number,
  ): Promise<number> {
    const to = Math.min(run.history?.[1] ?? 0, from + ENTRIES_PER_READ);
    const steps = await gateway.stepsOf(runId, run, from, to);
    for (const [{ kind, input }, at] of steps ?? [])
      if (kind === 'yield') this.ahead.push([input as Encoded, at + 1]);
    return steps ? to : from;
  }

  private countForPage(): number {
    let [count, sizeBytes] = [0, 0];
    for (const [item] of this.ahead) {
      sizeBytes += item.length;
      if (count === this.pageSize || (count > 0 && sizeBytes > PAGE_BYTES_TARGET)) break;
      count++;
    }
    return count;
  }
}

/** How many items come before a position of the history. */
type Place = [item: number, position: number];

/** Reads by the items' own positions. */
export class Follower {
  private readonly reader: ItemReader;
  private place?: Place;

  constructor(private readonly runId: string) {
    this.reader = new ItemReader(runId, ENTRIES_PER_READ);
  }

  /** The next items, starting with this one. None, once the run has succeeded or `signal` aborts. */
  async read(gateway: Gateway, from: number, signal: AbortSignal | undefined): Promise<Encoded[]> {
    let [item, position] = this.place?.[0] === from ? this.place : await this.seek(gateway, from);
    for (;;) {
      const page = await this.reader.read(gateway, position, signal).catch((error: unknown) => {
        if (!signal?.aborted) throw error;
      });
      if (!page || page.isOver) return [];
      const items = page.items.slice(from - item);
      [item, position] = this.place = [item + page.items.length, page.position];
      if (items.length > 0) return items;
    }
  }

  /** A run marks where every so many items are, so that a reader need not start at its top. */
  private async seek(gateway: Gateway, item: number): Promise<Place> {
    if (item < ITEMS_PER_MARK) return [0, 0];
    const [runId] = await gateway.read(this.runId);
    const query = { from: itemMarkRow(0), to: itemMarkRow(item + 1), descending: true, limit: 1 };
    const [mark] = await gateway.rowsOf(runId)(query);
    return mark ? (unpackRecord(mark[1]) as Place) : [0, 0];
  }
}
