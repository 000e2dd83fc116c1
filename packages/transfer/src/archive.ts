// The bytes of an export: a signature, and then frames. Each frame's checksum covers all before it,
// and the last says that it is the last. So nothing can be changed, dropped or moved unnoticed.

import { createHash } from 'node:crypto';
import { FORMAT_VERSION, IncompatibleError, packRecord, unpackRecord } from '#core';
import type { Part, Snapshot } from './snapshot.js';

/** As in PNG, its odd bytes do not survive being saved as text. */
export const SIGNATURE: Buffer = Buffer.from('\x89WINDROW\r\n\x1a\n', 'latin1');

const LENGTH_BYTES = 8;
const CHECKSUM_BYTES = 32;
const END = null;

const LOOKALIKES: readonly [start: RegExp, what: string][] = [
  [/^$/, 'is empty'],
  [/^(.\x8b|\(\xb5\/\xfd|PK|BZh|\xfd7zXZ)/, 'is compressed. Unpack it first'],
  [
    /^.{0,6}W\0?I\0?N/s,
    'is an export that was saved or sent as text, which has damaged it. Copy it again as binary, ' +
      'and in PowerShell name the file instead of using > or |',
  ],
  [/^/, 'is not a file that "windrow export" wrote'],
];

interface Head {
  format: number;
  catalog: readonly string[];
}

export async function* encodeArchive({ catalog, pages }: Snapshot): AsyncGenerator<Uint8Array> {
  let checksum = SIGNATURE;
  const frameOf = (value: Head | Part[] | typeof END): Uint8Array[] => {
    const payload = packRecord(value);
    // Twice, so that a damaged length is not believed, and waited for.
    const length = Buffer.alloc(LENGTH_BYTES);
    length.writeInt32BE(~payload.length, length.writeInt32BE(payload.length));
    checksum = checksumOf(checksum, payload);
    return [length, payload, checksum];
  };
  yield SIGNATURE;
  yield* frameOf({ format: FORMAT_VERSION, catalog });
  for await (const page of pages) yield* frameOf(page);
  yield* frameOf(END);
}

/** `label` names the input, at the start of a sentence. No part is given before it is checked. */
export async function decodeArchive(
  chunks: AsyncIterator<Uint8Array>,
  label: string,
): Promise<Snapshot> {
  const frames = readFrames(new ByteReader(chunks), label);
  const { format, catalog } = (await frames.next()).value as Head;
  if (format !== FORMAT_VERSION) {
    throw new IncompatibleError(
      `${label} holds format ${format}, and this release reads format ${FORMAT_VERSION}. ` +
        'Import it with the release that exported it.',
    );
  }
  return { catalog, pages: frames as AsyncGenerator<Part[]> };
}

async function* readFrames(input: ByteReader, label: string): AsyncGenerator<unknown> {
  const refuse = (what: string): Error => new IncompatibleError(`${label} ${what}.`);
  const damaged = (at: number): Error => refuse(`is damaged, somewhere after its byte ${at}`);
  const take = async (count: number): Promise<Buffer> => {
    const bytes = await input.read(count);
    if (bytes.length === count) return bytes;
    throw refuse(`is cut off: it ends after ${input.position} bytes, before the export does`);
  };
  const start = await input.read(SIGNATURE.length);
  if (start.length === 0 || !start.equals(SIGNATURE.subarray(0, start.length))) {
    const [, what] = LOOKALIKES.find(([pattern]) => pattern.test(start.toString('latin1'))) ?? [];
    throw refuse(`${what}`);
  }
  for (let checksum = SIGNATURE; ; ) {
    const at = input.position;
    const header = await take(LENGTH_BYTES);
    const length = header.readInt32BE(0);
    if (length < 0 || header.readInt32BE(4) !== ~length) throw damaged(at);
    const payload = await take(length);
    checksum = checksumOf(checksum, payload);
    if (!checksum.equals(await take(CHECKSUM_BYTES))) throw damaged(at);
    const value = unpackRecord(payload);
    if (value === END) break;
    yield value;
  }
  if ((await input.read(1)).length > 0) throw refuse('has more bytes after the end of the export');
}

function checksumOf(previous: Uint8Array, payload: Uint8Array): Buffer {
  return createHash('sha256').update(previous).update(payload).digest();
}

class ByteReader {
  position = 0;
  readonly #chunks: AsyncIterator<Uint8Array>;
  #rest: Uint8Array = new Uint8Array(0);

  constructor(chunks: AsyncIterator<Uint8Array>) {
    this.#chunks = chunks;
  }

  /** Gives fewer bytes only at the end. */
  async read(count: number): Promise<Buffer> {
    const pieces: Uint8Array[] = [];
    for (let left = count; left > 0; ) {
      if (this.#rest.length === 0) {
        const { done, value } = await this.#chunks.next();
        if (done) break;
        // A stream that gives text has already damaged the bytes, which the signature then shows.
        this.#rest = value instanceof Uint8Array ? value : Buffer.from(String(value));
      }
      const piece = this.#rest.subarray(0, left);
      pieces.push(piece);
      this.#rest = this.#rest.subarray(piece.length);
      left -= piece.length;
      this.position += piece.length;
    }
    return Buffer.concat(pieces);
  }
}
