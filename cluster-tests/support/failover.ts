// What the failover tests share. They may run side by side, so each passes its own context.

import { pino } from 'pino';
import type { TestContext } from 'vitest';
import { type Client, type ClientOptions, connect, OutcomeUnknownError } from 'windrow';
import { ProcessCluster, type ProcessClusterOptions, type ProcessSilo } from 'windrow/testing';
import { Counter } from './failover-app.js';
import { type RedisOptions, startRedis, type TestRedis } from './redis.js';
import { LOOPBACK, waitUntil } from './redis-process.js';

export const logger = pino({ level: 'silent' });

const APP = new URL('./failover-app.ts', import.meta.url);

/** Stops what `starting` gives when the test ends, latest first. */
export async function owned<Thing extends { stop(): Promise<void> }>(
  context: TestContext,
  starting: Promise<Thing>,
): Promise<Thing> {
  const thing = await starting;
  context.onTestFinished(() => thing.stop());
  return thing;
}

export async function startCluster(
  context: TestContext,
  options: Partial<ProcessClusterOptions>,
): Promise<ProcessCluster> {
  const all = { module: APP, silos: 2, clientOptions: { logger }, ...options };
  const cluster = await ProcessCluster.start(all);
  context.onTestFinished(async ({ task }) => {
    const logs = cluster.silos.flatMap((silo) => silo.logs.slice(-30));
    if (task.result?.state === 'fail') console.log(logs.join('\n'));
    await cluster.stop();
  });
  return cluster;
}

export async function startOnRedis(
  context: TestContext,
  options: Partial<ProcessClusterOptions> = {},
  redisOptions?: RedisOptions,
): Promise<{ redis: TestRedis; cluster: ProcessCluster; client: Client }> {
  const redis = await owned(context, startRedis(redisOptions));
  const cluster = await startCluster(context, { store: redis.url, ...options });
  return { redis, cluster, client: cluster.client };
}

export async function connectClient(context: TestContext, options: ClientOptions): Promise<Client> {
  const client = await connect({ logger, ...options });
  context.onTestFinished(() => client.close());
  return client;
}

export function redisUrl({ port }: { port: number }): string {
  return `redis://${LOOPBACK}:${port}`;
}

export function keysOf(count: number): string[] {
  return Array.from({ length: count }, (_, index) => `key-${index}`);
}

export function addToEach(client: Client, keys: string[]): Promise<number[]> {
  return Promise.all(keys.map((key) => client.grain(Counter, key).add()));
}

export function readEach(client: Client, keys: string[]): Promise<number[]> {
  return Promise.all(keys.map((key) => client.grain(Counter, key).current()));
}

export async function memberIds(client: Client): Promise<string[]> {
  return (await client.admin.silos()).map(({ id }) => id).sort();
}

export function untilEvicted(client: Client, id: string): Promise<void> {
  return waitUntil(`silo ${id} is evicted`, async () => !(await memberIds(client)).includes(id));
}

export function untilLogged(silo: ProcessSilo, pattern: RegExp): Promise<void> {
  return waitUntil(`a silo logs ${pattern}`, async () => silo.logs.some((it) => pattern.test(it)));
}

/** Adds to each counter, one call at a time, and keeps what was and was not acknowledged. */
export class Writers {
  readonly unknown: Error[] = [];
  readonly problems: unknown[] = [];
  readonly #tallies: { key: string; acknowledged: number; unknown: number }[];
  readonly #loops: Promise<void>[];
  readonly #client: Client;
  #isOver = false;

  constructor(context: TestContext, client: Client, keys: string[]) {
    this.#client = client;
    this.#tallies = keys.map((key) => ({ key, acknowledged: 0, unknown: 0 }));
    this.#loops = this.#tallies.map(async (tally) => {
      while (!this.#isOver && this.problems.length === 0) {
        try {
          this.#check(tally, await client.grain(Counter, tally.key).add(), 1);
        } catch (error) {
          tally.unknown += 1;
          (error instanceof OutcomeUnknownError ? this.unknown : this.problems).push(
            error as Error,
          );
        }
        // Leaves the processor to the tests that run beside this one.
        await new Promise((resolve) => setTimeout(resolve, 10));
      }
    });
    context.onTestFinished(() => {
      this.#isOver = true;
    });
  }

  /** Resolves when every counter has had more writes acknowledged. */
  async progress(): Promise<void> {
    const targets = this.#tallies.map(({ acknowledged }) => acknowledged + 3);
    const isThere = (): boolean =>
      this.#tallies.every(({ acknowledged }, at) => acknowledged >= (targets[at] as number));
    await waitUntil(
      'every counter takes writes',
      async () => this.problems.length > 0 || isThere(),
    );
  }

  /** Stops, and gives each lost or doubled write, and each error other than an unknown outcome. */
  async finish(): Promise<unknown[]> {
    await this.progress();
    this.#isOver = true;
    await Promise.all(this.#loops);
    for (const tally of this.#tallies) {
      // From the store, and not from an activation's memory.
      const { state } = await this.#client.admin.inspect(Counter, tally.key);
      this.#check(tally, state?.count as number, 0);
    }
    return this.problems;
  }

  #check(
    tally: { key: string; acknowledged: number; unknown: number },
    count: number,
    added: number,
  ): void {
    const least = tally.acknowledged + added;
    if (!(count >= least && count <= least + tally.unknown)) {
      this.problems.push(`${tally.key} is ${count} after ${JSON.stringify(tally)}`);
    }
    tally.acknowledged = count;
    tally.unknown = 0;
  }
}
