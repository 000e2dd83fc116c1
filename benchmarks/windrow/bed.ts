// A test bed: a store, silo processes and a client, and a measure of what each of them spends.

import { createRequire } from 'node:module';
import { join } from 'node:path';
import { type Client, connect } from 'windrow';
import { sendCommand } from '../../cluster-tests/support/redis-process.js';
import { type Measure, type Parameters, range, sum, timed } from '../harness/load.js';
import { cpuSecondsOf, postgresUrl, startPostgres } from '../harness/postgres.js';
import { LOOPBACK, newFolder, startRedis } from '../harness/redis.js';
import { startWorker, type Worker } from '../harness/worker.js';
import type { proxyCommands } from './delay-proxy.js';
import { siloCommands } from './silo.js';

export type SiloProcess = Worker<typeof siloCommands> & { id: string };

export interface Store {
  url: string;
  /** The sum of some fields of Redis's INFO. Zero for other stores. */
  info(...fields: string[]): Promise<number>;
  cpuSeconds(): Promise<number>;
}

export interface Bed {
  store: Store;
  client: Client;
  /** The first of `silos`. */
  silo: SiloProcess;
  silos: SiloProcess[];
  measure: Measure;
}

export function commandPath(): string {
  const require = createRequire(import.meta.url);
  const manifest = require.resolve('windrow/package.json');
  return join(manifest, '..', require(manifest).bin.windrow);
}

export async function startStore({ store, redisDelayMs }: Parameters): Promise<Store> {
  const none = async (): Promise<number> => 0;
  if (store === 'embedded') return { url: `file:${newFolder()}`, info: none, cpuSeconds: none };
  const portTo = async ({ port }: { port: number }): Promise<number> =>
    redisDelayMs
      ? startWorker<typeof proxyCommands>().ask('startDelayProxy', port, redisDelayMs)
      : port;
  if (store === 'postgres') {
    const postgres = await startPostgres();
    const url = postgresUrl({ port: await portTo(postgres) });
    return { url, info: none, cpuSeconds: async () => cpuSecondsOf(postgres) };
  }
  const redis = await startRedis();
  const info = async (...fields: string[]): Promise<number> => {
    const text = String(await sendCommand(redis, ['INFO']));
    return sum(fields.map((field) => Number(new RegExp(`^${field}:(.*)`, 'm').exec(text)?.[1])));
  };
  const url = `redis://${LOOPBACK}:${await portTo(redis)}`;
  return { url, info, cpuSeconds: () => info('used_cpu_sys', 'used_cpu_user') };
}

export async function addSilo(store: Store, nodeFlags: string[] = []): Promise<SiloProcess> {
  const commandLine = [process.execPath, ...nodeFlags, String(process.argv[1])];
  const worker = startWorker<typeof siloCommands>(commandLine);
  return { ...worker, id: await worker.ask('start', store.url) };
}

/** Adds CPU time for each operation to the figures, and profiles the timed part if asked to. */
export function measureOn(store: Store, silos: SiloProcess[], parameters: Parameters): Measure {
  const { profilePrefix } = parameters;
  const living = (): SiloProcess[] => silos.filter(({ child }) => child.connected);
  const spent = async (): Promise<Record<string, number>> => ({
    siloCpuUs: sum(await Promise.all(living().map((silo) => silo.ask('cpuUs')))),
    redisCpuUs: (await store.cpuSeconds()) * 1e6,
    clientCpuUs: siloCommands.cpuUs(),
  });
  return async (body) => {
    if (profilePrefix) {
      await Promise.all(living().map((silo) => silo.ask('startProfile')));
      await siloCommands.startProfile();
    }
    const before = await spent();
    const figures = await timed(body);
    for (const [name, after] of Object.entries(await spent())) {
      figures[name] = (after - Number(before[name])) / Number(figures.count);
    }
    if (profilePrefix) {
      await siloCommands.saveProfile(`${profilePrefix}-client.cpuprofile`);
      for (const [i, silo] of living().entries()) {
        await silo.ask('saveProfile', `${profilePrefix}-silo${i === 0 ? '' : i + 1}.cpuprofile`);
      }
    }
    return figures;
  };
}

export async function startBed(
  parameters: Parameters,
  siloCount = 1,
  nodeFlags: string[] = [],
): Promise<Bed> {
  const store = await startStore(parameters);
  const silos = await Promise.all(range(siloCount).map(() => addSilo(store, nodeFlags)));
  const client = await connect({ store: store.url });
  const measure = measureOn(store, silos, parameters);
  return { store, client, silo: silos[0] as SiloProcess, silos, measure };
}

export async function resident(silo: SiloProcess, grainName: string): Promise<number> {
  return (await silo.ask('stats')).activations[grainName] ?? 0;
}

export async function countRuns(
  client: Client,
  { name }: { name: string },
  status: 'succeeded' | 'suspended',
): Promise<number> {
  return (await client.jobs.counts())[name]?.[status] ?? 0;
}
