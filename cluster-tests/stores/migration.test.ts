// The first silo of this release on a store of format 1.

import { join } from 'node:path';
import { Redis } from 'ioredis';
import { pino } from 'pino';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { connect, startSilo } from 'windrow';
import { FORMAT_VERSION } from '#core';
import { SiloRuntime } from '#runtime';
import { GroupCommit } from '../../packages/runtime/src/commit/group-commit.js';
import { openDatabase } from '../../packages/store-local/src/file.js';
import * as app from '../fixtures/app.js';
import { openers } from '../fixtures/open.js';

const fixture = (name: string) => join(import.meta.dirname, '../fixtures', `${name}.gz`);

function startOn(store: string, onLog = (_message: string) => {}) {
  const logger = pino({}, { write: (line) => onLog(JSON.parse(line).msg) });
  const starting = startSilo({
    store,
    grains: [app.Keeper, app.Receiver],
    jobs: [app.approval, app.double],
    logger,
  });
  onTestFinished(() =>
    starting.then(
      (silo) => silo.stop(),
      () => {},
    ),
  );
  return starting;
}

/** Gives the store a silo of the earlier release, with a lease until then. Resolves to its format. */
async function setOldLease(store: string, expiresAt: number): Promise<number> {
  if (store.startsWith('redis:')) {
    const redis = new Redis(store);
    await redis.hset('windrow:default:{all}leases', 1, `${expiresAt} 0`);
    return Number(
      await redis.hget('windrow:default:{all}cluster', 'format').finally(() => redis.disconnect()),
    );
  }
  const database = await openDatabase(store.slice('file:'.length), 'default');
  database.putSync(Buffer.from('l'), [{ number: 1, expiresAt, load: 0 }]);
  const format = database.get(Buffer.from('f'));
  await database.close();
  return format as number;
}

async function expectWhole(client) {
  const keys = async (type) => (await client.grains.page(type)).items.map(({ key }) => key);
  expect(await keys(app.Keeper)).toEqual(['from-run', 'k']);
  const runs = (await client.jobs.page({})).runs.map(({ id }) => id);
  expect(runs).toEqual([expect.stringMatching(/-0000$/), 'suspended', 'finished']);
  expect(await client.jobs.counts()).toMatchObject({ [app.approval.name]: { suspended: 1 } });
  expect(await client.admin.quarantined()).toEqual([]);
  expect((await client.grain(app.Keeper, 'k').read()).count).toBe(5);
}

describe.each(Object.keys(openers))('%s', (kind) => {
  test('it waits for the old silos, and until then a client lists nothing', async () => {
    const store = await openers[kind](fixture(`format-1.${kind}`));
    await setOldLease(store, Date.now() + 3_600_000);
    const logs: string[] = [];
    const starting = [startOn(store, (line) => logs.push(line)), startOn(store)];
    const client = await connect({ store, callTimeout: 300 });
    onTestFinished(() => client.close());
    await expect(client.jobs.page({})).rejects.toThrow(/earlier format. The first silo/);
    await expect
      .poll(() => logs.join(), { timeout: 30_000 })
      .toMatch(/earlier release is still running/);
    expect(await setOldLease(store, 0)).toBe(1);
    await expectWhole((await Promise.all(starting))[1]);
    expect(logs).toContain('The store is migrated.');
    await Promise.all(starting.map(async (silo) => (await silo).stop()));
    expect(await setOldLease(store, 0)).toBe(FORMAT_VERSION);
  });

  test('kills in the middle harm nothing, and count against no grain', async () => {
    const store = await openers[kind](fixture(`format-1.${kind}`));
    const starts = vi.spyOn(SiloRuntime.prototype, 'start');
    const { apply } = GroupCommit.prototype;
    const releases = vi.spyOn(GroupCommit.prototype, 'apply');
    onTestFinished(() => void vi.restoreAllMocks());
    for (let kills = 0; kills < 6; kills++) {
      // With all records claimed, and at the last kill one of them given back.
      let left = kills === 5 ? 1 : 0;
      await new Promise((resolve) => {
        releases.mockImplementation(async function (operation) {
          if (left-- > 0)
            return apply
              .call(this, operation)
              .finally(() => resolve(starts.mock.contexts.at(-1).kill()));
          if (kills < 5) resolve(starts.mock.contexts.at(-1).kill());
          return 'refused';
        });
        startOn(store).catch(() => {});
      });
    }
    releases.mockRestore();
    await expectWhole(await startOn(store));
  });
});

test('a run in quarantine stays there, without the record that stood in for it', async () => {
  const store = await openers.lmdb(fixture('format-1.lmdb'));
  const database = await openDatabase(store.slice('file:'.length), 'default');
  const [run, standIn] = ['r$run/suspended', 'r$quarantined/$run/suspended'].map((it) =>
    Buffer.from(it),
  );
  const record = database.get(run);
  database.putSync(run, { ...record, deaths: 5 });
  database.putSync(standIn, { ...record, wakeAt: null, index: null, body: new Uint8Array(1) });
  const silo = await startOn(store);
  expect(await silo.admin.quarantined()).toEqual([{ grain: '$run', key: 'suspended' }]);
  database.resetReadTxn();
  expect(database.get(standIn)).toBeUndefined();
  await silo.admin.unquarantine('$run', 'suspended');
  await expectWhole(silo);
  await silo.stop();
  await database.close();
});
