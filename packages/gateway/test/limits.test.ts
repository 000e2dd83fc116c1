// Strangers, floods and nonsense: each is turned away, and the others go on.

import { once } from 'node:events';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { expose, Grain, grain, readOnly } from 'windrow';
import { LimitError, OverloadedError } from 'windrow/web';
import { z } from 'zod';
import { parseLine } from '../../web/src/values.js';
import { decodeHello, decodeLine, Malformed, type WebRequest } from '../src/decode.js';
import { toTaggedJson } from '../src/encode.js';
import { holdSeconds, latch, openSocket, setUp, until } from './support.js';

let served = 0;

@grain('Echo')
class Echo extends Grain {
  @expose(z.any()) @readOnly echo(value: unknown) {
    return value;
  }
  @expose(z.number()) @readOnly fill(length: number) {
    served += 1;
    return 'x'.repeat(length);
  }
}

const call = (id: number, value: unknown = 1) => [1, id, 'Echo', 'a', 'echo', [value]];
const calls = (count: number) => Array.from({ length: count }, (_, id) => call(id));

describe('one that has not signed in', () => {
  test('has ten seconds, and one small message', async () => {
    const pass = holdSeconds();
    const { gateway } = await setUp({
      grains: [Echo],
      authenticate: () => latch<undefined>().opened,
    });
    const [idle, large, eager, impatient, kept] = await Promise.all(
      [1, 2, 3, 4, 5].map(() => openSocket(gateway.url)),
    );
    large.socket.send('x'.repeat(20_000), { fin: false });
    eager.send(call(1));
    impatient.send([0, 1, 'a', 'a']);
    kept.send([0, 1, 'a', 'b']);
    impatient.send(call(1));
    await large.closed;
    expect([await eager.closed, await impatient.closed]).toEqual([4400, 4400]);
    pass(10);
    expect([await idle.closed, await kept.closed]).toEqual([1013, 1013]);
  });

  test('makes way for newer ones, and only so many tokens are checked at once', async () => {
    let asked = 0;
    const authenticate = (id: string) =>
      ++asked && id === 'slow' ? latch<undefined>().opened : { id };
    const { gateway, connect, post } = await setUp({
      grains: [Echo],
      authenticate,
      limits: { strangers: 2 },
    });
    const [oldest] = [await openSocket(gateway.url), await openSocket(gateway.url)];
    const echo = connect().grain<Echo>('Echo', 'a');
    expect([await echo.echo(1), await oldest.closed]).toEqual([1, 1013]);
    for (const count of [2, 3]) {
      (await openSocket(gateway.url)).send([0, 1, 'slow', 'a']);
      await until(() => asked === count);
    }
    expect([
      await (await openSocket(gateway.url, 'bob')).closed,
      (await post('Echo/a/echo'))[0],
    ]).toEqual([1013, 503]);
    expect([await echo.echo(2), asked]).toEqual([2, 3]);
  });
});

test('a user, and the gateway, have only so many connections', async () => {
  const { gateway, connect } = await setUp({
    grains: [Echo],
    limits: { userConnections: 1, connections: 4 },
  });
  const first = await openSocket(gateway.url, 'alice', 'tab');
  await expect(connect().grain<Echo>('Echo', 'a').echo(1)).rejects.toThrow(OverloadedError);
  await openSocket(gateway.url, 'alice', 'tab');
  expect(await first.closed).toBe(1012);
  const fill = async () => {
    for (const user of 'bcde') await openSocket(gateway.url, user);
  };
  await expect(fill()).rejects.toThrow(/503/);
});

test('a request that is too large fails alone, and a frame that is ends its connection', async () => {
  const { gateway, connect } = await setUp({ grains: [Echo], limits: { messageBytes: 2048 } });
  const echo = connect().grain<Echo>('Echo', 'a');
  const texts = Array(50).fill('€'.repeat(600));
  const fitting = Promise.all(texts.map((text) => echo.echo(text)));
  await expect(echo.echo('€'.repeat(700))).rejects.toThrow(LimitError);
  expect(await fitting).toEqual(texts);
  for (const length of [3_000, 3_000_000]) {
    const { send, closed } = await openSocket(gateway.url, 'bob');
    send(call(1, 'x'.repeat(length)));
    expect(await closed).toBe(1009);
  }
});

test('a message in very many pieces ends its connection', async () => {
  const { gateway } = await setUp({ grains: [Echo] });
  const { socket, closed } = await openSocket(gateway.url, 'alice');
  for (let count = 0; count < 2_000; count++) socket.send(' ', { fin: false });
  expect(await closed).toBe(1008);
});

describe('rates', () => {
  test.each([{ rate: 1 }, { userRate: 1 }, { userRequests: 1 }])(
    'past %o requests wait, and a flood is cut off',
    async (limit) => {
      let asked = 0;
      const authorize = ({ id }: { id: string }) =>
        id === 'bob' || (++asked > 0 && latch<boolean>().opened);
      const { gateway, connect } = await setUp({
        grains: [Echo],
        authorize,
        limits: { ...limit, requests: 50 },
      });
      const { send, closed } = await openSocket(gateway.url, 'alice');
      send(...calls(51));
      expect([await closed, asked]).toEqual([4408, 1]);
      expect(await connect('bob').grain<Echo>('Echo', 'a').echo(1)).toBe(1);
    },
  );

  test('the web client keeps within them, in order, and refuses at once when far too much waits', async () => {
    const { connect } = await setUp({ grains: [Echo], limits: { rate: 400, requests: 16 } });
    const statuses: string[] = [];
    const echo = connect('alice', undefined, {
      onStatus: (status: string) => statuses.push(status),
    }).grain<Echo>('Echo', 'a');
    const order: unknown[] = [];
    const numbers = [...Array(500).keys()];
    await Promise.all(numbers.map(async (number) => order.push(await echo.echo(number))));
    expect([order, statuses]).toEqual([numbers, ['open']]);
    const flood = Array.from({ length: 10_100 }, () => echo.echo(1).catch((error) => error));
    expect(await flood.at(-1)).toBeInstanceOf(OverloadedError);
  });

  test.each(['[8]', '[7,1]', '[6,1,9000]', 'ping'])('a flood of %s is cut off', async (line) => {
    const { gateway } = await setUp({ grains: [Echo], limits: { rate: 1, subscriptions: 1 } });
    const { socket, closed } = await openSocket(gateway.url, 'alice');
    for (let count = 0; count < 2000; count++) socket[line === 'ping' ? 'ping' : 'send'](line);
    expect(await closed).toBe(4408);
  });
});

test('one that reads nothing has only so much kept for it', async () => {
  const { gateway, connect } = await setUp({
    grains: [Echo],
    limits: { bufferedBytes: 1_000_000 },
  });
  const { socket, send, heard } = await openSocket(gateway.url, 'alice');
  socket.pause();
  served = 0;
  send(...Array.from({ length: 100 }, (_, id) => [1, id, 'Echo', 'a', 'fill', [500_000]]));
  await until(() => served === 100);
  expect(await connect('bob').grain<Echo>('Echo', 'a').echo(1)).toBe(1);
  socket.resume();
  await until(() => heard.length === 101);
  const dropped = heard.filter(([tag]) => tag === 2);
  // The system's own buffers hold several megabytes.
  expect(dropped.length).toBeGreaterThan(50);
  expect(dropped[0]?.[2]).toMatchObject({ name: 'OutcomeUnknownError' });
});

describe('fuzzing', () => {
  const numRuns = Number(process.env.GATEWAY_FUZZ_RUNS ?? 3_000);
  const seed = Number(process.env.GATEWAY_FUZZ_SEED ?? 1);
  const word = fc.constantFrom(
    'Echo',
    'echo',
    'fill',
    'a',
    '',
    '__proto__',
    'constructor',
    'prototype',
    '$run',
    '$',
    'trigger',
    'send',
    '\ud800',
  );
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(
        word,
        fc.integer({ min: -2, max: 9 }),
        fc.double(),
        fc.boolean(),
        fc.constant(null),
        fc.string({ unit: 'binary' }),
      ),
      fc.array(tie('value'), { maxLength: 3 }),
      fc.dictionary(word, tie('value'), { maxKeys: 3 }),
    ),
  }));
  const mostly = (usual: fc.Arbitrary<unknown>) =>
    fc.oneof({ weight: 12, arbitrary: usual }, { weight: 1, arbitrary: value });
  const note = fc.constantFrom('key', 'isRepeat', 'absent', 'after', 'log', 'credit', '__proto__');
  const message = fc.tuple(
    mostly(fc.integer({ min: 0, max: 8 })),
    mostly(fc.nat(9)),
    mostly(fc.constantFrom('Echo', 'Echo', '$run', 9000)),
    mostly(word),
    mostly(fc.oneof(fc.constant('echo'), word)),
    mostly(fc.array(value, { maxLength: 2 })),
    fc.oneof(fc.constant({}), fc.dictionary(note, value, { maxKeys: 2 })),
  );
  const whole = fc
    .tuple(message, fc.constantFrom(7, 7, 7, 6, 6, 3, 2, 1))
    .map(([fields, count]) => JSON.stringify(fields.slice(0, count)));
  const damaged = fc.tuple(
    whole,
    fc.nat(80),
    fc.nat(3),
    fc.constantFrom('', '[', '"', '\\', '1e999', ',', '{"__proto__":', '\0'),
  );
  const line = fc.oneof(
    whole,
    whole,
    damaged.map(([text, at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut)),
  );

  test('the decoder gives a well-formed message or Malformed, and nothing else', () => {
    const outcomes = { taken: 0, refused: 0, malformed: 0 };
    const decodes = (text: string) => {
      for (const decode of [decodeHello, decodeLine]) {
        let decoded: Partial<WebRequest> | undefined;
        try {
          decoded = decode(text) as WebRequest;
        } catch (error) {
          expect(error).toBeInstanceOf(Malformed);
          if (decode === decodeLine) outcomes.malformed += 1;
        }
        if (decoded?.args === undefined) continue;
        const { id, type, key, name, args, notes, refusal } = decoded;
        outcomes[refusal ? 'refused' : 'taken'] += 1;
        expect([Number.isSafeInteger(id), typeof type, typeof key, typeof name]).toEqual([
          true,
          'string',
          'string',
          'string',
        ]);
        expect(toTaggedJson([args, notes])).not.toMatch(/"__proto__":|"Infinity"/);
      }
    };
    fc.assert(fc.property(line, decodes), { numRuns, seed });
    expect(Math.min(...Object.values(outcomes))).toBeGreaterThan(numRuns / 200);
  });

  test('a gateway answers each line or ends its connection, and logs no fault of its own', async () => {
    const { gateway, connect, logged } = await setUp({
      grains: [Echo],
      limits: { rate: 1e9, userRate: 1e9 },
    });
    let peer = await openSocket(gateway.url, 'alice');
    let id = 100;
    const lines = fc
      .sample(line, { numRuns: numRuns / 3, seed })
      .filter((text) => !/^\[[25],/.test(text));
    for (const text of lines) {
      peer.socket.send(`${text}\n${JSON.stringify(call(++id))}`);
      const outcome = await Promise.race([peer.replyTo(id), peer.closed]);
      if (outcome === 4400) peer = await openSocket(gateway.url, 'alice');
      else expect(outcome, text).toEqual([1, id, 1]);
    }
    peer.socket.send(Buffer.from([1, 2, 3]));
    await once(peer.socket, 'close');
    expect(await connect('bob').grain<Echo>('Echo', 'a').echo(1)).toBe(1);
    expect(logged.filter(({ msg }) => /gateway failed/.test(String(msg)))).toEqual([]);
    expect(Object.keys(Object.prototype)).toEqual([]);
  });

  test('any value reaches a client as it was', () => {
    const rich = fc.anything({
      key: word,
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      maxDepth: 3,
    });
    const isKept = (each: unknown) => {
      expect(parseLine(`[${toTaggedJson(each)}]`)[0]).toEqual(each);
    };
    fc.assert(fc.property(rich, isKept), { numRuns, seed });
  });
});
