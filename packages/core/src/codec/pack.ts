// The only use of msgpackr: plain data to bytes and back. It registers no extension, since those
// are shared with whoever else uses the library in this process.

import { Packr, RESET_BUFFER_MODE } from 'msgpackr';
import { IncompatibleError } from '../errors.js';

const packr = new Packr({
  useRecords: false,
  mapsAsObjects: true,
  variableMapSize: true,
  copyBuffers: true,
  useToJSON: false,
  structuredClone: false,
});

const LARGE_BYTES = 1024 * 1024;
const FRESH_BUFFER_BYTES = 64 * 1024;
/** A buffer that large values have grown is kept until this many small ones have come in a row. */
const SMALL_PACKS_MAX = 1_000;

let smallPacksLeft = 0;

/**
 * A view that the next pack overwrites. Reusing one buffer matters for large values: msgpackr
 * allocates several times their size, and each such buffer would cost a full collection.
 */
export function packShared(value: unknown): Buffer {
  const bytes = packr.pack(value, RESET_BUFFER_MODE);
  if (bytes.length > LARGE_BYTES) smallPacksLeft = SMALL_PACKS_MAX;
  else if (smallPacksLeft > 0 && --smallPacksLeft === 0) {
    packr.useBuffer(Buffer.allocUnsafeSlow(FRESH_BUFFER_BYTES));
  }
  return bytes;
}

export function damaged(what: string, cause?: unknown): IncompatibleError {
  return new IncompatibleError(
    `${what} cannot be read: it is damaged, or was written by a newer version of Windrow.`,
    { cause },
  );
}

export function unpack(bytes: Uint8Array, what: string): unknown {
  try {
    // A view of our own, because msgpackr adds a property to what it reads.
    return packr.unpack(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength));
  } catch (error) {
    throw damaged(what, error);
  }
}

/** Packs primitives, plain data and captured values, unchecked. */
export function packFrame(items: unknown[]): Uint8Array {
  return packRecord(items);
}

export function unpackFrame(frame: Uint8Array): unknown[] {
  const items = unpack(frame, 'A frame');
  if (!Array.isArray(items)) throw damaged('A frame');
  return items;
}

/** Packs one of the runtime's own structures for the store, unchecked. */
export function packRecord(value: unknown): Uint8Array {
  return Buffer.from(packShared(value));
}

export function unpackRecord(bytes: Uint8Array): unknown {
  return unpack(bytes, 'A stored record');
}
