// The samples of jobs, run as a user would, on the embedded store.

import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';

async function linesOf(sample: string) {
  const folder = await mkdtemp(join(tmpdir(), 'windrow-sample-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const main = fileURLToPath(new URL(`../samples/${sample}/main.ts`, import.meta.url));
  const args = ['--conditions=windrow-source', '--import', 'tsx', main];
  const env = { ...process.env, WINDROW_STORE: `file:${folder}` };
  const { stdout } = await promisify(execFile)(process.execPath, args, { env });
  return stdout.split('\n').filter((line) => line !== '' && !line.startsWith('{'));
}

test('orchestration', async () => {
  expect(await linesOf('orchestration')).toEqual([
    'Fibonacci(10): 55',
    'Quote in dollars: 100',
    'Checkout charged: 4200',
    '  step 0: run ChargeCard',
    '  step 1: run SendMail',
    'After a failure: The card was declined.',
    'Weights: 10, 20, 30',
    'Total weight: 60',
    'Effects: {"charges":1,"mails":2,"rateReads":1,"chargesSeen":1}',
  ]);
});

test('order-saga', async () => {
  expect(await linesOf('order-saga')).toEqual([
    'Small order: on its way to 1 Mill Lane',
    'Approved order: on its way to 1 Mill Lane',
    'Ignored order: failed. Not approved in time.',
    'Order with no address: failed. The order has no address.',
    'Canceled order: canceled. It was canceled through its handle.',
    'Order beyond the stock: failed. Only 3 are left.',
    'Left: 6 lamps and 3 desks. Taken: 280000 cents.',
  ]);
});
