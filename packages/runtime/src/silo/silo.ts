// Puts a silo together, starts it, and stops it.

import {
  checkImported,
  ignore,
  type Listener,
  messageOf,
  pause,
  type Socket,
  StoreUnavailableError,
  sleep,
  WindrowError,
} from '#core';
import { Context } from '../activation/context.js';
import { grainRecordType } from '../activation/grain-activation.js';
import type { GrainType } from '../activation/grain-type.js';
import { Alarms } from '../base/alarms.js';
import { Counters } from '../base/counters.js';
import { type Environment, endsWithin } from '../base/environment.js';
import { fitToStore, type SiloSettings } from '../base/settings.js';
import { Throttle } from '../base/throttle.js';
import { Caller } from '../client/caller.js';
import { GroupCommit } from '../commit/group-commit.js';
import type { Extension, ExtensionType } from '../extension.js';
import { Evictor } from '../membership/evictor.js';
import { Membership } from '../membership/membership.js';
import { GRAIN_CAPABILITY, type Member, type SiloDescription } from '../membership/view.js';
import { Annexes } from '../record/annex.js';
import { Seats } from '../record/probation.js';
import { deadLetterType } from '../system/dead-letter.js';
import { Riders } from '../system/rider.js';
import { systemRecordType } from '../system/system-activation.js';
import {
  admit,
  greet,
  OtherStoreError,
  type SiloCredentials,
  WrongSiloError,
} from '../transport/handshake.js';
import { Deadlocks } from '../turns/deadlock.js';
import type { TurnParts } from '../turns/runner.js';
import { Scheduler } from '../turns/scheduler.js';
import { Backfill } from './backfill.js';
import { extensionHost } from './extension-host.js';
import { Housekeeping } from './housekeeping.js';
import { Migration } from './migration.js';
import { LocalOrigin, RemoteOrigin } from './origins.js';
import { Poller } from './poller.js';
import { Rebalancer } from './rebalancer.js';
import { Records } from './records.js';
import { SiloCalls } from './silo-calls.js';

const GREETING_TIMEOUT_MS = 500;
/** Each of a stop's last steps gets this long, so that a dead store cannot hold it up. */
const LAST_STEP_MS = 2_000;
/** Hooks that call each other's grains could open records for ever. */
const DRAIN_ROUNDS_MAX = 8;
const STOPS_PER_PASS = 1_024;
/** Each delivery under way may cost an activation, and more, on the silo of its receiver. */
const DELIVERIES_MAX = 1_024;
/** On a starved silo all deliveries are slow, and letting more in would only fill its heap. */
const deliveryPatienceMs = (heapPressure: number): number => (heapPressure < 0.4 ? 500 : 10_000);

export class SiloRuntime {
  readonly parts: TurnParts;
  readonly records: Records;
  readonly extensions = new Map<string, Extension>();
  readonly calls: SiloCalls;
  readonly poller: Poller;
  readonly backfill: Backfill;
  readonly #housekeeping: Housekeeping;
  readonly #rebalancer: Rebalancer;
  readonly #grains: readonly GrainType[];
  readonly #origins = new Set<RemoteOrigin>();
  readonly #greeting = new Set<Socket>();
  #listener: Listener | undefined;
  #startedAt = 0;
  #stopping: Promise<void> | undefined;
  #isHalted = false;

  constructor(
    environment: Environment,
    given: SiloSettings,
    grains: readonly GrainType[],
    extensionTypes: readonly ExtensionType[],
  ) {
    const settings = fitToStore(given, environment.store.batchBytesMax);
    const [{ log }, { clock, systemClock }] = [settings, environment];
    const caller = new Caller(environment, settings);
    const { tracker } = caller;
    const evictor = new Evictor(environment, tracker, (member) => this.#isGone(member), log);
    const events = {
      describe: () => this.#describe(),
      load: () => records.count,
      onRenewed: () => evictor.review(this.id),
      onEvicted: () => this.#dropAll(),
      onEpochOver: () => {
        caller.forgetCalls();
        for (const extension of this.extensions.values()) extension.onStoreLoss?.();
      },
    };
    const membership = new Membership(environment, tracker, events, log);
    const commits = new GroupCommit(environment, membership, log);
    const parts: TurnParts = {
      environment,
      clock,
      systemClock,
      settings,
      log,
      caller,
      tracker,
      membership,
      commits,
      lease: membership.lease,
      alarms: new Alarms(clock),
      counters: new Counters(),
      seats: new Seats(),
      annexes: new Annexes(),
      deliveries: new Throttle(systemClock, DELIVERIES_MAX, () =>
        deliveryPatienceMs(environment.heapPressure()),
      ),
      scheduler: new Scheduler(systemClock),
      deadlocks: new Deadlocks(systemClock, () => `${this.id}:${commits.nextToken()}`),
    };
    const records: Records = new Records(parts, {
      onSiloCall: (incoming) => void this.calls.serve(incoming),
      checkHeap: () => housekeeping.checkHeap(),
    });
    const housekeeping: Housekeeping = new Housekeeping(parts, records, this.#origins);
    const { extensions } = this;
    const rebalancer = new Rebalancer(parts, records);
    this.parts = parts;
    this.records = records;
    this.#housekeeping = housekeeping;
    this.#rebalancer = rebalancer;
    this.#grains = grains;
    this.poller = new Poller(parts);
    this.backfill = new Backfill(parts, records, grains);
    this.calls = new SiloCalls({
      ...parts,
      records,
      housekeeping,
      extensions,
      evictor,
      rebalancer,
    });
    caller.router.links.local = new LocalOrigin(parts, records);

    const riders = new Riders(caller.roomyCodec, caller, (...rider) => records.addRider(...rider));
    records.addType(systemRecordType(deadLetterType, { ...parts, riders, binder: caller }));
    for (const type of extensionTypes) {
      const binder = extensionHost(type, parts, records, housekeeping);
      const extension = type.create(binder);
      extensions.set(type.name, extension);
      parts.annexes.locking ??= extension.locking;
      for (const each of extension.types)
        records.addType(systemRecordType(each, { ...parts, riders, binder }));
    }
    const shared = { ...parts, makeContext: Context.extendedBy([...extensions.values()]) };
    for (const type of grains) records.addType(grainRecordType(type, shared));
  }

  get id(): string {
    return this.parts.membership.id;
  }

  /** Whether it holds its lease and takes new work. */
  get isReady(): boolean {
    return this.records.opensFor === 'all' && this.parts.lease.holds();
  }

  async start(): Promise<void> {
    const { environment, log } = this.parts;
    try {
      this.#listener = await environment.network.listen((socket) => this.#onSocket(socket));
      this.#startedAt = environment.systemClock.now();
      await this.#join();
      // Joining has shown whether its clock can be trusted.
      await this.parts.membership.describe().catch(ignore);
      this.#housekeeping.start();
      await this.#housekeeping.greetPeers(GREETING_TIMEOUT_MS, true);
      this.poller.start();
      this.backfill.start();
      if (this.parts.settings.rebalances) this.#rebalancer.start();
      for (const extension of this.extensions.values()) await extension.start?.();
      log.info({ silo: this.id, address: this.#listener.address }, 'The silo has started.');
    } catch (error) {
      await this.stop(0);
      throw error;
    }
  }

  stop(timeoutMs: number): Promise<void> {
    this.#stopping ??= this.#stop(timeoutMs);
    return this.#stopping;
  }

  /** Ends at once, with no hook, release or goodbye, as a crash would. */
  async kill(): Promise<void> {
    this.#stopping ??= Promise.resolve();
    for (const origin of this.#origins) origin.destroy();
    await this.#halt();
  }

  async #join(): Promise<void> {
    const { membership, tracker } = this.parts;
    const migration = new Migration(this.parts);
    await migration.join().catch((cause: unknown) => {
      throw new StoreUnavailableError(`The silo could not join: ${messageOf(cause)}`, { cause });
    });
    checkImported(tracker.view.catalog);
    if (!migration.isNeeded) return;
    this.records.opensFor = 'none';
    await membership.describe().catch(ignore);
    await migration.finish();
    this.records.opensFor = 'all';
  }

  async #stop(timeoutMs: number): Promise<void> {
    const { parts, records } = this;
    const within = (limitMs: number, work: Promise<unknown>): Promise<boolean> =>
      endsWithin(parts.systemClock, limitMs, work);
    records.opensFor = 'own';
    this.poller.stop();
    for (const extension of this.extensions.values()) extension.drain?.();
    const drained = this.#drain();
    if (!(await within(timeoutMs, drained)) && records.count > 0) {
      parts.log.warn({ count: records.count }, 'The stop timed out, so running work is aborted.');
      records.opensFor = 'none';
      for (const record of records.all()) record.hurry();
      await within(LAST_STEP_MS, drained);
    }
    records.opensFor = 'none';
    await within(Math.min(timeoutMs, LAST_STEP_MS), this.#oneWayCallsEnded());
    // Whatever has run is answered, as unknown if need be, before the goodbye vouches for the rest.
    this.parts.membership.halt();
    this.#dropRecords();
    for (const origin of this.#origins) origin.end(true);
    if (this.id !== '') await within(LAST_STEP_MS, this.parts.membership.leave());
    await within(LAST_STEP_MS, this.#originsClosed());
    await this.#halt();
    parts.log.info({ silo: this.id }, 'The silo has stopped.');
  }

  async #drain(): Promise<void> {
    const { parts, records } = this;
    if (!this.parts.membership.isMember) return;
    // Peers learn of the drain first, so that they send no work back.
    await endsWithin(parts.systemClock, LAST_STEP_MS, this.parts.membership.describe());
    await this.#housekeeping.greetPeers(GREETING_TIMEOUT_MS, true);
    for (let round = 1; records.count > 0; round++) {
      if (round === DRAIN_ROUNDS_MAX) records.opensFor = 'none';
      const stops: Promise<void>[] = [];
      for (const record of records.all()) {
        if (stops.push(record.stopped('shutdown')) % STOPS_PER_PASS === 0)
          await pause(parts.systemClock);
      }
      await Promise.all(stops);
      // Calls that were turned away may now open records here, if this is their last host.
      await pause(parts.systemClock);
    }
  }

  /** Calls that this silo has sent to its peers get a moment to be answered. */
  async #oneWayCallsEnded(): Promise<void> {
    while (this.parts.caller.timedCallCount > 0 && !this.#isHalted)
      await sleep(this.parts.systemClock, 10);
  }

  async #originsClosed(): Promise<void> {
    while (this.#origins.size > 0 && !this.#isHalted) await sleep(this.parts.systemClock, 2);
  }

  async #halt(): Promise<void> {
    if (this.#isHalted) return;
    const { parts, records } = this;
    this.#isHalted = true;
    records.opensFor = 'none';
    this.poller.stop();
    this.#housekeeping.stop();
    this.#rebalancer.stop();
    this.backfill.stop();
    this.parts.membership.halt();
    this.parts.caller.close();
    this.#dropRecords();
    for (const extension of this.extensions.values()) extension.stop?.();
    parts.alarms.close();
    parts.scheduler.close();
    for (const origin of this.#origins) origin.destroy();
    for (const socket of this.#greeting) socket.destroy();
    await this.#listener?.close();
    await parts.environment.close();
  }

  #dropRecords(): void {
    for (const record of this.records.all()) record.discard();
    this.parts.commits.reset();
  }

  #dropAll(): void {
    this.#dropRecords();
    // After the lease has failed the answers that it held.
    queueMicrotask(() => {
      for (const origin of this.#origins) origin.end(true);
    });
  }

  get #status(): SiloDescription['status'] {
    if (this.records.opensFor !== 'all') return 'draining';
    if (this.#housekeeping.isIsolated) return 'isolated';
    return this.parts.clock.doubtMs > 0 ? 'skewed' : 'active';
  }

  #describe(): SiloDescription {
    const extensions = [...this.extensions];
    const names = [...this.records.tables.keys()].map((name) => GRAIN_CAPABILITY + name);
    return {
      address: this.#listener?.address ?? '',
      startedAt: this.#startedAt,
      status: this.#status,
      types: this.#grains.map((type) => type.describe()),
      capabilities: [
        ...names,
        ...this.#grains.flatMap(({ indexing }) => indexing.capabilities),
        ...extensions.flatMap(([, { capabilities }]) => capabilities),
      ],
      metadata: Object.fromEntries(extensions.map(([name, { metadata }]) => [name, metadata])),
    };
  }

  #onSocket(socket: Socket): void {
    const { parts, records } = this;
    const credentials = (): SiloCredentials => ({
      siloId: this.parts.membership.isMember ? this.id : '',
      secret: parts.tracker.view.secret,
      renewLease: () => parts.membership.renewForProof(),
    });
    this.#greeting.add(socket);
    admit(parts.environment, socket, credentials, () => {
      const origin = new RemoteOrigin(parts, records, socket, () => this.#origins.delete(origin));
      this.#origins.add(origin);
      return origin;
    })
      .catch((err: unknown) => {
        const level =
          err instanceof WindrowError && !(err instanceof WrongSiloError) ? 'warn' : 'debug';
        parts.log[level]({ err }, 'A connection was refused.');
        parts.systemClock.after(LAST_STEP_MS, () => socket.destroy());
      })
      .finally(() => this.#greeting.delete(socket));
  }

  /** Whether a peer's port shows that this incarnation of it is no more, or not of this store. */
  async #isGone({ id, description }: Member): Promise<boolean> {
    const { environment, tracker } = this.parts;
    let socket: Socket | undefined;
    try {
      socket = await environment.network.dial(description.address);
      this.#greeting.add(socket);
      const deaf = { onFrame: ignore, onClose: ignore };
      await greet(environment, socket, tracker.credentialsFor(id), () => deaf);
      return false;
    } catch (error) {
      return (
        error instanceof WrongSiloError ||
        error instanceof OtherStoreError ||
        (error as { code?: unknown }).code === 'ECONNREFUSED'
      );
    } finally {
      socket?.destroy();
      this.#greeting.delete(socket as Socket);
    }
  }
}
