// `windrow grains`, on the embedded store.

import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Grain, grain, indexed, persistent, StoredLog, startSilo } from 'windrow';
import { scratchFolder, windrow } from '../support/cli.js';

@grain('Till')
class Till extends Grain {
  @persistent @indexed value: unknown = null;
  @persistent sales = new StoredLog<number>();

  set(value: unknown) {
    this.value = value;
    for (const cents of [5, 7]) this.sales.append(cents);
  }
}

test('it lists, queries, shows and deletes', async () => {
  vi.stubEnv('WINDROW_STORE', `file:${scratchFolder()}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  const silo = await startSilo({ grains: [Till], logger: pino({ level: 'silent' }) });
  onTestFinished(() => silo.stop());
  const values = [
    -5,
    2.5,
    9007199254740993n,
    '123',
    '007',
    'a and b',
    true,
    new Date('2027-01-31'),
  ];
  const keys = Array.from({ length: 300 }, (_, at) => `k${100 + at}`);
  await Promise.all(keys.map((key, at) => silo.grain(Till, key).set(values[at])));
  const run = async (...args: string[]) => (await windrow('grains', ...args)).out;

  const lines = (await run('Till', '--all', '--json'))
    .trim()
    .split('\n')
    .map((it) => JSON.parse(it));
  expect(lines.map(({ key }) => key)).toEqual(keys);
  expect(lines[0]).toEqual({ key: 'k100', state: { value: -5 }, version: 1 });
  const { cursor } = JSON.parse(await run('Till', '--prefix', 'k10', '--limit', '9', '--json'));
  expect(await run('Till', '--prefix', 'k10', '--cursor', cursor)).toMatch(
    /^KEY +VERSION +STATE\nk109 .*\n$/,
  );

  const tests = [
    'value<0',
    ' value > 2 and value <= 2.5 ',
    'value=9007199254740993',
    'value="123"',
    'value=007',
    'value="a and b"',
    'value==true',
    'value>=2027-01-01',
  ];
  for (const [at, where] of tests.entries()) {
    const { items } = JSON.parse(await run('Till', '--where', where, '--json'));
    expect(
      items.map(({ key }) => key),
      where,
    ).toEqual([keys[at]]);
  }
  for (const where of ['value', 'value!=1', 'value=1 and value=2', 'a<1 and b<2', 'value=']) {
    expect(await windrow('grains', 'Till', '--where', where)).toMatchObject({
      code: 2,
      err: expect.stringMatching(/a test of one field/),
    });
  }
  expect((await windrow('grains', 'Till', '--where', 'value=123')).err).toMatch(
    /text only in double quotes/,
  );

  expect(await run('show', 'Till', 'k100')).toMatch(/\.value +-5\n\.sales +a StoredLog of 2/);
  expect(
    JSON.parse(await run('show', 'Till', 'k100', 'sales', '--reverse', '--json')).items,
  ).toEqual([
    [1, 7],
    [0, 5],
  ]);
  expect(await run('delete', 'Till', 'k100')).toBe('k100 deleted\n');
  expect(await run('delete', 'Till', 'k10O')).toBe('k10O deleted (it had no state)\n');
  expect((await windrow('grains', 'show', 'Till', 'k100')).code).toBe(3);
  expect((await windrow('grains', 'Til')).err).toMatch(/Did you mean "Till"/);
});
