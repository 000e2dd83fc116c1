// Takes parked runs from the store as this silo has room for them: by priority, and then oldest
// first. It reads indexes, so the cost does not grow with the number that wait.

import { type IndexHit, queryAfter, splitGrainId } from '#core';
import { indexName, JOB_PREFIX, parkedShelf } from '../names.js';
import type { RunHost } from '../run/host.js';

const PAGE_SIZE_MAX = 1024;
/** An index goes by age, so of the runs that have a priority, this many of the oldest are sorted. */
const SORTED_MAX = 4096;
const TAKE_TIMEOUT_MS = 5000;
const NONE = -Infinity;

/** The parked runs whose priority is above 0, or is 0, or is below. */
class Shelf {
  /** The highest priority that may have been parked since the last read. */
  unread = NONE;
  /** The highest that it is known to hold. */
  known = NONE;
  /** Its last read found runs, or failed. Those that were not taken make no news. */
  mayHaveRuns = false;
  private hasTakenInPass = false;
  /** Of the runs that the last read found, by id. */
  private priorities = new Map<string, number>();
  /** The next to take is last. */
  private line: IndexHit[] = [];
  private after?: IndexHit;
  /** By the name of each job's index. */
  private readonly capabilities = new Map<string, string>();

  constructor(
    private readonly silo: RunHost,
    readonly highest: number,
  ) {
    for (const job of silo.definitions.keys())
      this.capabilities.set(indexName(job, parkedShelf(highest)), JOB_PREFIX + job);
  }

  /** The priority of the next to take. */
  get next(): number {
    return this.priorities.get(this.line.at(-1)?.id ?? '') ?? NONE;
  }

  async read(room: number): Promise<void> {
    const { silo, priorities } = this;
    const isSorted = this.highest !== 0;
    const limit = isSorted ? SORTED_MAX : room;
    const { after } = this;
    this.unread = NONE;
    this.mayHaveRuns = true;
    const hits = await silo.host.readIndex(
      queryAfter({ names: [...this.capabilities.keys()], limit }, after),
    );
    const unknown = hits.filter(({ id }) => isSorted && !priorities.has(id));
    const records = await silo.gateway.peek(unknown.map(({ id }) => splitGrainId(id).key));
    for (const [i, { id }] of unknown.entries()) priorities.set(id, records[i]?.priority ?? 0);
    const priorityOf = ({ id }: IndexHit): number => priorities.get(id) ?? 0;
    // So that runs which cannot be taken don't stand in the way of the rest.
    this.after = isSorted ? undefined : hits[limit - 1];
    this.priorities = new Map(hits.map((hit) => [hit.id, priorityOf(hit)]));
    this.line = hits.sort((a, b) => priorityOf(b) - priorityOf(a)).reverse();
    this.known = this.next;
    this.mayHaveRuns = hits.length > 0 || after !== undefined;
    if (hits.length === 0) this.readOn();
  }

  async take(count: number): Promise<void> {
    const { gateway, host } = this.silo;
    const asks = this.line
      .splice(-count)
      .reverse()
      .map(({ id, name }) => {
        const options = {
          needs: this.capabilities.get(name),
          prefer: host.siloId,
          timeoutMs: TAKE_TIMEOUT_MS,
        };
        return gateway
          .call(splitGrainId(id).key, 'take', [host.siloId], options)
          .catch(() => false);
      });
    if ((await Promise.all(asks)).includes(true)) this.hasTakenInPass = true;
    if (this.line.length > 0) this.known = this.next;
    else this.readOn();
  }

  /** To the next page, or over again after a pass that was of use. */
  private readOn(): void {
    if (this.after || this.hasTakenInPass) this.unread = this.highest;
    if (!this.after) this.hasTakenInPass = false;
  }
}

export class Backlog {
  private readonly shelves: Shelf[];
  private isPulling = false;
  private releasesAtTick = 0;
  private releasesInLastTick = 0;

  constructor(private readonly silo: RunHost) {
    const highest = silo.definitions.size > 0 ? [Infinity, 0, -1] : [];
    this.shelves = highest.map((it) => new Shelf(silo, it));
  }

  /** Whether runs in the store should start before a new one of this priority. */
  comesBefore(priority: number): boolean {
    return this.shelves.some(({ known }) => priority <= known);
  }

  /** This silo has parked a run. */
  notice(priority: number): void {
    const shelf = this.shelves[1 - Math.sign(priority)];
    if (!shelf) return;
    shelf.unread = Math.max(shelf.unread, priority);
    shelf.known = Math.max(shelf.known, priority);
    this.pull();
  }

  tick(): void {
    const { releases } = this.silo.slots;
    this.releasesInLastTick = releases - this.releasesAtTick;
    this.releasesAtTick = releases;
    if (this.shelves.some((shelf) => shelf.mayHaveRuns)) this.look();
  }

  /** Looks for what other silos have parked, as soon as there is room. */
  look(): void {
    for (const shelf of this.shelves) shelf.unread = shelf.highest;
    this.pull();
  }

  /** Reads or takes from the shelf whose turn it is, if there is room for its runs. */
  pull(): void {
    const { host, isDraining } = this.silo;
    const shelf = this.shelves.find((it) => Math.max(it.unread, it.next) > NONE);
    if (!shelf || this.isPulling || isDraining) return;
    const room = this.roomFor(Math.max(shelf.unread, shelf.next));
    if (room <= 0) return;
    this.isPulling = true;
    void (shelf.unread > shelf.next ? shelf.read(room) : shelf.take(room))
      .catch((err) => {
        if (!this.silo.isDraining)
          host.log.warn({ err }, 'Could not read the runs that wait for a slot');
      })
      .then(() => {
        this.isPulling = false;
        this.pull();
      });
  }

  /** Free slots, and for quick jobs a quarter of a second's worth more. */
  private roomFor(priority: number): number {
    const { slots } = this.silo;
    const pace = Math.max(this.releasesInLastTick, slots.releases - this.releasesAtTick);
    const waiting = slots.waitingFrom(priority);
    // Lesser runs in memory would get each slot before a run could come from the store.
    const reserve = waiting < slots.waiting ? slots.size : 0;
    const ahead = Math.min(PAGE_SIZE_MAX, Math.max(reserve, Math.floor(pace / 4)));
    return waiting > ahead / 2 ? 0 : Math.min(PAGE_SIZE_MAX, slots.free + ahead - waiting);
  }
}
