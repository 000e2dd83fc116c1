// The middle of a silo: it finds or opens the cell for each call, and is the host of those cells.

import type { Logger } from 'pino';
import {
  type Clock,
  ClosedError,
  type Codec,
  isSystemType,
  OverloadedError,
  StreamClosedError,
} from '#core';
import { mailboxFullError } from '../activation/activation.js';
import { Cell } from '../cell/cell.js';
import type { CellHost } from '../cell/host.js';
import type { Incoming } from '../cell/incoming.js';
import type { CellType } from '../cell/tenant.js';
import type { Caller } from '../client/caller.js';
import { GroupCommit } from '../commit/group-commit.js';
import type { Call } from '../directory/call.js';
import { byHash, hostsFor, SILO_TYPE } from '../directory/placement.js';
import type { Environment } from '../environment.js';
import type { Lease } from '../membership/lease.js';
import type { Membership } from '../membership/membership.js';
import type { View } from '../membership/view.js';
import type { SiloSettings } from '../settings.js';
import { Answer } from '../transport/protocol.js';
import { Alarms } from '../wake/alarms.js';
import { Counters } from './counters.js';
import { HeldCalls } from './held-calls.js';
import type { RemoteOrigin } from './origins.js';

const HANDOVER_TIMEOUT_MS = 5_000;
const ROUNDS_PER_YIELD = 64;
const OPENINGS_PER_HEAP_CHECK = 64;

export interface CoreHooks {
  serveSiloCall(incoming: Incoming): void;
  checkHeap(): void;
}

export class SiloCore implements CellHost {
  readonly environment: Environment;
  readonly clock: Clock;
  readonly systemClock: Clock;
  readonly settings: SiloSettings;
  readonly log: Logger;
  readonly codec: Codec;
  readonly caller: Caller;
  readonly lease: Lease;
  readonly commits: GroupCommit;
  readonly alarms: Alarms;
  readonly counters = new Counters();
  readonly types = new Map<string, CellType>();
  readonly origins = new Set<RemoteOrigin>();
  /** Which calls may open a cell. While the silo drains, only its own, and then none. */
  opensFor: 'all' | 'own' | 'none' = 'all';
  storeGeneration = 0;
  cellCount = 0;
  readonly heldCalls: HeldCalls;
  readonly #membership: Membership;
  readonly #hooks: CoreHooks;
  /** Grains on their way to another silo, which must not be claimed back meanwhile. */
  readonly #handovers = new Map<string, string>();
  #soon: (Incoming | (() => void))[] = [];
  #queuedRounds = 0;
  #lastToken = 0;

  constructor(caller: Caller, settings: SiloSettings, membership: Membership, hooks: CoreHooks) {
    const { environment } = caller;
    this.environment = environment;
    this.clock = environment.clock;
    this.systemClock = environment.systemClock;
    this.settings = settings;
    this.log = settings.log;
    this.codec = caller.codec;
    this.caller = caller;
    this.lease = membership.lease;
    this.commits = new GroupCommit(environment, membership, settings.log);
    this.alarms = new Alarms(environment.clock);
    this.#membership = membership;
    this.#hooks = hooks;
    this.heldCalls = new HeldCalls(() => environment.heapPressure());
    environment.store.onReconnect(() => {
      this.storeGeneration += 1;
    });
  }

  get siloId(): string {
    return this.#membership.id;
  }

  get view(): View {
    return this.caller.tracker.view;
  }

  nextToken(): number {
    return ++this.#lastToken;
  }

  cells(): Cell[] {
    return [...this.types.values()].flatMap((type) => [...type.cells.values()]);
  }

  deliver(incoming: Incoming): void {
    const type = this.types.get(incoming.type);
    const cell = type?.cells.get(incoming.key);
    if (this.heldCalls.isFull && incoming.type !== SILO_TYPE) {
      const message = `Silo ${this.siloId} holds too many calls, so ${incoming.label} did not run.`;
      this.fail(incoming, new OverloadedError(`${message} Try it again later.`));
    } else if (cell === undefined) this.#deliverCold(type, incoming);
    else if (cell.waitingCount < this.settings.limits.mailbox) cell.deliver(incoming);
    else this.fail(incoming, mailboxFullError(cell, this.settings.limits.mailbox));
  }

  deliverSoon(incoming: Incoming): void {
    if (this.#soon.push(incoming) === 1) this.#scheduleQueued();
  }

  afterDeliveries(callback: () => void): void {
    if (this.#soon.push(callback) === 1) this.#scheduleQueued();
  }

  fail(incoming: Incoming, error: unknown): void {
    if (!incoming.isEnded)
      incoming.prepare(Answer.error, this.codec.captureError(error), 0).onDurable();
  }

  onAnswered(incoming: Incoming): void {
    if (isSystemType(incoming.type) || incoming.extras?.kind === 'wake') return;
    const latencyMs = this.systemClock.monotonic() - incoming.arrivedAt;
    const { verdict } = incoming;
    this.counters.onCall(latencyMs, verdict === Answer.error || verdict === Answer.storedError);
  }

  openRider(leader: Cell, key: string): Cell | undefined {
    const isActive = this.opensFor === 'all' && this.view.member(this.siloId)?.isDraining === false;
    if (!isActive || this.environment.store.isSharded || leader.type.cells.has(key))
      return undefined;
    return this.#add(leader.type, key);
  }

  onCellClosed(cell: Cell, successorId: string | undefined): void {
    cell.type.cells.delete(cell.key);
    this.cellCount -= 1;
    if (successorId === undefined) return;
    this.#handovers.set(cell.id, successorId);
    const forget = (): boolean => this.#handovers.delete(cell.id);
    // After the refusals that come with this close, which change the route.
    this.afterDeliveries(() => {
      const { name } = cell.type;
      this.caller.wake(name, cell.key, HANDOVER_TIMEOUT_MS, successorId).then(forget, forget);
    });
  }

  /** Now and then I/O goes first, or a loop of local calls would starve it. */
  #scheduleQueued(): void {
    if (++this.#queuedRounds % ROUNDS_PER_YIELD === 0) this.systemClock.defer(this.#deliverQueued);
    else void Promise.resolve().then(this.#deliverQueued);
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

  #deliverCold(type: CellType | undefined, incoming: Incoming): void {
    const kind = incoming.extras?.kind;
    const successorId =
      this.#handovers.size === 0
        ? undefined
        : this.#handovers.get(`${incoming.type}/${incoming.key}`);
    const successor = successorId === undefined ? undefined : this.view.member(successorId);
    if (incoming.type === SILO_TYPE) this.#hooks.serveSiloCall(incoming);
    else if (kind === 'next' || kind === 'close') {
      this.fail(incoming, new StreamClosedError(`The stream ${incoming.label} has ended.`));
    } else if (successor?.isDraining === false) incoming.refuse(Answer.redirect, successorId);
    else if (type === undefined || !this.#membership.isMember)
      incoming.refuse(Answer.redirect, undefined);
    else if (this.opensFor === 'all') this.#open(type, incoming);
    else this.#deliverWhileDraining(type, incoming);
  }

  #deliverWhileDraining(type: CellType, incoming: Incoming): void {
    const placing = incoming.origin.isLocal ? (incoming.ticket as Call).placing : undefined;
    const others = hostsFor(this.view, type.name, placing).filter(({ id }) => id !== this.siloId);
    if (others.length > 0 || !incoming.origin.isLocal) {
      incoming.refuse(
        Answer.redirect,
        isSystemType(type.name) ? undefined : byHash(others, incoming.key)?.id,
      );
    } else if (this.opensFor === 'own' && incoming.extras?.kind === undefined)
      this.#open(type, incoming);
    else
      this.fail(
        incoming,
        new ClosedError(`${incoming.label} did not run, as its last silo is stopping.`),
      );
  }

  #open(type: CellType, incoming: Incoming): void {
    const isFresh = incoming.extras?.fresh === true && type.releasesWithLastCommit;
    this.#add(type, incoming.key).open(incoming, isFresh);
  }

  #add(type: CellType, key: string): Cell {
    const cell = new Cell(this, type, key);
    type.cells.set(key, cell);
    if (++this.cellCount % OPENINGS_PER_HEAP_CHECK === 0) this.#hooks.checkHeap();
    return cell;
  }
}
