// A cluster of real silo processes, for failover tests.

import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setImmediate as nextPass } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { ClosedError, checkOptionNames, invalidOption, toWholeNumber } from '#core';
import type { Client, ClientOptions, SiloOptions, StopOptions, StoreTarget } from '#windrow';
import { openClient } from '#windrow/start';
import { type ProcessSilo, SiloProcess } from './process-silo.js';

export type { ProcessExit, ProcessSilo } from './process-silo.js';

const PASSES_TO_SEE_A_CLOSE = 4;

export interface ProcessSiloOptions {
  /**
   * The path or file URL of a TypeScript or JavaScript module. A silo hosts the grains and jobs
   * that it exports, alone or in arrays. It may export `options` too, such as `services`.
   */
  module?: string | URL | undefined;
  /** Silo options that are plain data. They override those that the module exports. */
  options?: SiloOptions | undefined;
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv | undefined;
}

export interface ProcessClusterOptions extends ProcessSiloOptions {
  module: string | URL;
  /** How many silos to start. Default 3. */
  silos?: number | undefined;
  /** Default: a temporary `file:` folder, which `stop()` removes. */
  store?: StoreTarget | undefined;
  /** For `cluster.client`, beside those of `options` that a client takes. */
  clientOptions?: ClientOptions | undefined;
}

const SILO_NAMES = ['module', 'options', 'env'];

/**
 * Real silo processes that a test can kill, stop and freeze. They end when this process does.
 *
 * @example
 * const cluster = await ProcessCluster.start({ module: './app.ts', silos: 3 });
 * await cluster.client.grain(Account, 'alice').deposit(5);
 * await cluster.kill(await cluster.siloOf(Account, 'alice'));
 * await cluster.stop();
 */
export class ProcessCluster {
  /** Runs in this process. */
  readonly client: Client;
  readonly store: StoreTarget;
  readonly #defaults: ProcessClusterOptions;
  readonly #folder: string | undefined;
  readonly #processes = new Set<SiloProcess>();
  #closing: Promise<void> | undefined;

  private constructor(client: Client, defaults: ProcessClusterOptions, folder?: string) {
    this.client = client;
    this.store = defaults.options?.store as StoreTarget;
    this.#defaults = defaults;
    this.#folder = folder;
  }

  /** Resolves when every silo has joined. If one cannot start, rejects with its error. */
  static async start(given: ProcessClusterOptions): Promise<ProcessCluster> {
    const names = [...SILO_NAMES, 'silos', 'store', 'clientOptions'];
    checkOptionNames(given, names, 'ProcessCluster.start()');
    const count = toWholeNumber(given.silos ?? 3, 'silos', 0);
    const module = pathOf(given.module);
    const named = given.store ?? given.options?.store;
    const folder = named === undefined ? await mkdtemp(join(tmpdir(), 'windrow-')) : undefined;
    const store = named ?? `file:${folder}`;
    // The client is told the cluster's name here, so a module cannot choose another.
    const options = { ...given.options, store, cluster: given.options?.cluster ?? 'default' };
    const client = await openClient({ ...forClient(options), ...given.clientOptions }).catch(
      async (error: unknown) => {
        await remove(folder);
        throw error;
      },
    );
    const cluster = new ProcessCluster(client, { ...given, module, options }, folder);
    try {
      await Promise.all(Array.from({ length: count }, () => cluster.addSilo()));
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    return cluster;
  }

  /** The silos whose processes have not ended, frozen ones included, oldest first. */
  get silos(): ProcessSilo[] {
    return [...this.#processes].filter((silo) => silo.isRunning && silo.id !== '');
  }

  /** Starts one more silo. What is not given is as for the first ones. */
  async addSilo(given: ProcessSiloOptions = {}): Promise<ProcessSilo> {
    checkOptionNames(given, SILO_NAMES, 'addSilo()');
    if (this.#closing) throw new ClosedError('This ProcessCluster has been stopped.');
    const defaults = this.#defaults;
    const module = pathOf(given.module ?? defaults.module);
    const silo = new SiloProcess({ ...defaults.env, ...given.env });
    this.#processes.add(silo);
    void silo.exited.then(() => this.#processes.delete(silo));
    await silo.start(module, { ...defaults.options, ...given.options });
    // The client learns of the silo now, and not at its next look.
    await this.client.admin.silos().catch(() => undefined);
    return silo;
  }

  /** The silo on which the grain is active, if it is. */
  async siloOf(...grain: Parameters<Client['admin']['locate']>): Promise<ProcessSilo | undefined> {
    const id = await this.client.admin.locate(...grain);
    return this.silos.find((silo) => silo.id === id);
  }

  /** Ends a silo with SIGKILL, and resolves when its process has gone. */
  async kill(silo: ProcessSilo | undefined): Promise<void> {
    await processOf(silo, 'kill()').kill();
    // Its sockets have closed. The client must read that first, or the next call would be sent
    // to the dead silo and have an unknown outcome.
    for (let pass = 0; pass < PASSES_TO_SEE_A_CLOSE; pass++) await nextPass();
  }

  /** Suspends a silo with SIGSTOP. Its sockets stay open. */
  async freeze(silo: ProcessSilo | undefined): Promise<void> {
    await processOf(silo, 'freeze()').freeze();
  }

  /** Lets a frozen silo go on. If it was evicted meanwhile, it joins again under a new id. */
  async thaw(silo: ProcessSilo | undefined): Promise<void> {
    await processOf(silo, 'thaw()').thaw();
  }

  /**
   * With a silo, stops it gracefully and resolves when its process has gone. With no argument,
   * closes the client and kills every silo, whatever state a test has left it in.
   */
  async stop(...given: [] | [silo: ProcessSilo | undefined, options?: StopOptions]): Promise<void> {
    if (given.length > 0) return processOf(given[0], 'stop()').stop(given[1]);
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    await Promise.all([...this.#processes].map((silo) => silo.kill()));
    await this.client.close();
    await remove(this.#folder);
  }
}

function forClient(options: SiloOptions): ClientOptions {
  const { store, cluster, tls, allowVolatileStore, minReplicas, callTimeout, limits } = options;
  return { store, cluster, tls, allowVolatileStore, minReplicas, callTimeout, limits };
}

function pathOf(module: unknown): string {
  if (module instanceof URL) return fileURLToPath(module);
  if (typeof module !== 'string' || module === '') {
    throw invalidOption('module', 'the path of a module that exports grains or jobs', module);
  }
  return module.startsWith('file:') ? fileURLToPath(module) : resolve(module);
}

function processOf(silo: ProcessSilo | undefined, what: string): SiloProcess {
  if (silo instanceof SiloProcess) return silo;
  throw invalidOption(`The argument of ${what}`, 'one of cluster.silos', silo);
}

async function remove(folder: string | undefined): Promise<void> {
  if (folder !== undefined) await rm(folder, { recursive: true, force: true });
}
