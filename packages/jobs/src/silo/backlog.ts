// Takes parked runs from the store as this silo has room for them, oldest first. It reads an index,
// so the cost does not grow with the number that wait.

import { type IndexHit, splitGrainId } from '#core';
import { indexName } from '../names.js';
import type { JobSilo } from './job-silo.js';

const PAGE_SIZE_MAX = 1024;
const TAKE_TIMEOUT_MS = 5000;

export class Backlog {
  /** The store is thought to hold parked runs. */
  isKnown = false;
  private readonly capabilities = new Map<string, string>();
  private isPulling = false;
  private notices = 0;
  private after: IndexHit | undefined;
  private hasTakenInPass = false;
  private releasesAtTick = 0;
  private releasesInLastTick = 0;

  constructor(private readonly silo: JobSilo) {
    for (const { name, capability } of silo.definitions.values()) {
      this.capabilities.set(indexName(name, 'parked'), capability);
    }
  }

  /** This silo has parked a run. */
  notice(): void {
    this.isKnown = true;
    this.notices++;
    this.onRoom();
  }

  onRoom(): void {
    if (this.isKnown) void this.pull();
  }

  /** Looks for what other silos have parked. */
  tick(): void {
    const { releases } = this.silo.slots;
    this.releasesInLastTick = releases - this.releasesAtTick;
    this.releasesAtTick = releases;
    void this.pull();
  }

  /** Free slots, and for quick jobs a quarter of a second's worth more. */
  private get room(): number {
    const { free, waiting, releases } = this.silo.slots;
    const pace = Math.max(this.releasesInLastTick, releases - this.releasesAtTick);
    const ahead = Math.min(PAGE_SIZE_MAX, Math.floor(pace / 4));
    return waiting > ahead / 2 ? 0 : Math.min(PAGE_SIZE_MAX, free + ahead - waiting);
  }

  private async pull(): Promise<void> {
    const { host } = this.silo;
    if (this.isPulling || this.capabilities.size === 0) return;
    this.isPulling = true;
    try {
      for (let limit = this.room; limit > 0 && !this.silo.isDraining; limit = this.room) {
        const { notices, after } = this;
        const names = [...this.capabilities.keys()];
        const hits = await host.readIndex({
          names,
          limit,
          after: after && { score: after.score, id: after.id },
        });
        this.isKnown ||= hits.length > 0;
        const taken = await Promise.all(hits.map((hit) => this.take(hit)));
        this.hasTakenInPass ||= taken.includes(true);
        this.after = hits[limit - 1];
        if (this.after) continue;
        const goesOn = this.hasTakenInPass || notices !== this.notices;
        this.hasTakenInPass = false;
        this.isKnown = goesOn;
        if (!goesOn) break;
      }
    } catch (err) {
      if (!this.silo.isDraining)
        host.log.warn({ err }, 'Could not read the runs that wait for a slot');
    }
    this.isPulling = false;
  }

  private take({ id, name }: IndexHit): Promise<unknown> {
    const { host, gateway } = this.silo;
    const options = {
      needs: this.capabilities.get(name),
      prefer: host.siloId,
      timeoutMs: TAKE_TIMEOUT_MS,
    };
    return gateway.call(splitGrainId(id).key, 'take', [host.siloId], options).catch(() => false);
  }
}
