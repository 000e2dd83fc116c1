import { expect, test } from 'vitest';
import { linesOf } from '../support/sample.js';

test('bank', async () => {
  expect(await linesOf('bank')).toEqual([
    'Asked twice for each of 1000 transfers, while a silo stopped.',
    'Sent 50500 cents, and received 50500.',
    'Deposited 200000 cents, and the accounts hold 200000.',
  ]);
});

test.for([[], ['background']])('long-running-reminder %s', async (args) => {
  expect(await linesOf('long-running-reminder', ...args)).toEqual([
    expect.stringMatching(/^Killed its silo at page \d\d of 100\.$/),
    expect.stringMatching(/^The other silo finished: 100 pages imported, [01] twice\.$/),
  ]);
});

test('ledger', async () => {
  expect(await linesOf('ledger')).toEqual([
    'Posted 2000 entries twice. 10 ledgers hold 3000 cents.',
    expect.stringMatching(/^The latest of ledger 9: entry-\d*9, entry-\d*9\.$/),
    'Overdrawn: 0 by 600, 1 by 400, 2 by 200.',
    'After ledger 0 was erased: 1 by 400, 2 by 200.',
  ]);
});
