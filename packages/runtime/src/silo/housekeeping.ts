// A silo's periodic chores, other than its lease and its polling.

import { ignore, type Timer } from '#core';
import { repeat } from '../base/environment.js';
import { byHash, SILO_TYPE } from '../directory/placement.js';
import type { Member } from '../membership/view.js';
import { PROBE_PERIOD_MS } from '../turns/deadlock.js';
import type { TurnParts } from '../turns/runner.js';
import type { RemoteOrigin } from './origins.js';
import type { Records } from './records.js';

const HEAP_PRESSURE_MAX = 0.7;
const HEAP_CHECK_GAP_MS = 20;
const STORE_PRESSURE_MAX = 0.9;
const SWEEP_RECORDS = 200;
const SWEEP_PERIOD_MS = 1_000;
const PULSE_PERIOD_MS = 1_000;
const GREETING_PERIOD_MS = 3_000;
/** Rounds of greetings with none heard, after which a silo counts itself cut off. */
const SILENT_ROUNDS_MAX = 5;

export class Housekeeping {
  isStoreNearlyFull = false;
  isIsolated = false;
  readonly #silo: TurnParts;
  readonly #records: Records;
  readonly #origins: ReadonlySet<RemoteOrigin>;
  #timers: Timer[] = [];
  #shedAt = -Infinity;
  #silentRounds = 0;
  #sweepCursor: string | undefined;
  #sweptDeathCount = 0;
  #sweptAsId = '';
  #sweepingDeathCount = 0;

  constructor(silo: TurnParts, records: Records, origins: ReadonlySet<RemoteOrigin>) {
    this.#origins = origins;
    this.#silo = silo;
    this.#records = records;
  }

  start(): void {
    const { scheduler, deadlocks, membership } = this.#silo;
    const every = (periodMs: number, chore: () => unknown): Timer =>
      repeat(this.#silo.systemClock, periodMs, chore);
    this.#sweptAsId = membership.id;
    this.#timers = [
      every(PROBE_PERIOD_MS, () => {
        deadlocks.sendProbes();
        scheduler.restIfUnused();
        this.#silo.annexes.tidy();
        this.checkHeap();
      }),
      every(SWEEP_PERIOD_MS, () => this.#lookAfterStore().catch(ignore)),
      every(PULSE_PERIOD_MS, () => {
        for (const origin of this.#origins) origin.checkPulse(PULSE_PERIOD_MS);
      }),
      every(GREETING_PERIOD_MS, () => this.#checkReach()),
    ];
  }

  stop(): void {
    for (const timer of this.#timers) timer.cancel();
  }

  /** Under pressure, collects the half of the idle activations that were used longest ago. */
  checkHeap(): void {
    const { environment, systemClock, log } = this.#silo;
    const now = systemClock.monotonic();
    if (now - this.#shedAt < HEAP_CHECK_GAP_MS || environment.heapPressure() < HEAP_PRESSURE_MAX)
      return;
    const idle = this.#records.all().filter((record) => record.isCollectable);
    idle.sort((a, b) => a.activeAt - b.activeAt);
    const chosen = idle.slice(0, Math.ceil(idle.length / 2));
    if (now - this.#shedAt > 60_000 && chosen.length > 0) {
      log.warn({ count: chosen.length }, 'The heap is nearly full, so idle grains are collected.');
    }
    for (const record of chosen) record.stop('memory');
    this.#shedAt = systemClock.monotonic();
  }

  /** Tells each peer of this silo, which also makes it read membership again. */
  greetPeers(timeoutMs: number, isNews: boolean): Promise<unknown> {
    const { caller } = this.#silo;
    const greet = (id: string): Promise<unknown> =>
      caller.call(SILO_TYPE, id, 'greet', [isNews], { timeoutMs }).catch(ignore);
    return Promise.all(this.#peers().map(({ id }) => greet(id)));
  }

  onGreeted(): void {
    this.#silentRounds = 0;
    this.isIsolated = false;
  }

  #peers(): Member[] {
    const { tracker, membership } = this.#silo;
    return tracker.view.members.filter((it) => it.id !== membership.id && !it.isLeaseExpired);
  }

  #checkReach(): void {
    const { tracker, log, lease } = this.#silo;
    void this.greetPeers(GREETING_PERIOD_MS, false);
    if (this.#peers().length === 0 || !lease.holds()) this.onGreeted();
    else if (++this.#silentRounds === SILENT_ROUNDS_MAX) {
      this.isIsolated = true;
      log.error('No peer can reach this silo. Check the options host and advertise.');
    }
    if (this.#silentRounds <= SILENT_ROUNDS_MAX) return;
    // By now the view shows whether some other silo is better off.
    for (const record of this.#records.all()) {
      const successor = tracker.view.member(record.otherHost() ?? '');
      if (successor?.description.status === 'active') record.stop('migration');
    }
  }

  /** After silos have died, one silo clears the records that held nothing but their claims. */
  async #lookAfterStore(): Promise<void> {
    const { environment, tracker, membership, lease } = this.#silo;
    const [{ view }, siloId] = [tracker, membership.id];
    this.isStoreNearlyFull = (await environment.store.memoryPressure()) > STORE_PRESSURE_MAX;
    const deathCount = view.counter - view.members.length;
    const isDue = this.#sweepCursor !== undefined || deathCount !== this.#sweptDeathCount;
    // The claims of an evicted silo can land after that sweep, so it makes one of its own.
    const hasRejoined = this.#sweptAsId !== siloId;
    const isChosen = byHash(view.members, 'sweep')?.id === siloId;
    if (!lease.holds() || !(hasRejoined || (isDue && isChosen))) return;
    if (this.#sweepCursor === undefined) this.#sweepingDeathCount = deathCount;
    const { writer } = membership;
    this.#sweepCursor = await environment.store.sweep(writer, this.#sweepCursor, SWEEP_RECORDS);
    if (this.#sweepCursor !== undefined) return;
    this.#sweptDeathCount = this.#sweepingDeathCount;
    this.#sweptAsId = siloId;
  }
}
