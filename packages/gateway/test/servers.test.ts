// The HTTP route, origins, and a gateway on the application's own server.

import { once } from 'node:events';
import { createServer, request, type Server } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { connect as dial } from 'node:net';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test } from 'vitest';
import { expose, Grain, grain, persistent } from 'windrow';
import { WebSocket, WebSocketServer } from 'ws';
import { z } from 'zod';
import { holdSeconds, latch, portOf, setUp, until } from './support.js';

@grain('Counter')
class Counter extends Grain {
  @persistent count = 0;

  @expose(z.number().default(1)) add(amount?: number) {
    this.count += amount as number;
    return [this.ctx.key, this.count];
  }
  @expose() nothing() {}
}

function ask(url: string, options = {}): Promise<[number | undefined, string]> {
  return new Promise((resolve, reject) => {
    request(url, options, async (response) => resolve([response.statusCode, await text(response)]))
      .on('error', reject)
      .end();
  });
}

async function upgrade(url: string, options = {}) {
  const socket = new WebSocket(url, options);
  onTestFinished(() => socket.terminate());
  return once(socket, 'open').then(() => 'open', String);
}

async function listen(server: Server) {
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as { port: number }).port}`;
}

describe('the HTTP route', () => {
  test('takes a JSON array and a bearer token, and nothing else', async () => {
    const { gateway, post } = await setUp({
      grains: [Counter],
      authorize: (_user, { key }) => key !== 'closed',
    });
    expect(await post(`Counter/${encodeURIComponent('a/b ü')}/add`, [2])).toEqual([
      200,
      ['a/b ü', 2],
    ]);
    expect([await post('Counter/a/add', ''), await post('Counter/a/nothing')]).toEqual([
      [200, ['a', 1]],
      [200, null],
    ]);
    const refusals = await Promise.all([
      post('Counter/a/add', { amount: 1 }),
      post('Counter/a/add', '[1'),
      post('Counter/a/add', ['1']),
      post('Counter/%ff/add'),
      post(`Counter/${'k'.repeat(2000)}/add`),
      post('Counter/a/add?token=alice&access_token=alice', [], {
        authorization: '',
        cookie: 'token=alice',
      }),
      post('Counter/closed/add'),
      post('Counter/a'),
    ]);
    expect(refusals.map(([status]) => status)).toEqual([400, 400, 400, 400, 400, 401, 403, 404]);
    expect(
      (
        await ask(`${gateway.url}/grains/Counter/a/add`, { headers: { authorization: 'Bearer a' } })
      )[0],
    ).toBe(404);
    expect(await post('Counter/a/add', [0])).toEqual([200, ['a', 1]]);
  });

  test('refuses a body that is too large or too slow, without waiting for it', async () => {
    const pass = holdSeconds();
    let signIns = 0;
    const { gateway } = await setUp({
      grains: [Counter],
      limits: { messageBytes: 1024 },
      authenticate: (id) => (++signIns ? { id } : null),
    });
    const begin = (rest: string) => {
      const socket = dial(portOf(gateway), '127.0.0.1');
      socket.write(
        `POST /grains/Counter/a/add HTTP/1.1\r\nhost: a\r\nauthorization: Bearer a\r\n${rest}`,
      );
      return text(socket);
    };
    expect(await begin('content-length: 9999999\r\n\r\n')).toMatch(/^HTTP\/1.1 413/);
    expect(await begin(`transfer-encoding: chunked\r\n\r\n800\r\n${' '.repeat(2048)}\r\n`)).toMatch(
      /^HTTP\/1.1 413/,
    );
    const slow = begin('content-length: 9\r\n\r\n[');
    await until(() => signIns === 3);
    pass(10);
    expect(await slow).toMatch(/^HTTP\/1.1 400/);
  });

  test("counts against its user's limits", async () => {
    const held = latch<boolean>();
    let asked = 0;
    const { post } = await setUp({
      grains: [Counter],
      limits: { userRequests: 1 },
      authorize: () => asked++ > 0 || held.opened,
    });
    const first = post('Counter/a/add');
    await until(() => asked);
    expect((await post('Counter/a/add'))[0]).toBe(429);
    expect((await post('Counter/b/add', [], { authorization: 'Bearer bob' }))[0]).toBe(200);
    held.open(true);
    expect([(await first)[0], (await post('Counter/a/add'))[0]]).toEqual([200, 200]);
  });
});

test('pages of other origins are refused unless they are listed', async () => {
  const { gateway, post } = await setUp({ grains: [Counter], origins: ['https://App.example/'] });
  for (const origin of [gateway.url, 'https://app.example']) {
    expect([
      await upgrade(gateway.url, { origin }),
      (await post('Counter/a/add', [], { origin }))[0],
    ]).toEqual(['open', 200]);
    const { headers } = await fetch(`${gateway.url}/grains/Counter/a/add`, {
      method: 'OPTIONS',
      headers: { origin },
    });
    expect([
      headers.get('access-control-allow-origin'),
      headers.get('access-control-allow-credentials'),
    ]).toEqual([origin, null]);
  }
  for (const origin of [
    'http://app.example',
    'https://app.example.evil.test',
    'null',
    'http://127.0.0.1:1',
  ]) {
    expect(await upgrade(gateway.url, { origin })).toMatch(/403/);
    expect((await post('Counter/a/add', [], { origin }))[0]).toBe(403);
  }
});

describe("on the application's server", () => {
  test('it takes its own path alone, whenever the other listeners were added, and gives it back', async () => {
    const heard: unknown[] = [];
    const server = createServer();
    const url = await listen(server);
    const { gateway, connect, post } = await setUp({ grains: [Counter], server });
    server.on('request', ({ url }, response) => response.end(`mine ${heard.push(url)}`));
    new WebSocketServer({ server }).on('connection', (_socket, { url }) => heard.push(url));
    expect(gateway.url).toBe(`${url}/windrow`);
    expect(await connect().grain<Counter>('Counter', 'a').add()).toEqual(['a', 1]);
    expect(await post('Counter/a/add')).toEqual([200, ['a', 2]]);
    const others = ['/', '/grains/Counter/a/add', '/windrows/grains/a/b/c', '/windrow/app.js'];
    for (const path of others) await ask(url + path, { method: 'POST' });
    expect(await upgrade(`${url}/socket`)).toBe('open');
    await gateway.close();
    await ask(`${url}/windrow/grains/Counter/a/add`);
    expect(heard).toEqual([...others, '/socket', '/windrow/grains/Counter/a/add']);
  });

  test('an offer to upgrade that nothing wants is served as the request that it is', async () => {
    const server = createServer((_request, response) => response.end('mine'));
    const url = await listen(server);
    const { gateway } = await setUp({ grains: [Counter], server });
    const headers = { connection: 'upgrade', upgrade: 'h2c', authorization: 'Bearer a' };
    expect(await ask(url, { headers })).toEqual([200, 'mine']);
    expect(await ask(`${gateway.url}/grains/Counter/a/add`, { method: 'POST', headers })).toEqual([
      200,
      '["a",1]',
    ]);
  });

  test('it works over TLS', async () => {
    // A shared key, so that no certificate is needed.
    const [psk, tls] = [
      Buffer.from('test key'),
      { ciphers: 'PSK+HIGH', maxVersion: 'TLSv1.2' as const },
    ];
    const server = createSecureServer({ ...tls, pskCallback: () => psk });
    await listen(server);
    const { gateway, connect } = await setUp({ grains: [Counter], server, path: '/live/' });
    class Secure extends WebSocket {
      constructor(url: string) {
        super(url, {
          ...tls,
          pskCallback: () => ({ psk, identity: 'a' }),
          checkServerIdentity: () => undefined,
        } as never);
      }
    }
    expect(gateway.url).toMatch(/^https:.*\/live$/);
    expect(
      await connect('a', gateway.url, { WebSocket: Secure }).grain<Counter>('Counter', 'a').add(),
    ).toEqual(['a', 1]);
  });
});
