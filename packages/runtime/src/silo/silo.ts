// Puts a silo together, starts it, and stops it.

import {
  ignore,
  type Listener,
  messageOf,
  pause,
  type Socket,
  StoreUnavailableError,
  sleep,
  WindrowError,
} from '#core';
import { grainCellType } from '../activation/activation.js';
import type { GrainType } from '../activation/grain-type.js';
import { Scheduler } from '../activation/scheduler.js';
import { residentCellType } from '../cell/resident-tenant.js';
import { Caller } from '../client/caller.js';
import { type Environment, endsWithin } from '../environment.js';
import type { Extension, ExtensionHost } from '../extension.js';
import { Evictor } from '../membership/evictor.js';
import { Membership } from '../membership/membership.js';
import { GRAIN_CAPABILITY, type Member, type SiloDescription } from '../membership/view.js';
import type { SiloSettings } from '../settings.js';
import { admit, greet, WrongSiloError } from '../transport/handshake.js';
import { Poller } from '../wake/poller.js';
import { deadLetterType } from './dead-letter.js';
import { SiloExtensionHost } from './extension-host.js';
import { Housekeeping } from './housekeeping.js';
import { LocalOrigin, RemoteOrigin } from './origins.js';
import { SiloServices } from './services.js';
import { SiloCore } from './silo-core.js';

const GREETING_TIMEOUT_MS = 500;
/** Each of a stop's last steps gets this long, so that a dead store cannot hold it up. */
const LAST_STEP_MS = 2_000;
/** Hooks that call each other's grains could open cells for ever. */
const DRAIN_ROUNDS_MAX = 8;
const STOPS_PER_PASS = 1_024;

export class SiloRuntime {
  readonly caller: Caller;
  readonly core: SiloCore;
  readonly extension: Extension;
  readonly services: SiloServices;
  readonly poller: Poller;
  readonly #membership: Membership;
  readonly #housekeeping: Housekeeping;
  readonly #scheduler: Scheduler;
  readonly #grains: readonly GrainType[];
  readonly #greeting = new Set<Socket>();
  #listener: Listener | undefined;
  #startedAt = 0;
  #stopping: Promise<void> | undefined;
  #isHalted = false;

  constructor(
    environment: Environment,
    settings: SiloSettings,
    grains: readonly GrainType[],
    createExtension: (host: ExtensionHost) => Extension,
  ) {
    const { log, collectAfterMs } = settings;
    this.#grains = grains;
    this.caller = new Caller(environment, settings);
    const { tracker } = this.caller;
    const evictor = new Evictor(environment, tracker, (member) => this.#isGone(member), log);
    const events = {
      describe: () => this.#describe(),
      load: () => this.core.cellCount,
      onRenewed: () => evictor.review(this.id),
      onEvicted: () => this.#dropAll(),
    };
    this.#membership = new Membership(environment, tracker, events, log);
    this.core = new SiloCore(this.caller, settings, this.#membership, {
      serveSiloCall: (incoming) => void this.services.serve(incoming),
      checkHeap: () => this.#housekeeping.checkHeap(),
    });
    this.#housekeeping = new Housekeeping(this.core, this.#membership);
    this.#scheduler = new Scheduler(environment.systemClock, settings.detach);
    this.poller = new Poller(this.core);
    this.extension = createExtension(new SiloExtensionHost(this.core, this.#housekeeping));
    this.services = new SiloServices(this.core, this.#housekeeping, this.extension, evictor);
    this.caller.router.links.local = new LocalOrigin(this.core, this.caller);
    const shared = { scheduler: this.#scheduler, extension: this.extension };
    for (const type of grains)
      this.core.types.set(type.name, grainCellType(type, shared, collectAfterMs));
    for (const type of [deadLetterType, ...this.extension.types]) {
      this.core.types.set(type.name, residentCellType(type, collectAfterMs));
    }
  }

  get id(): string {
    return this.#membership.id;
  }

  /** Whether it holds its lease and takes new work. */
  get isReady(): boolean {
    return this.core.opensFor === 'all' && this.core.lease.holds();
  }

  async start(): Promise<void> {
    const { environment, log } = this.core;
    try {
      this.#listener = await environment.network.listen((socket) => this.#onSocket(socket));
      this.#startedAt = environment.systemClock.now();
      await this.#membership.start().catch((cause: unknown) => {
        throw new StoreUnavailableError(`The silo could not join: ${messageOf(cause)}`, { cause });
      });
      this.#housekeeping.start(this.#scheduler);
      await this.#housekeeping.greetPeers(GREETING_TIMEOUT_MS, true);
      this.poller.start();
      await this.extension.start?.();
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
    for (const origin of this.core.origins) origin.destroy();
    await this.#halt();
  }

  async #stop(timeoutMs: number): Promise<void> {
    const { core } = this;
    const within = (limitMs: number, work: Promise<unknown>): Promise<boolean> =>
      endsWithin(core.systemClock, limitMs, work);
    core.opensFor = 'own';
    this.poller.stop();
    this.extension.drain?.();
    const drained = this.#drain();
    if (!(await within(timeoutMs, drained)) && core.cellCount > 0) {
      core.log.warn({ count: core.cellCount }, 'The stop timed out, so running work is aborted.');
      core.opensFor = 'none';
      for (const cell of core.cells()) cell.tenant?.hurry();
      await within(LAST_STEP_MS, drained);
    }
    core.opensFor = 'none';
    await within(Math.min(timeoutMs, LAST_STEP_MS), this.#oneWayCallsEnded());
    // Whatever has run is answered, as unknown if need be, before the goodbye vouches for the rest.
    this.#membership.halt();
    this.#dropCells();
    for (const origin of core.origins) origin.end(true);
    if (this.id !== '') await within(LAST_STEP_MS, this.#membership.leave());
    await within(LAST_STEP_MS, this.#originsClosed());
    await this.#halt();
    core.log.info({ silo: this.id }, 'The silo has stopped.');
  }

  async #drain(): Promise<void> {
    const { core } = this;
    if (!this.#membership.isMember) return;
    // Peers learn of the drain first, so that they send no work back.
    await endsWithin(core.systemClock, LAST_STEP_MS, this.#membership.describe());
    await this.#housekeeping.greetPeers(GREETING_TIMEOUT_MS, true);
    for (let round = 1; core.cellCount > 0; round++) {
      if (round === DRAIN_ROUNDS_MAX) core.opensFor = 'none';
      const stops: Promise<void>[] = [];
      for (const cell of core.cells()) {
        if (stops.push(cell.stopped('shutdown')) % STOPS_PER_PASS === 0)
          await pause(core.systemClock);
      }
      await Promise.all(stops);
      // Calls that were turned away may now open cells here, if this is their last host.
      await pause(core.systemClock);
    }
  }

  /** Calls that this silo has sent to its peers get a moment to be answered. */
  async #oneWayCallsEnded(): Promise<void> {
    while (this.caller.timedCallCount > 0 && !this.#isHalted)
      await sleep(this.core.systemClock, 10);
  }

  async #originsClosed(): Promise<void> {
    while (this.core.origins.size > 0 && !this.#isHalted) await sleep(this.core.systemClock, 2);
  }

  async #halt(): Promise<void> {
    if (this.#isHalted) return;
    const { core } = this;
    this.#isHalted = true;
    core.opensFor = 'none';
    this.poller.stop();
    this.#housekeeping.stop();
    this.#membership.halt();
    this.caller.close();
    this.#dropCells();
    this.extension.stop?.();
    core.alarms.close();
    this.#scheduler.turnDeadlines.close();
    this.#scheduler.rest();
    for (const origin of core.origins) origin.destroy();
    for (const socket of this.#greeting) socket.destroy();
    await this.#listener?.close();
    await core.environment.close();
  }

  #dropCells(): void {
    for (const cell of this.core.cells()) cell.discard();
    this.core.commits.reset();
  }

  #dropAll(): void {
    this.#dropCells();
    // After the lease has failed the answers that it held.
    queueMicrotask(() => {
      for (const origin of this.core.origins) origin.end(true);
    });
  }

  #describe(): SiloDescription {
    const isolated = this.#housekeeping.isIsolated ? 'isolated' : 'active';
    const names = [...this.core.types.keys()].map((name) => GRAIN_CAPABILITY + name);
    return {
      address: this.#listener?.address ?? '',
      startedAt: this.#startedAt,
      status: this.core.opensFor === 'all' ? isolated : 'draining',
      types: this.#grains.map((type) => type.describe()),
      capabilities: [...names, ...this.extension.capabilities],
    };
  }

  #onSocket(socket: Socket): void {
    const { core } = this;
    const credentials = (): { siloId: string; secret: string } => ({
      siloId: this.#membership.isMember ? this.id : '',
      secret: core.view.secret,
    });
    this.#greeting.add(socket);
    admit(core.environment, socket, credentials, () => {
      const origin = new RemoteOrigin(core, socket);
      core.origins.add(origin);
      return origin;
    })
      .catch((err: unknown) => {
        const level =
          err instanceof WindrowError && !(err instanceof WrongSiloError) ? 'warn' : 'debug';
        core.log[level]({ err }, 'A connection was refused.');
        core.systemClock.after(LAST_STEP_MS, () => socket.destroy());
      })
      .finally(() => this.#greeting.delete(socket));
  }

  /** Whether a peer's port shows that this incarnation of it is no more. */
  async #isGone({ id, description }: Member): Promise<boolean> {
    const { environment, view } = this.core;
    let socket: Socket | undefined;
    try {
      socket = await environment.network.dial(description.address);
      this.#greeting.add(socket);
      const deaf = { onFrame: ignore, onClose: ignore };
      await greet(environment, socket, { siloId: id, secret: view.secret }, () => deaf);
      return false;
    } catch (error) {
      return (
        error instanceof WrongSiloError || (error as { code?: unknown }).code === 'ECONNREFUSED'
      );
    } finally {
      socket?.destroy();
      this.#greeting.delete(socket as Socket);
    }
  }
}
