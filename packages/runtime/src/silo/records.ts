// A silo's open records. It finds or opens the one for each call, or says where the call belongs.

import { ClosedError, isSystemType, OverloadedError } from '#core';
import { mailboxFullError } from '../activation/grain-activation.js';
import { streamClosedError } from '../activation/streams.js';
import type { Call } from '../directory/call.js';
import { byHash, hostsFor, SILO_TYPE } from '../directory/placement.js';
import type { Incoming } from '../record/incoming.js';
import { OpenRecord, type RecordTable, type RecordType } from '../record/open-record.js';
import type { SiloParts } from '../record/silo-parts.js';
import { Answer } from '../transport/protocol.js';
import { HeldCalls } from './held-calls.js';

const HANDOVER_TIMEOUT_MS = 5_000;
const ROUNDS_PER_YIELD = 64;
const COUNTED_MAX = 20_000;
const OPENINGS_PER_HEAP_CHECK = 64;

export interface RecordsEvents {
  onSiloCall(incoming: Incoming): void;
  checkHeap(): void;
}

export class Records {
  readonly tables = new Map<string, RecordTable>();
  readonly heldCalls: HeldCalls;
  /** Which calls may open a record. While the silo drains, only its own, and then none. */
  opensFor: 'all' | 'own' | 'none' = 'all';
  count = 0;
  /** Set while calls are being counted by grain. */
  callsByRecord: Map<OpenRecord, number> | undefined = undefined;
  readonly #silo: SiloParts;
  readonly #events: RecordsEvents;
  /** Grains on their way to another silo, which must not be claimed back meanwhile. */
  readonly #handovers = new Map<string, string>();
  #soon: (Incoming | (() => void))[] = [];
  #queuedRounds = 0;

  constructor(silo: SiloParts, events: RecordsEvents) {
    this.#silo = silo;
    this.#events = events;
    this.heldCalls = new HeldCalls(() => silo.environment.heapPressure());
    silo.environment.store.onReconnect(() => {
      for (const record of this.all()) record.isClaimInDoubt = true;
    });
  }

  addType(type: RecordType): void {
    const onClosed: RecordTable['onClosed'] = (...closed) => this.#onClosed(...closed);
    this.tables.set(type.name, { type, silo: this.#silo, byKey: new Map(), onClosed });
  }

  find(type: string, key: string): OpenRecord | undefined {
    return this.tables.get(type)?.byKey.get(key);
  }

  all(): OpenRecord[] {
    return [...this.tables.values()].flatMap(({ byKey }) => [...byKey.values()]);
  }

  /** Users' grains, up to so many of each type. */
  some(countMax: number): OpenRecord[] {
    const records: OpenRecord[] = [];
    for (const [type, { byKey }] of this.tables) {
      let left = isSystemType(type) ? 0 : countMax;
      for (const record of byKey.values()) {
        if (left-- === 0) break;
        records.push(record);
      }
    }
    return records;
  }

  /** The calls of one frame share a reading of the clock. */
  deliver(incoming: Incoming, now: number = this.#silo.clock.now()): void {
    const { membership, settings } = this.#silo;
    const record = this.find(incoming.type, incoming.key);
    if (this.callsByRecord !== undefined && record !== undefined) this.#count(record);
    if (this.heldCalls.isFull && incoming.type !== SILO_TYPE) {
      const message = `Silo ${membership.id} holds too many calls, so ${incoming.label} did not run.`;
      incoming.fail(new OverloadedError(`${message} Try it again later.`));
    } else if (record === undefined) this.#deliverCold(incoming);
    else if (record.waitingCount < settings.limits.mailbox) record.deliver(incoming, now);
    else incoming.fail(mailboxFullError(record, settings.limits.mailbox));
  }

  /** Delivers a local call, or calls back, after those so far and outside the caller's stack. */
  deliverSoon(next: Incoming | (() => void)): void {
    if (this.#soon.push(next) > 1) return;
    // Now and then I/O goes first, or a loop of local calls would starve it.
    if (++this.#queuedRounds % ROUNDS_PER_YIELD === 0)
      this.#silo.systemClock.defer(this.#deliverQueued);
    else void Promise.resolve().then(this.#deliverQueued);
  }

  addRider({ typeName }: OpenRecord, key: string): OpenRecord | undefined {
    const { tracker, membership, environment } = this.#silo;
    const isActive =
      this.opensFor === 'all' && tracker.view.member(membership.id)?.isDraining === false;
    if (!isActive || !environment.store.takesConditionalCommits || this.find(typeName, key))
      return undefined;
    return this.#add(this.tables.get(typeName) as RecordTable, key);
  }

  #count(record: OpenRecord): void {
    const calls = this.callsByRecord as Map<OpenRecord, number>;
    const known = calls.get(record);
    const isWanted = known !== undefined || (calls.size < COUNTED_MAX && record.sizeBytes > 0);
    if (isWanted) calls.set(record, (known ?? 0) + 1);
  }

  #onClosed({ typeName, key, id }: OpenRecord, successorId: string | undefined): void {
    this.tables.get(typeName)?.byKey.delete(key);
    this.count -= 1;
    if (successorId === undefined) return;
    this.#handovers.set(id, successorId);
    const forget = (): boolean => this.#handovers.delete(id);
    // After the refusals that come with this close, which change the route.
    this.deliverSoon(() => {
      this.#silo.caller.wake(typeName, key, HANDOVER_TIMEOUT_MS, successorId).then(forget, forget);
    });
  }

  readonly #deliverQueued = (): void => {
    const soon = this.#soon;
    for (let at = 0; at < soon.length; at++) {
      const next = soon[at] as Incoming | (() => void);
      if (typeof next === 'function') next();
      else if (next.isEnded) continue;
      else if ((next.ticket as Call).route?.isFlushing) next.refuse(Answer.redirect, undefined);
      else this.deliver(next);
    }
    this.#soon = [];
  };

  #deliverCold(incoming: Incoming): void {
    const { tracker, membership } = this.#silo;
    const { type, key, extras } = incoming;
    const table = this.tables.get(type);
    const successorId =
      this.#handovers.size > 0 ? this.#handovers.get(`${type}/${key}`) : undefined;
    const successor = successorId === undefined ? undefined : tracker.view.member(successorId);
    if (type === SILO_TYPE) this.#events.onSiloCall(incoming);
    else if (extras?.kind === 'next' || extras?.kind === 'close')
      incoming.fail(streamClosedError(incoming));
    else if (successor?.isDraining === false) incoming.refuse(Answer.redirect, successorId);
    else if (table === undefined || !membership.isMember)
      incoming.refuse(Answer.redirect, undefined);
    else if (this.opensFor === 'all') this.#open(table, incoming);
    else this.#deliverWhileDraining(table, incoming);
  }

  #deliverWhileDraining(table: RecordTable, incoming: Incoming): void {
    const { tracker, membership } = this.#silo;
    const { type, key, origin, label } = incoming;
    const placing = origin.isLocal ? (incoming.ticket as Call).placing : undefined;
    const others = hostsFor(tracker.view, type, placing).filter(({ id }) => id !== membership.id);
    if (others.length > 0 || !origin.isLocal) {
      incoming.refuse(Answer.redirect, isSystemType(type) ? undefined : byHash(others, key)?.id);
    } else if (this.opensFor === 'own' && incoming.extras?.kind === undefined) {
      this.#open(table, incoming);
    } else incoming.fail(new ClosedError(`${label} did not run, as its last silo is stopping.`));
  }

  #open(table: RecordTable, incoming: Incoming): void {
    const isFresh = incoming.extras?.fresh === true && isSystemType(incoming.type);
    this.#add(table, incoming.key).open(incoming, isFresh);
  }

  #add(table: RecordTable, key: string): OpenRecord {
    const record = new OpenRecord(table, key);
    table.byKey.set(key, record);
    if (++this.count % OPENINGS_PER_HEAP_CHECK === 0) this.#events.checkHeap();
    return record;
  }
}
