// Measures this silo against its peers, and makes the moves that `balance.ts` plans. An excess must
// show in two stretches of time in a row. Calls are counted by grain only in the second.

import { ignore, type Timer } from '#core';
import { repeat } from '../base/environment.js';
import {
  type Candidate,
  excessOf,
  type Load,
  type Loads,
  type Measure,
  planMoves,
} from '../directory/balance.js';
import { hostsFor, SILO_TYPE } from '../directory/placement.js';
import type { OpenRecord } from '../record/open-record.js';
import type { SiloParts } from '../record/silo-parts.js';
import type { Records } from './records.js';

const ROUND_MS = 1_500;
/** A stretch grows until it shows an excess, which takes longer under a light load. */
const STRETCH_ROUNDS_MAX = 12;
/** A silo that has less than this of both asks its peers nothing. */
const IDLE: Load = { calls: 10, bytes: 1024 * 1024 };
const ASK_TIMEOUT_MS = 500;
const HEAP_PRESSURE_MAX = 0.6;
const CANDIDATES_MAX = 20_000;
const MOVES_AT_ONCE = 16;
const MOVING_MS_MAX = 1_000;
/** A grain that comes back, or that would not go, is then left alone for about this long. */
const MEMORY_MS = 10 * 60_000;

/** What a silo tells of itself. Its calls are counted from its start. */
export interface Report extends Load {
  hasRoom: boolean;
}

interface Movable extends Candidate {
  record: OpenRecord;
}

export class Rebalancer {
  movedCount = 0;
  readonly #silo: SiloParts;
  readonly #records: Records;
  #timer: Timer | undefined;
  /** The reports at the start of this stretch. */
  #start = new Map<string, Report>();
  #rounds = 0;
  #lastCalls = 0;
  #hasMoved = false;
  /** When each grain was last told to move, oldest first. */
  readonly #toldAt = new Map<string, number>();

  constructor(silo: SiloParts, records: Records) {
    this.#silo = silo;
    this.#records = records;
  }

  start(): void {
    this.#timer = repeat(this.#silo.systemClock, ROUND_MS, () => this.#round());
  }

  stop(): void {
    this.#timer?.cancel();
  }

  report(): Report {
    const { counters, environment } = this.#silo;
    const hasRoom = environment.heapPressure() < HEAP_PRESSURE_MAX;
    return { calls: counters.calls, bytes: counters.grainBytes, hasRoom };
  }

  async #round(): Promise<void> {
    const { membership, systemClock } = this.#silo;
    for (const [id, at] of this.#toldAt) {
      if (systemClock.monotonic() < at + MEMORY_MS) break;
      this.#toldAt.delete(id);
    }
    const reports = await this.#askAll();
    const loads = this.#loadsSinceStart(reports);
    const excess = loads ? excessOf(membership.id, loads, this.#hasMoved) : [];
    if (loads === undefined || excess.length === 0) {
      if (loads !== undefined && ++this.#rounds < STRETCH_ROUNDS_MAX) return;
      this.#hasMoved = false;
      this.#beginStretch(reports, false);
    } else if (this.#records.callsByRecord === undefined) this.#beginStretch(reports, true);
    else {
      const moves = this.#plan(loads, excess, reports);
      this.#hasMoved = moves.length > 0;
      await this.#move(moves);
      this.#beginStretch(this.#hasMoved ? await this.#askAll() : reports, true);
    }
  }

  #beginStretch(reports: Map<string, Report>, countsByGrain: boolean): void {
    this.#start = reports;
    this.#rounds = 0;
    this.#records.callsByRecord = countsByGrain ? new Map() : undefined;
  }

  /** Leaves out those that do not answer in time. */
  async #askAll(): Promise<Map<string, Report>> {
    const { tracker, membership, caller, counters, lease } = this.#silo;
    const isIdle =
      counters.calls - this.#lastCalls < IDLE.calls && counters.grainBytes < IDLE.bytes;
    this.#lastCalls = counters.calls;
    const reports = new Map<string, Report>();
    const peers = tracker.view.members.filter(
      ({ id, description }) => id !== membership.id && description.status === 'active',
    );
    if (isIdle || peers.length === 0 || !lease.holds()) return reports;
    reports.set(membership.id, this.report());
    const ask = async (id: string): Promise<void> => {
      const report = await caller.call(SILO_TYPE, id, 'load', [], { timeoutMs: ASK_TIMEOUT_MS });
      reports.set(id, report as Report);
    };
    await Promise.all(peers.map(({ id }) => ask(id).catch(ignore)));
    return reports;
  }

  /** `undefined` unless the same silos have answered at both ends of the stretch. */
  #loadsSinceStart(reports: Map<string, Report>): Loads | undefined {
    const loads = new Map<string, Load>();
    for (const [id, { calls, bytes }] of reports) {
      const start = this.#start.get(id);
      if (start === undefined) return undefined;
      loads.set(id, { calls: calls - start.calls, bytes });
    }
    return loads.size > 1 && loads.size === this.#start.size ? loads : undefined;
  }

  #plan(loads: Loads, excess: Measure[], reports: Map<string, Report>): [Movable, string][] {
    const { membership, tracker } = this.#silo;
    const { view } = tracker;
    const calls = this.#records.callsByRecord ?? new Map<OpenRecord, number>();
    const hostIdsOf = (type: string): string[] => {
      const version = view.member(membership.id)?.hostedType(type)?.version ?? Infinity;
      return hostsFor(view, type)
        .filter(
          (it) => reports.get(it.id)?.hasRoom && (it.hostedType(type)?.version ?? 0) >= version,
        )
        .map(({ id }) => id);
    };
    const hostIds = new Map([...view.types.keys()].map((type) => [type, hostIdsOf(type)]));
    for (const measure of excess) {
      const records = measure === 'calls' ? [...calls.keys()] : this.#records.some(CANDIDATES_MAX);
      const candidates = records
        .filter((record) => record.isMovable && !this.#toldAt.has(record.id))
        .map((record) => ({
          record,
          calls: calls.get(record) ?? 0,
          bytes: record.sizeBytes,
          hostIds: hostIds.get(record.typeName) ?? [],
        }));
      const moves = planMoves(membership.id, loads, measure, candidates);
      if (moves.size > 0) return [...moves];
    }
    return [];
  }

  async #move(moves: [Movable, string][]): Promise<void> {
    const { systemClock, log } = this.#silo;
    const [rest, endsAt] = [moves.values(), systemClock.monotonic() + MOVING_MS_MAX];
    let count = 0;
    const moveInTurn = async (): Promise<void> => {
      for (const [{ record }, siloId] of rest) {
        if (systemClock.monotonic() > endsAt || this.#records.opensFor !== 'all') return;
        this.#toldAt.set(record.id, systemClock.monotonic());
        if (await record.moveIfQuiet(siloId)) count += 1;
      }
    };
    await Promise.all(Array.from({ length: MOVES_AT_ONCE }, moveInTurn));
    this.movedCount += count;
    if (count > 0) log.info({ count }, 'Grains were moved to other silos, to even out the load.');
  }
}
