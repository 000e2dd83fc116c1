// Generated turns do the same to a grain's collections and to a plain Map and array in its fields.
// Whatever is undone, overlapped or killed, the two must agree. SEEDS=2000 gives a longer run.

import fc from 'fast-check';
import { expect, test } from 'vitest';
import { grain, persistent, StoredLog, StoredMap } from 'windrow';
import { Actor, fail, range, script, start } from './support.js';

@grain('Twin')
class Twin extends Actor {
  @persistent map = new StoredMap<string | number, unknown>();
  @persistent log = new StoredLog<unknown>();
  @persistent plainMap = new Map<string | number, unknown>();
  @persistent plainLog: unknown[] = [];
  @persistent first = 0;
  /** Rises with each write, so that a read knows whether another turn wrote beside it. */
  writeCount = 0;
}

const key = fc.constantFrom(-1, 2, 10, 'a', 'ab', 'b');
const value = fc.oneof(
  fc.nat(9),
  fc.nat(9).map((n) => ({ n })),
  fc.constant(undefined),
);
const maybe = (it) => fc.option(it, { nil: undefined });
const listing = (bound) => ({
  from: maybe(bound),
  to: maybe(bound),
  reverse: fc.boolean(),
  limit: maybe(fc.nat(4)),
});
const stepOf = (weight, name, ...parts) => ({
  weight,
  arbitrary: fc.tuple(fc.constant(name), ...parts),
});
const step = fc.oneof(
  stepOf(6, 'set', key, value),
  stepOf(2, 'delete', key),
  stepOf(1, 'clear'),
  stepOf(6, 'change', key),
  stepOf(6, 'append', value),
  stepOf(1, 'trim', fc.nat(12)),
  stepOf(2, 'get', key),
  stepOf(2, 'at', fc.nat(12)),
  stepOf(3, 'listMap', fc.record(listing(key))),
  stepOf(3, 'listLog', fc.record(listing(fc.nat(12)))),
  stepOf(3, 'save'),
  stepOf(3, 'pause'),
  stepOf(2, 'throw'),
  stepOf(1, 'clearState'),
);
const turn = fc.record({
  method: fc.constantFrom('run', 'run', 'runNow'),
  isKeyed: fc.boolean(),
  steps: fc.array(step, { maxLength: 8, size: 'max' }),
});
const round = fc.record({
  turns: fc.array(turn, { minLength: 1, maxLength: 4 }),
  fault: fc.constantFrom('none', 'none', 'kill', 'deactivate'),
  pauses: fc.nat(12),
});

const pause = () => new Promise((resolve) => setImmediate(resolve));
const order = (a, b) =>
  typeof a !== typeof b ? (typeof a === 'number' ? -1 : 1) : a < b ? -1 : +(a > b);
const mapOf = (self) => [...self.plainMap].sort(([a], [b]) => order(a, b));
const logOf = (self) => [...self.plainLog.entries()].slice(self.first);

function select(entries, { from, to, reverse, limit }) {
  const within = entries.filter(
    ([at]) => order(at, from ?? at) >= 0 && (to === undefined || order(at, to) < 0),
  );
  return (reverse ? within.reverse() : within).slice(0, limit);
}

async function play(self: Twin, steps, compare) {
  const read = async (reading, expected) => {
    const before = self.writeCount;
    const found = await reading;
    if (self.writeCount === before) compare(found, expected());
    return found;
  };
  for (const [name, first, second] of steps) {
    if (name === 'get') await read(self.map.get(first), () => self.plainMap.get(first));
    else if (name === 'at') await read(self.log.get(first), () => new Map(logOf(self)).get(first));
    else if (name === 'listMap') await read(self.map.list(first), () => select(mapOf(self), first));
    else if (name === 'listLog') await read(self.log.list(first), () => select(logOf(self), first));
    else if (name === 'save') await self.ctx.save();
    else if (name === 'pause') await pause();
    else if (name === 'throw') fail();
    else if (name === 'change') {
      const before = self.writeCount;
      const found = await self.map.get(first);
      if (self.writeCount !== before || typeof found !== 'object') continue;
      found.n += 100;
      self.plainMap.get(first).n += 100;
      self.writeCount += 1;
    } else {
      self.writeCount += 1;
      if (name === 'set')
        for (const map of [self.map, self.plainMap]) map.set(first, structuredClone(second));
      else if (name === 'delete') for (const map of [self.map, self.plainMap]) map.delete(first);
      else if (name === 'clear') for (const map of [self.map, self.plainMap]) map.clear();
      else if (name === 'clearState') self.ctx.clearState();
      else if (name === 'append')
        compare(
          self.log.append(structuredClone(first)),
          self.plainLog.push(structuredClone(first)) - 1,
        );
      else {
        self.log.trim(first);
        self.first = Math.max(self.first, Math.min(first, self.plainLog.length));
      }
    }
  }
}

test('collections agree with a plain Map and array', { timeout: 3_600_000 }, async () => {
  const { cluster, client, admin, killOwner } = await start({ grains: [Twin], silos: 2 });
  let [caseCount, comparedCount, undoneCount] = [0, 0, 0];
  const property = fc.asyncProperty(
    fc.array(round, { minLength: 4, maxLength: 8 }),
    async (rounds) => {
      const grainKey = `${caseCount++}`;
      const wrong = [];
      const compare = (found, expected) => {
        comparedCount += 1;
        try {
          expect(found).toEqual(expected);
        } catch {
          wrong.push(structuredClone({ found, expected }));
        }
      };
      const audit = script(async (self: Twin) => {
        const iterated = [];
        for await (const entry of self.log) iterated.push(entry);
        compare(
          [await self.map.list(), iterated, self.log.length],
          [mapOf(self), logOf(self), self.plainLog.length],
        );
      });
      for (const { turns, fault, pauses } of rounds) {
        const calls = Promise.allSettled(
          turns.map(({ method, isKeyed, steps }) => {
            const id = script((self: Twin) => play(self, steps, compare));
            return client
              .grain(Twin, grainKey, isKeyed ? { idempotencyKey: `${id}` } : {})
              [method](id);
          }),
        );
        for (const _ of range(pauses)) await pause();
        if (fault === 'deactivate') await admin.deactivate(Twin, grainKey);
        if (fault === 'kill' && (await admin.locate(Twin, grainKey))) {
          await killOwner(Twin, grainKey);
          await cluster.addSilo();
        }
        for (const { reason } of await calls) {
          if (reason !== undefined) undoneCount += 1;
          if (reason && reason.code !== 'OUTCOME_UNKNOWN' && reason.message !== 'On purpose.')
            wrong.push(reason);
        }
        await client.grain(Twin, grainKey).look(audit);
      }
      await admin.deactivate(Twin, grainKey);
      await client.grain(Twin, grainKey).look(audit);
      expect(wrong).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: Number(process.env.SEEDS ?? 60) });
  expect(Math.min(comparedCount / 10, undoneCount)).toBeGreaterThan(caseCount);
});
