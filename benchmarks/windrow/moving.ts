// Export and import by the command, in a process with a small heap.

import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { connect } from 'windrow';
import { check, type Figures, forEach, type Parameters, timed } from '../harness/load.js';
import { newFolder } from '../harness/redis.js';
import * as app from './app.js';
import { addSilo, commandPath, type Store, startStore } from './bed.js';

const HEAP_FLAG = '--max-old-space-size=256';

async function withCounters(
  store: Store,
  work: (grains: Counters) => Promise<unknown>,
): Promise<void> {
  const silo = await addSilo(store, ['--max-old-space-size=4096']);
  const client = await connect({ store: store.url });
  await work((i) => client.grain(app.Counter, `k${i}`));
  await client.close();
  await silo.ask('stop');
}

type Counters = (i: number) => { increment(): Promise<number>; read(): Promise<number> };

export async function exportAndImport(parameters: Parameters): Promise<Figures> {
  const { size } = parameters;
  const [source, target] = await Promise.all([startStore(parameters), startStore(parameters)]);
  await withCounters(source, (counter) => forEach(size, (i) => counter(i).increment(), 1024));
  const file = join(newFolder(), 'export');
  const run = async (name: string, store: string): Promise<number> => {
    const startedAt = performance.now();
    const args = [HEAP_FLAG, commandPath(), name, file, '--store', store, '--json'];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    check(JSON.parse(stdout).grains >= size, `the count of the ${name}`);
    return performance.now() - startedAt;
  };
  const parts = { exportMs: 0, importMs: 0 };
  const figures = await timed(async () => {
    parts.exportMs = await run('export', source.url);
    parts.importMs = await run('import', target.url);
    return { count: size };
  });
  await withCounters(target, (counter) =>
    forEach(Math.ceil(size / 100), async (i) =>
      check((await counter(i * 100).read()) === 1, 'the state'),
    ),
  );
  return { ...figures, ...parts };
}
