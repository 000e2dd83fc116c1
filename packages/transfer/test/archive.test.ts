import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { IncompatibleError } from '#core';
import { decodeArchive, encodeArchive } from '../src/archive.js';
import { snapshotOf, thing } from './support.js';

const pages = [[thing('a', 'one\n', 2)], [thing('b')], [thing('c')]];
const chunks = [];
for await (const chunk of encodeArchive(snapshotOf(pages))) chunks.push(chunk);
const whole = await buffer(Readable.from(chunks));

async function decode(...input) {
  const snapshot = await decodeArchive(Readable.from(input)[Symbol.asyncIterator](), 'It');
  return { catalog: snapshot.catalog, pages: await Readable.from(snapshot.pages).toArray() };
}

test('an export reads back the same, however its bytes arrive', async () => {
  const { catalog, pages: read } = await decode(...[...whole].map((byte) => Uint8Array.of(byte)));
  expect(catalog).toEqual(['grain:Thing']);
  expect(await buffer(Readable.from(encodeArchive(snapshotOf(read))))).toEqual(whole);
  expect(read.flat().map(([id]) => id)).toEqual(['Thing/a', 'Thing/b', 'Thing/c']);
});

test('it is refused if it is cut off anywhere, or any byte is changed', async () => {
  for (let at = 1; at < whole.length; at++) {
    await expect(decode(whole.subarray(0, at))).rejects.toThrow(/is cut off/);
    const changed = Buffer.from(whole);
    changed[at] ^= 1 << (at % 8);
    await expect(decode(changed)).rejects.toThrow(IncompatibleError);
  }
});

test('it is refused if a whole page is dropped, or more follows its end', async () => {
  await expect(decode(...chunks.toSpliced(4, 3))).rejects.toThrow(/is damaged/);
  await expect(decode(whole, whole)).rejects.toThrow(/more bytes after the end/);
});

test.each([
  ['nothing', Buffer.alloc(0), /is empty/],
  ['JSON', Buffer.from('{"grains":[]}'), /is not a file that "windrow export" wrote/],
  ['gzip', gzipSync(whole), /Unpack it first/],
  ['UTF-8', Buffer.from(whole.toString()), /as text/],
  ['UTF-16', Buffer.from(`\ufeff${whole.toString('latin1')}`, 'utf16le'), /as text/],
  ['other line ends', Buffer.from(whole.toString('latin1').replaceAll('\r', ''), 'latin1'), /text/],
  ['a stream of text', whole.toString(), /as text/],
])('the refusal of %s says what it is', async (_, input, message) => {
  await expect(decode(input)).rejects.toThrow(message);
});
