// Which certificates are trusted.

import { execFileSync } from 'node:child_process';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ConfigurationError, StoreUnavailableError } from '#core';
import { startPostgres } from '../support/postgres.js';
import { startRedis, startServer } from '../support/redis.js';
import { freePort, LOOPBACK, waitUntil } from '../support/redis-process.js';
import { expectRefusal, forThisTest, openForThisTest as open } from '../support/store-faults.js';
import { joinRequest } from '../support/store-fixtures.js';

async function certificateFor(name: string) {
  const directory = await mkdtemp(join(tmpdir(), 'windrow-tls-'));
  onTestFinished(() => rm(directory, { recursive: true }));
  const [key, cert] = [join(directory, 'key.pem'), join(directory, 'cert.pem')];
  const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=${name}`;
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', cert], { stdio: 'pipe' });
  const argsAt = (port: number) => [
    ...['--tls-port', `${port}`, '--tls-auth-clients', 'no'],
    ...['--tls-key-file', key, '--tls-cert-file', cert, '--tls-ca-cert-file', cert],
  ];
  return { argsAt, key, cert, tls: { ca: await readFile(cert) }, port: await freePort() };
}

test('TLS trusts only the given authority', async () => {
  const { argsAt, tls, port } = await certificateFor('IP:127.0.0.1');
  await forThisTest(startRedis({ args: argsAt(port) }));
  const url = `rediss://127.0.0.1:${port}`;
  await expectRefusal(open(url), StoreUnavailableError, 'certificate');
  const store = await open({ url, tls });
  expect((await store.membership.join(joinRequest('a'))).number).toBe(1);
});

test("a Redis Cluster's node that is known by address may have the seed's name", async () => {
  const { argsAt, tls, port } = await certificateFor('DNS:localhost');
  const args = [
    ...argsAt(port),
    ...['--cluster-enabled', 'yes', '--tls-cluster', 'yes', '--cluster-announce-ip', LOOPBACK],
    ...['--cluster-port', `${await freePort()}`],
  ];
  const node = await forThisTest(startRedis({ args }));
  await node.command('cluster', 'addslotsrange', 0, 16_383);
  await waitUntil('it serves', async () => /state:ok/.test(await node.command('cluster', 'info')));
  const store = await open({ nodes: [`localhost:${port}`], tls });
  expect((await store.membership.join(joinRequest('a'))).number).toBe(1);
  const byAddress = open({ nodes: [`${LOOPBACK}:${port}`], tls });
  await expectRefusal(byAddress, StoreUnavailableError, 'does not match');
});

test("a primary that a sentinel names by address may have the sentinel's name", async () => {
  const { argsAt, tls, port } = await certificateFor('DNS:localhost');
  await forThisTest(startRedis({ args: argsAt(port) }));
  const sentinelPort = await freePort();
  const args = ['--sentinel', ...argsAt(sentinelPort), '--tls-replication', 'yes'];
  const config = `sentinel monitor main ${LOOPBACK} ${port} 1`;
  await forThisTest(startServer(async () => args, { config }));
  const target = { sentinels: [`localhost:${sentinelPort}`], name: 'main', tls };
  const { membership } = await open(target, { minReplicas: 0 });
  await waitUntil('it joins', async () => (await membership.join(joinRequest('a'))).number === 1);
});

test("PostgreSQL's certificate is checked, even with sslmode=require", async () => {
  const { key, cert, tls } = await certificateFor('IP:127.0.0.1');
  const files = {
    'server.key': await readFile(key),
    'server.crt': tls.ca,
    'pg_hba.conf': 'hostssl all all all trust',
  };
  const { url } = await forThisTest(startPostgres({ settings: ['ssl = on'], files }));
  await expectRefusal(open(url), ConfigurationError, 'no encryption');
  for (const target of [`${url}?sslmode=require`, { url, tls: true }]) {
    await expectRefusal(open(target), StoreUnavailableError, 'certificate');
  }
  const trusting = [{ url: `${url}?sslmode=require`, tls }, `${url}?sslrootcert=${cert}`];
  for (const target of trusting) {
    expect((await (await open(target)).membership.join(joinRequest('a'))).number).toBe(1);
  }
});
