import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../../cluster-tests/support/redis.js';

async function runDemo(store: string, onLine?: (line: string) => unknown) {
  const main = fileURLToPath(new URL('./main.ts', import.meta.url));
  const child = spawn(process.execPath, ['--conditions=windrow-source', '--import', 'tsx', main], {
    env: { ...process.env, WINDROW_STORE: store },
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let output = '';
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on('line', (line) => {
      output += `${line}\n`;
      onLine?.(line);
    });
  }
  const [code] = await once(child, 'close');
  return { code, output };
}

test('the demo kills a silo, loses nothing, and exits by itself', {
  timeout: 120_000,
}, async () => {
  const { code, output } = await runDemo('');
  expect(output).toMatch(/kill -9.*declared it dead.*Fibonacci\(12\) = 144.*Nothing was lost/s);
  expect(code).toBe(0);
});

test('the demo fails if its Redis loses data', { timeout: 120_000 }, async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const { code, output } = await runDemo(redis.url, (line) => {
    if (line.includes('declared it dead')) void redis.command('flushall');
  });
  expect(output).toMatch(/declared it dead.*(The demo failed|Something was lost)/s);
  expect(code).toBe(1);
});
