// Durable Objects on workerd, with SQLite on the local disk. The load runs inside a worker, so no
// network hop is counted against it.

import { mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { freePort } from '../../cluster-tests/support/redis-process.js';
import { check, type Figures, type Parameters, timed, until, type Work } from '../harness/load.js';
import { LOOPBACK, newFolder } from '../harness/redis.js';
import { serve, startProgram } from '../harness/worker.js';

const APPEND_COUNT = 15_000;

const WORKER = `
import { DurableObject } from 'cloudflare:workers';
export class Journal extends DurableObject {
  length = 0;
  append(i) {
    this.ctx.storage.kv.put(String(this.length).padStart(9, '0'), { i, text: 'hello' });
    return this.length++;
  }
  fill(count) {
    for (let i = 0; i < count; i++) this.append(i);
    return this.length;
  }
}
export default {
  async fetch(request, env) {
    let { filled, left, inFlight } = await request.json();
    const journal = env.JOURNAL.getByName('a');
    await journal.fill(filled);
    const lane = async () => { while (left > 0) await journal.append(left--); };
    await Promise.all(Array.from({ length: inFlight }, lane));
    return Response.json(await journal.fill(0));
  },
};`;

function configFor(folder: string, port: number): string {
  return `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "http", address = "${LOOPBACK}:${port}", http = (), service = "load")],
  services = [
    (name = "disk", disk = (path = "${join(folder, 'disk')}", writable = true)),
    (name = "load", worker = (
      compatibilityDate = "2026-01-01",
      modules = [(name = "worker.js", esModule = embed "worker.js")],
      bindings = [(name = "JOURNAL", durableObjectNamespace = "Journal")],
      durableObjectStorage = (localDisk = "disk"),
      durableObjectNamespaces = [
        (className = "Journal", uniqueKey = "journal", enableSql = true, preventEviction = true)]))]);`;
}

async function append({ size, inFlight }: Parameters): Promise<Figures> {
  const [folder, port] = [newFolder(), await freePort()];
  mkdirSync(join(folder, 'disk'));
  writeFileSync(join(folder, 'worker.js'), WORKER);
  writeFileSync(join(folder, 'config.capnp'), configFor(folder, port));
  const program: string = createRequire(import.meta.url)('workerd').default;
  startProgram([program, 'serve', join(folder, 'config.capnp')]);
  let total = 0;
  const run = async (count: number, filled = 0): Promise<Work> => {
    const body = JSON.stringify({ filled, left: count, inFlight });
    const answer = await fetch(`http://${LOOPBACK}:${port}`, { method: 'POST', body });
    total += filled + count;
    check((await answer.json()) === total, 'the length');
    return { count };
  };
  await until(() => run(0).then(Boolean, () => false));
  await run(APPEND_COUNT / 5, size);
  return timed(() => run(APPEND_COUNT));
}

serve({ append });
