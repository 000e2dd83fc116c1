// What the PostgreSQL store asks of its server, its user and its URL.

import { afterAll, beforeAll, expect, test } from 'vitest';
import { ConfigurationError, IncompatibleError, StoreUnavailableError } from '#core';
import { SCHEMA_SCRIPT } from '#store-postgres';
import { queryOnce, startPostgres, type TestPostgres } from '../support/postgres.js';
import { freePort, LOOPBACK } from '../support/redis-process.js';
import {
  expectRefusal,
  forThisTest,
  openForThisTest as open,
  visitAndExit,
} from '../support/store-faults.js';
import { at, bytes, claim, create, entry, rows, TestWriter } from '../support/store-fixtures.js';

const AS_CLIENT = { checkDurability: false };

let postgres: TestPostgres;

beforeAll(async () => {
  const files = { 'pg_hba.conf': 'host all postgres all trust\nhost all all all scram-sha-256' };
  postgres = await startPostgres({ files });
  await postgres.query("create user app password 'p@ss/word'; create user reader password 'r'");
});
afterAll(() => postgres.stop());

async function newDatabase(name: string, how = '') {
  await postgres.query(`create database ${name} ${how}`);
  const urlOf = (user: string) => `postgresql://${user}@${LOOPBACK}:${postgres.port}/${name}`;
  const admin = (text: string) => queryOnce(urlOf('postgres'), text);
  return { app: urlOf('app:p%40ss%2Fword'), reader: urlOf('reader:r'), urlOf, admin };
}

test('silos that race make one schema, and a client that came first then reads it', async () => {
  const { app, reader, admin } = await newDatabase('race', 'owner app');
  const client = await open(reader, AS_CLIENT);
  expect(await client.membership.read()).toMatchObject({ epoch: '', roster: { members: [] } });
  expect(await client.readRecords([at('x')])).toEqual([undefined]);
  expect(await client.countIndex(['runs'])).toEqual([0]);

  const stores = await Promise.all([...'abcd'].map(() => open(app)));
  const writers = await Promise.all(stores.map((it, n) => TestWriter.join(it, `${n}`)));
  expect(writers.map((it) => it.writer.number).sort()).toEqual([1, 2, 3, 4]);
  expect(new Set(writers.map((it) => it.writer.epoch)).size).toBe(1);
  await writers[0].apply(create('x'));

  await expectRefusal(open(reader, AS_CLIENT), ConfigurationError, 'permission denied');
  await admin(`grant usage on schema windrow to reader;
    grant select on all tables in schema windrow to reader`);
  expect(await client.readRecords([at('x')])).toMatchObject([{ body: bytes('made') }]);
  await admin('drop schema windrow cascade');
  await expect(client.readRecords([at('x')])).rejects.toThrow(StoreUnavailableError);
});

test('a user who may create nothing is told so, and works on a schema made beforehand', async () => {
  const { app, admin } = await newDatabase('given');
  await expectRefusal(open(app), ConfigurationError, 'windrow schema');
  await admin(`${SCHEMA_SCRIPT};
    grant usage on schema windrow to app;
    grant select, insert, update, delete on all tables in schema windrow to app`);
  const writer = await TestWriter.join(await open(app), 'a');
  expect(await writer.apply(create('x', { entries: [entry('runs', 1)] }))).toEqual(['done']);

  await admin('drop schema windrow cascade; create schema windrow authorization app');
  await open(app);
  await admin(
    "create or replace function windrow.stored_format() returns int language sql as 'select 99'",
  );
  await expectRefusal(open(app, AS_CLIENT), IncompatibleError, 'format 99');
});

test("the database's encoding and defaults change nothing", async () => {
  const how = "owner app encoding 'LATIN1' template template0";
  const { app, admin } = await newDatabase('odd', how);
  await admin(`alter database odd set default_transaction_isolation = serializable;
    alter database odd set standard_conforming_strings = off;
    alter database odd set bytea_output = escape;
    alter database odd set search_path = '';
    create publication everything for all tables`);
  const options = { cluster: '群😀' };
  const writers = await Promise.all(
    [...'abc'].map(async (it) => TestWriter.join(await open(app, options), it, { names: ['😀'] })),
  );
  const id = "😀\0'\\";
  const entries = [{ name: '名', key: '\xff\x01' }];
  for (let round = 0; round < 10; round++) {
    const racing = create(id + round, { entries, newRows: rows({ '\xff': '😀' }) });
    const outcomes = await Promise.all(writers.map((it) => it.apply(racing)));
    expect(outcomes.flat().sort()).toEqual(['done', 'refused', 'refused']);
  }
  const [{ store }] = writers;
  expect(await store.readIndex({ names: ['名'], limit: 1 })).toEqual([
    { ...at(`${id}0`), ...entries[0] },
  ]);
  expect(await store.getRows(at(`${id}0`), ['\xff'])).toEqual([bytes('😀')]);
  expect((await store.membership.read()).roster?.catalog).toEqual(['😀']);
});

test('a bad address or setting is named, and its password is not', async () => {
  const { urlOf } = await newDatabase('named', 'owner app');
  const url = urlOf('app:hunter2');
  await open({ url, password: 'p@ss/word' });
  await open({ url: urlOf('nobody'), username: 'app', password: 'p@ss/word' });
  const mistakes: [unknown, string][] = [
    [url, 'password authentication failed'],
    [`${urlOf('postgres:hunter2')}2`, 'database "named2" does not exist'],
    [`postgres://${LOOPBACK}:1/hunter2@${LOOPBACK}/db`, 'Percent-encode'],
    [urlOf('app:hunter2#'), 'Percent-encode'],
    [urlOf('app:hunter2%'), 'Percent-encode'],
    ['postgres:hunter2', 'must look like'],
    [`${url}?sslrootcert=${postgres.folder}/absent.pem`, 'absent.pem'],
    [{ url, pasword: 'hunter2' }, 'Did you mean "password"'],
    [{ url, tls: 'hunter2' }, 'store.tls must be'],
  ];
  for (const [target, text] of mistakes)
    await expectRefusal(open(target), ConfigurationError, text);
  await expectRefusal(open(url, { minReplicas: 1 }), ConfigurationError, 'synchronous_standby');
  const nowhere = `postgres://app:hunter2@${LOOPBACK}:${await freePort()}/db?password=hunter2`;
  await expectRefusal(open(nowhere), StoreUnavailableError, 'Cannot reach PostgreSQL at 127.0.0.1');
});

test('a silo refuses fsync = off, unless it is told otherwise', async () => {
  const { url } = await forThisTest(startPostgres({ settings: ['fsync = off'] }));
  await expectRefusal(open(url), ConfigurationError, 'fsync = off');
  await open(url, AS_CLIENT);
  await open({ url, assumeDurable: true });
  const writer = await TestWriter.join(await open(url, { allowVolatileStore: true }), 'a');
  expect(await writer.apply(claim('x'))).toMatchObject([{ claimed: true }]);
});

test('a standby is refused, since it may be behind', async () => {
  const { url } = await forThisTest(startPostgres({ files: { 'standby.signal': '' } }));
  await expectRefusal(open(url, AS_CLIENT), ConfigurationError, 'is a standby');
});

test('a closed store lets its process end, though the server is frozen', async () => {
  expect(await visitAndExit(postgres.url, postgres.freeze).finally(postgres.thaw)).toBe('open');
});
