import { expect, test } from 'vitest';
import { unpackRecord } from '#core';
import { packRun, RunFields, runFromFields } from './record.js';

test('every field of a run is stored', () => {
  const run = new RunFields();
  for (const name of Object.keys(run)) run[name] = name;
  const phase = { tag: 'over', at: 1, to: 'failed', isKept: true };
  run.life = { phase, attempt: 3, forgiven: 2, cancelReason: 'why' };
  expect(Object.keys(run)).toContain('items');
  expect(runFromFields(unpackRecord(packRun(run)))).toEqual(run);
});
