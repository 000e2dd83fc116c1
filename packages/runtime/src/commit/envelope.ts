// A record's body: a byte of flags, the parts that the flags name, then the activation's own bytes.

import { IncompatibleError } from '#core';

const HAS_WAKE = 1;
const IS_WORKING = 2;
const HAS_OUTBOX = 4;
const HAS_ANNEX = 8;
const KNOWN_FLAGS = 15;
const LENGTH_BYTES = 4;
const NUMBER_BYTES = 8;

export const STREAM_ID_LENGTH = 16;

/** Where an outbox has got to. Stored only while it holds messages. */
export interface OutboxMark {
  streamId: string;
  nextSequence: number;
}

export interface Envelope {
  /** When the activation asked to be woken. */
  wakeAt: number | undefined;
  /** The stored wake time may be earlier than `wakeAt`, for the sake of recovery. */
  isWorking: boolean;
  outbox: OutboxMark | undefined;
  /** What it stores for transactions. */
  annex?: Uint8Array | undefined;
  content: Uint8Array | undefined;
}

const NO_BODY = new Uint8Array(0);
/** Says nothing, but keeps a store from deleting the record. */
export const PLACEHOLDER_BODY: Uint8Array = new Uint8Array(1);

export function packEnvelope({ wakeAt, isWorking, outbox, annex, content }: Envelope): Uint8Array {
  const flags =
    (wakeAt === undefined ? 0 : HAS_WAKE) |
    (isWorking ? IS_WORKING : 0) |
    (outbox ? HAS_OUTBOX : 0) |
    (annex ? HAS_ANNEX : 0);
  if (flags === 0 && content === undefined) return NO_BODY;
  const wakeBytes = wakeAt === undefined ? 0 : NUMBER_BYTES;
  const annexAt = 1 + wakeBytes + (outbox ? NUMBER_BYTES + STREAM_ID_LENGTH : 0);
  const headBytes = annexAt + (annex ? LENGTH_BYTES + annex.length : 0);
  const body = Buffer.allocUnsafe(headBytes + (content?.length ?? 0));
  body[0] = flags;
  if (wakeAt !== undefined) body.writeDoubleBE(wakeAt, 1);
  if (outbox) body.write(outbox.streamId, body.writeDoubleBE(outbox.nextSequence, 1 + wakeBytes));
  if (annex) body.set(annex, body.writeUInt32BE(annex.length, annexAt));
  if (content !== undefined) body.set(content, headBytes);
  return body;
}

export function hasAnnex(body: Uint8Array | undefined): boolean {
  return ((body?.[0] ?? 0) & HAS_ANNEX) !== 0;
}

export function unpackEnvelope(bytes: Uint8Array | undefined): Envelope {
  const flags = bytes?.[0] ?? 0;
  const outboxAt = flags & HAS_WAKE ? 1 + NUMBER_BYTES : 1;
  const annexAt = outboxAt + (flags & HAS_OUTBOX ? NUMBER_BYTES + STREAM_ID_LENGTH : 0);
  if (bytes === undefined || bytes.length === 0) {
    return { wakeAt: undefined, isWorking: false, outbox: undefined, content: undefined };
  }
  const body = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const annexBytes = body.length >= annexAt + LENGTH_BYTES ? body.readUInt32BE(annexAt) : 0;
  const contentAt = annexAt + (flags & HAS_ANNEX ? LENGTH_BYTES + annexBytes : 0);
  const wakeAt = flags & HAS_WAKE && body.length >= contentAt ? body.readDoubleBE(1) : undefined;
  if (flags > KNOWN_FLAGS || body.length < contentAt || !Number.isSafeInteger(wakeAt ?? 0)) {
    throw new IncompatibleError('A stored record is damaged, or is of a later release.');
  }
  return {
    wakeAt,
    isWorking: (flags & IS_WORKING) !== 0,
    outbox:
      flags & HAS_OUTBOX
        ? {
            nextSequence: body.readDoubleBE(outboxAt),
            streamId: body.toString('latin1', outboxAt + NUMBER_BYTES, annexAt),
          }
        : undefined,
    annex: flags & HAS_ANNEX ? body.subarray(annexAt + LENGTH_BYTES, contentAt) : undefined,
    content: body.length > contentAt ? body.subarray(contentAt) : undefined,
  };
}
