import { deepStrictEqual } from 'node:assert';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { IncompatibleError, LimitError, WindrowError } from '../errors.js';
import { Codec, packFrame, packRecord, unpackFrame, unpackRecord } from './index.js';
import { binder, codec, copiesOf } from './test-support/values.js';

const seed = 20_270_104;
const codeUnit = fc.oneof(
  fc.constantFrom('a', '\ufeff', '\ud83d', '\ude00'),
  fc.nat(0xffff).map((code) => String.fromCharCode(code)),
);
const text = fc.oneof(fc.string(), fc.string({ unit: codeUnit, maxLength: 300, size: 'max' }));

const values = fc.oneof(
  fc.jsonValue(),
  fc.anything({
    key: fc.oneof(text, fc.constantFrom('__proto__', 'constructor', 'toJSON', '0')),
    values: [
      text,
      fc.double(),
      fc.maxSafeInteger(),
      fc.integer(),
      fc.bigInt(),
      fc.date({ noInvalidDate: true }),
      fc.constantFrom(undefined, null, true, -0),
    ],
    maxDepth: 4,
    withMap: true,
    withSet: true,
    withNullPrototype: true,
    withTypedArray: true,
  }),
);

test('every copy equals its value, and encodes to the same bytes', () => {
  const property = fc.property(values, (value) => {
    for (const copy of copiesOf(value)) {
      deepStrictEqual(copy, value);
      deepStrictEqual(codec.encode(copy, 'copy'), codec.encode(value, 'value'));
    }
  });
  fc.assert(property, { seed, numRuns: 1500 });
});

test('the size limit is exact to the byte', () => {
  const property = fc.property(values, (value) => {
    const { length } = codec.encode(value, 'value');
    new Codec({ messageBytes: length, nesting: 200 }).capture(value, 'value');
    const tight = new Codec({ messageBytes: length - 1, nesting: 200 });
    expect(() => tight.capture(value, 'value')).toThrow(LimitError);
  });
  fc.assert(property, { seed, numRuns: 1000 });
});

test('a record carries bytes and captured values', () => {
  const property = fc.property(values, fc.uint8Array(), (value, bytes) => {
    const record = unpackRecord(packRecord([bytes, codec.capture(value, 'value')])) as unknown[];
    deepStrictEqual(record[0], Buffer.from(bytes));
    deepStrictEqual(codec.restore(record[1], binder), value);
  });
  fc.assert(property, { seed, numRuns: 300 });
});

const readers = [unpackFrame, unpackRecord, (bytes: Uint8Array) => codec.decode(bytes, binder)];

test('damaged bytes give a value or a WindrowError, and leave the codec working', () => {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 });
  const damaged = fc.tuple(values, edits).map(([value, changes]) => {
    const bytes = codec.encode([value, new Error('a')], 'value');
    for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
    return bytes;
  });
  const property = fc.property(fc.oneof(damaged, fc.uint8Array()), (bytes) => {
    for (const read of readers) {
      try {
        read(bytes);
      } catch (error) {
        expect(error).toBeInstanceOf(WindrowError);
      }
    }
    expect(unpackFrame(packFrame([{ a: 64 }]))).toEqual([{ a: 64 }]);
  });
  fc.assert(property, { seed, numRuns: 3000 });
});

test('bytes that are cut short are always refused', () => {
  const property = fc.property(values, fc.nat(), (value, at) => {
    const bytes = codec.encode([value], 'value');
    for (const read of readers) {
      expect(() => read(bytes.subarray(0, at % bytes.length))).toThrow(IncompatibleError);
    }
  });
  fc.assert(property, { seed, numRuns: 500 });
});

test.each([
  ['an array of four billion items', 'ddffffffff'],
  ['a map of four billion entries', 'dfffffffff'],
  ['a string of four gigabytes', 'dbffffffff'],
  ['bytes of four gigabytes', 'c6ffffffff'],
  ['long arrays inside each other', 'dcffff'.repeat(30_000)],
  ['a million levels', '91'.repeat(1_000_000)],
  ['an array that points to itself', 'd6690000000191d67000000001'],
  ['bytes after the end', '9000'],
])('bytes that claim %s are refused', (_, hex) => {
  for (const read of readers) {
    expect(() => read(Buffer.from(hex, 'hex'))).toThrow(IncompatibleError);
  }
});
