// The silo processes of `windrow dev`. An old one stops only once its successor has joined.

import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientOptions } from '#windrow';
import { describeFailure } from '../failure.js';
import { announce } from './logs.js';
import type { Launch } from './protocol.js';
import { SiloProcess } from './silo-process.js';

/** Keeps an app that crashes as it starts from spinning. */
const REPLACE_AFTER_MS = 1_000;

export class Fleet {
  /** Every live process, those that are starting or stopping too. */
  readonly #processes = new Set<SiloProcess>();
  readonly #serving = new Set<SiloProcess>();
  /** Starts, rolls and replacements take turns. */
  #work: Promise<unknown> = Promise.resolve();
  #starting: SiloProcess | undefined;
  #count = 0;
  #changeCount = 0;
  #isStopping = false;

  constructor(
    private readonly launch: Launch,
    private readonly size: number,
  ) {}

  /** One goes first, so that a fault in the app is told once. */
  start(): Promise<ClientOptions> {
    return this.#enqueue(async () => {
      const options = await this.#serve(this.#spawn());
      if (this.#isStopping) return options;
      const others = Array.from({ length: this.size - 1 }, () => this.#serve(this.#spawn()));
      await Promise.all(others);
      return options;
    });
  }

  /** A newer change cuts short a roll that is under way, even one whose code hangs as it loads. */
  roll(reason: string): void {
    const change = ++this.#changeCount;
    const isCurrent = (): boolean => change === this.#changeCount && !this.#isStopping;
    this.#starting?.killIfLoading();
    void this.#enqueue(async () => {
      if (!isCurrent()) return;
      announce(`${reason}. Restarting.`);
      const old = [...this.#serving];
      for (let i = 0; i < this.size; i++) {
        if (!isCurrent() || !(await this.#add(isCurrent))) return;
        const predecessor = old[i];
        if (predecessor && this.#serving.delete(predecessor)) await predecessor.stop();
      }
      announce('Every silo runs the new code.');
    });
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    await Promise.all([...this.#processes].map((silo) => silo.stop()));
  }

  async #add(isWanted: () => boolean): Promise<boolean> {
    try {
      this.#starting = this.#spawn();
      await this.#serve(this.#starting);
      return true;
    } catch (error) {
      if (!isWanted()) return false;
      announce(describeFailure(error).message);
      announce(this.#serving.size > 0 ? 'The old silos go on.' : 'Waiting for a change.');
      return false;
    } finally {
      this.#starting = undefined;
    }
  }

  #spawn(): SiloProcess {
    const silo = new SiloProcess(`silo ${++this.#count}`, this.launch);
    this.#processes.add(silo);
    void silo.ended.then((how) => {
      this.#processes.delete(silo);
      if (this.#serving.delete(silo) && !this.#isStopping) void this.#replace(silo, how);
    });
    return silo;
  }

  async #serve(silo: SiloProcess): Promise<ClientOptions> {
    const options = await silo.started;
    this.#serving.add(silo);
    if (silo.gatewayUrl !== undefined) announce(`Gateway: ${silo.gatewayUrl}`);
    if (URL.canParse(silo.gatewayUrl ?? ''))
      this.launch.gatewayPort = Number(new URL(silo.gatewayUrl as string).port || 80);
    return options;
  }

  async #replace({ name }: SiloProcess, how: string): Promise<void> {
    announce(`${name} ended (${how}). Starting another.`);
    await sleep(REPLACE_AFTER_MS);
    await this.#enqueue(async () => {
      const isWanted = (): boolean => !this.#isStopping && this.#serving.size < this.size;
      if (isWanted()) await this.#add(isWanted);
    });
  }

  #enqueue<Value>(work: () => Promise<Value>): Promise<Value> {
    const result = this.#work.then(work);
    this.#work = result.catch(() => {});
    return result;
  }
}
