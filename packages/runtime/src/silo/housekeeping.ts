// A silo's periodic chores, other than its lease and its polling.

import { ignore, type Timer } from '#core';
import { PROBE_PERIOD_MS, sendProbes } from '../activation/deadlock.js';
import type { Scheduler } from '../activation/scheduler.js';
import { byHash, SILO_TYPE } from '../directory/placement.js';
import { repeat } from '../environment.js';
import type { Membership } from '../membership/membership.js';
import type { SiloCore } from './silo-core.js';

const HEAP_PRESSURE_MAX = 0.7;
const HEAP_CHECK_GAP_MS = 20;
const STORE_PRESSURE_MAX = 0.9;
const SWEEP_RECORDS = 200;
const SWEEP_PERIOD_MS = 1_000;
const GREETING_PERIOD_MS = 3_000;
/** Rounds of greetings with none heard, after which a silo counts itself cut off. */
const SILENT_ROUNDS_MAX = 5;

export class Housekeeping {
  isStoreNearlyFull = false;
  isIsolated = false;
  readonly #core: SiloCore;
  readonly #membership: Membership;
  #timers: Timer[] = [];
  #shedAt = -Infinity;
  #silentRounds = 0;
  #sweepCursor: string | undefined;
  #sweptDeathCount = 0;
  #sweptAsId = '';
  #sweepingDeathCount = 0;

  constructor(core: SiloCore, membership: Membership) {
    this.#core = core;
    this.#membership = membership;
  }

  start(scheduler: Scheduler): void {
    const every = (periodMs: number, chore: () => unknown): Timer =>
      repeat(this.#core.systemClock, periodMs, chore);
    this.#sweptAsId = this.#core.siloId;
    this.#timers = [
      every(PROBE_PERIOD_MS, () => {
        sendProbes(scheduler);
        scheduler.restIfUnused();
        this.checkHeap();
      }),
      every(SWEEP_PERIOD_MS, () => this.#lookAfterStore().catch(ignore)),
      every(GREETING_PERIOD_MS, () => this.#checkReach()),
    ];
  }

  stop(): void {
    for (const timer of this.#timers) timer.cancel();
  }

  /** Under pressure, collects the half of the idle activations that were used longest ago. */
  checkHeap(): void {
    const { environment, systemClock, log } = this.#core;
    const now = systemClock.monotonic();
    if (now - this.#shedAt < HEAP_CHECK_GAP_MS || environment.heapPressure() < HEAP_PRESSURE_MAX)
      return;
    const idle = this.#core.cells().filter((cell) => !cell.isBusy);
    idle.sort((a, b) => a.activeAt - b.activeAt);
    const chosen = idle.slice(0, Math.ceil(idle.length / 2));
    if (now - this.#shedAt > 60_000 && chosen.length > 0) {
      log.warn({ count: chosen.length }, 'The heap is nearly full, so idle grains are collected.');
    }
    for (const cell of chosen) cell.stop('memory');
    this.#shedAt = systemClock.monotonic();
  }

  /** Tells each peer of this silo, which also makes it read membership again. */
  greetPeers(timeoutMs: number, isNews: boolean): Promise<unknown> {
    const { view, siloId, caller } = this.#core;
    const peers = view.members.filter((member) => member.id !== siloId && !member.isLeaseExpired);
    const greet = (id: string): Promise<unknown> =>
      caller.call(SILO_TYPE, id, 'greet', [isNews], { timeoutMs }).catch(ignore);
    return Promise.all(peers.map(({ id }) => greet(id)));
  }

  onGreeted(): void {
    this.#silentRounds = 0;
    this.isIsolated = false;
  }

  #checkReach(): void {
    const { view, siloId, log, lease } = this.#core;
    void this.greetPeers(GREETING_PERIOD_MS, false);
    const peers = view.members.filter((member) => member.id !== siloId && !member.isLeaseExpired);
    if (peers.length === 0 || !lease.holds()) this.onGreeted();
    else if (++this.#silentRounds === SILENT_ROUNDS_MAX) {
      this.isIsolated = true;
      log.error('No peer can reach this silo. Check the options host and advertise.');
    }
    if (this.#silentRounds <= SILENT_ROUNDS_MAX) return;
    // By now the view shows whether some other silo is better off.
    for (const cell of this.#core.cells()) {
      const successor = view.member(cell.otherHost() ?? '');
      if (successor?.description.status === 'active') cell.stop('migration');
    }
  }

  /** After silos have died, one silo clears the records that held nothing but their claims. */
  async #lookAfterStore(): Promise<void> {
    const { environment, view, siloId, lease } = this.#core;
    this.isStoreNearlyFull = (await environment.store.memoryPressure()) > STORE_PRESSURE_MAX;
    const deathCount = view.counter - view.members.length;
    const isDue = this.#sweepCursor !== undefined || deathCount !== this.#sweptDeathCount;
    // The claims of an evicted silo can land after that sweep, so it makes one of its own.
    const hasRejoined = this.#sweptAsId !== siloId;
    const isChosen = byHash(view.members, 'sweep')?.id === siloId;
    if (!lease.holds() || !(hasRejoined || (isDue && isChosen))) return;
    if (this.#sweepCursor === undefined) this.#sweepingDeathCount = deathCount;
    const { writer } = this.#membership;
    this.#sweepCursor = await environment.store.sweep(writer, this.#sweepCursor, SWEEP_RECORDS);
    if (this.#sweepCursor !== undefined) return;
    this.#sweptDeathCount = this.#sweepingDeathCount;
    this.#sweptAsId = siloId;
  }
}
