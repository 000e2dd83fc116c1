// Restate: the driver, the server and an SDK process. It has one partition, the local log, no
// journal retention and no statistics, which is faster than its defaults. Flushing stays on.

import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http2';
import { createRequire } from 'node:module';
import { connect } from 'node:net';
import { join } from 'node:path';
import * as restate from '@restatedev/restate-sdk';
import {
  check,
  closedLoop,
  type Figures,
  forEach,
  type Parameters,
  range,
  until,
} from '../harness/load.js';
import { freePort, LOOPBACK, newFolder } from '../harness/redis.js';
import { serve, startProgram, startWorker } from '../harness/worker.js';

type Post = (route: string, value: number) => Promise<number>;

async function serveEndpoint(port: number): Promise<void> {
  const grain = restate.object({
    name: 'grain',
    handlers: {
      async increment(ctx: restate.ObjectContext): Promise<number> {
        const count = ((await ctx.get<number>('count')) ?? 0) + 1;
        ctx.set('count', count);
        return count;
      },
      read: async (ctx: restate.ObjectContext) => (await ctx.get<number>('count')) ?? 0,
    },
  });
  const leaf = restate.service({
    name: 'leaf',
    handlers: { run: async (_ctx: restate.Context, value: number) => value + 1 },
  });
  const flow = restate.service({
    name: 'flow',
    handlers: {
      async steps(ctx: restate.Context, value: number): Promise<number> {
        for (let i = 0; i < 3; i++) value = await ctx.run(`step${i}`, () => value + 1);
        return value;
      },
      async children(ctx: restate.Context, value: number): Promise<number> {
        for (let i = 0; i < 3; i++) value = await ctx.serviceClient(leaf).run(value);
        return value;
      },
    },
  });
  const handler = restate.createEndpointHandler({ services: [grain, leaf, flow] });
  await once(createServer({ maxSessionMemory: 256 }, handler).listen(port, LOOPBACK), 'listening');
}

/** One request at a time on one connection. `fetch` would take CPU from the server. */
function openLane(port: number): Post {
  const socket = connect({ port, host: LOOPBACK, noDelay: true }).setEncoding('latin1');
  let buffer = '';
  let waiter: { resolve(value: number): void; reject(error: Error): void } | undefined;
  socket.on('error', (error) => waiter?.reject(error));
  socket.on('data', (chunk) => {
    buffer += chunk;
    const bodyAt = buffer.indexOf('\r\n\r\n') + 4;
    const length = Number(/content-length: (\d+)/i.exec(buffer)?.[1]);
    if (bodyAt < 4 || buffer.length < bodyAt + length) return;
    if (buffer.startsWith('HTTP/1.1 200')) waiter?.resolve(Number(buffer.slice(bodyAt)));
    else waiter?.reject(new Error(buffer));
    buffer = '';
  });
  return (route, value) =>
    new Promise((resolve, reject) => {
      waiter = { resolve, reject };
      socket.write(
        `POST ${route} HTTP/1.1\r\nhost: ${LOOPBACK}\r\ncontent-type: application/json\r\n` +
          `content-length: ${String(value).length}\r\n\r\n${value}`,
      );
    });
}

function configuration(fabric: number, admin: number, ingress: number): string {
  return `
node-name = "bench"
listen-mode = "tcp"
bind-ip = "${LOOPBACK}"
bind-address = "${LOOPBACK}:${fabric}"
advertised-address = "http://${LOOPBACK}:${fabric}/"
advertised-host = "${LOOPBACK}"
disable-telemetry = true
disable-prometheus = true
log-filter = "error,octocrab=off"
rocksdb-perf-level = "disable"
default-num-partitions = 1
default-journal-retention = "0s"
[admin]
bind-address = "${LOOPBACK}:${admin}"
disable-web-ui = true
[ingress]
bind-address = "${LOOPBACK}:${ingress}"
[worker.storage]
rocksdb-disable-statistics = true
[bifrost]
default-provider = "local"
[bifrost.local]
rocksdb-disable-statistics = true
rocksdb-disable-wal-fsync = false
[log-server]
rocksdb-disable-statistics = true
rocksdb-disable-wal-fsync = false
`;
}

async function startLanes({ inFlight }: Parameters): Promise<(lane: number) => Post> {
  const [admin, ingress, sdk] = [await freePort(), await freePort(), await freePort()];
  const cwd = newFolder();
  writeFileSync(join(cwd, 'restate.toml'), configuration(await freePort(), admin, ingress));
  const manifest = `@restatedev/restate-server-linux-${process.arch}/package.json`;
  const server = join(createRequire(import.meta.url).resolve(manifest), '../bin/restate-server');
  Object.assign(process.env, {
    RESTATE_DISABLE_TELEMETRY: 'true',
    RESTATE_LOGGING: 'ERROR',
    NODE_ENV: 'production',
  });
  startProgram([server, '--no-logo', '-c', 'restate.toml'], { cwd });
  await startWorker<{ serveEndpoint: typeof serveEndpoint }>().ask('serveEndpoint', sdk);
  const register = (): Promise<Response> =>
    fetch(`http://${LOOPBACK}:${admin}/deployments`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ uri: `http://${LOOPBACK}:${sdk}` }),
    });
  await until(async () => (await register().catch(() => undefined))?.ok === true, 50);
  await until(async () => (await openLane(ingress)('/leaf/run', 1).catch(() => 0)) === 2, 50);
  const lanes = range(inFlight).map(() => openLane(ingress));
  await Promise.all(lanes.map((post, i) => post(`/grain/warm${i}/read`, 0)));
  return (lane) => lanes[lane] as Post;
}

async function increment(parameters: Parameters): Promise<Figures> {
  const [on, { size, inFlight }] = [await startLanes(parameters), parameters];
  const counts = new Array<number>(size).fill(0);
  const figures = await closedLoop(parameters, (i, lane) => {
    counts[i % size] = Number(counts[i % size]) + 1;
    return on(lane)(`/grain/k${i % size}/increment`, 1);
  });
  const checkStored = async (i: number, lane: number): Promise<void> =>
    check((await on(lane)(`/grain/k${i}/read`, 0)) === counts[i], 'the stored count');
  await forEach(size, checkStored, inFlight);
  return figures;
}

function plusThree(route: string): (parameters: Parameters) => Promise<Figures> {
  return async (parameters) => {
    const on = await startLanes(parameters);
    return closedLoop(parameters, async (i, lane) =>
      check((await on(lane)(route, i)) === i + 3, 'the result'),
    );
  };
}

serve({
  serveEndpoint,
  increment,
  threeSteps: plusThree('/flow/steps'),
  threeChildren: plusThree('/flow/children'),
});
