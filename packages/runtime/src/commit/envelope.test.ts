import fc from 'fast-check';
import { expect, test } from 'vitest';
import { IncompatibleError } from '#core';
import { packStoredGrain, unpackStoredGrain } from '../state/stored-grain.js';
import { packEnvelope, unpackEnvelope } from './envelope.js';

const seeded = { seed: 20270104, numRuns: 5_000 };
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined });
const plain = (bytes) => bytes && new Uint8Array(bytes);

test('an envelope comes back as it was packed', () => {
  const envelopes = fc.record({
    wakeAt: maybe(fc.maxSafeNat()),
    isWorking: fc.boolean(),
    outbox: maybe(
      fc.record({
        streamId: fc.stringMatching(/^[a-zA-Z0-9]{16}$/),
        nextSequence: fc.maxSafeNat(),
      }),
    ),
    annex: maybe(fc.uint8Array({ minLength: 1 })),
    content: maybe(fc.uint8Array({ minLength: 1 })),
  });
  const survives = (envelope) => {
    const back = unpackEnvelope(packEnvelope(envelope));
    expect({ ...back, annex: plain(back.annex), content: plain(back.content) }).toEqual(envelope);
  };
  fc.assert(fc.property(envelopes, survives), seeded);
});

test('a damaged record is read, or is refused as incompatible', () => {
  const reminder = ['tick', new Uint8Array([0x80]), { everyMs: 1000 }, 1_800_000_000_000, 0, 0, 0];
  const content = packStoredGrain([2, ['balance', 5, 'name', 'alice'], [reminder], null]);
  const outbox = { streamId: 'a'.repeat(16), nextSequence: 3 };
  const sound = packEnvelope({ wakeAt: 1_800_000_000_000, isWorking: true, outbox, content });
  const place = fc.nat(sound.length - 1);
  let refusals = 0;
  const isHandled = (changes, cut) => {
    const bytes = Uint8Array.from(sound);
    for (const [at, value] of changes) bytes[at] = value;
    try {
      const opened = unpackEnvelope(bytes.subarray(0, cut)).content;
      if (opened) unpackStoredGrain(opened);
    } catch (error) {
      expect(error).toBeInstanceOf(IncompatibleError);
      refusals += 1;
    }
  };
  const changes = fc.array(fc.tuple(place, fc.nat(255)), { maxLength: 4 });
  fc.assert(fc.property(changes, maybe(place), isHandled), seeded);
  expect(refusals).toBeGreaterThan(1_000);
});
