// A value is packed as a tree of plain data. What MessagePack cannot hold exactly becomes an array
// `[MARK, tag, ...parts]`; no user's value can contain MARK. Tags are stored, so they never change.

import { C1 } from 'msgpackr';

/** Packs as the one byte that MessagePack leaves unused. */
export const MARK: unknown = C1;

export const Tag = {
  negativeZero: 0,
  hole: 1,
  /** UTF-16 bytes of a string that is not plain text. */
  text: 2,
  /** Whether it is negative, and its magnitude in hexadecimal. */
  bigint: 3,
  /** Milliseconds, or NaN. */
  date: 4,
  /** Source and flags. */
  regExp: 5,
  /** The class's name, and the bytes. */
  bytes: 6,
  /** Keys and values, alternating. */
  map: 7,
  set: 8,
  /** Fields (names and values, alternating) of an object with a name that a map would lose. */
  object: 9,
  /** Fields of an object with no prototype. */
  bareObject: 10,
  /** The `@serializable` name, and fields. */
  instance: 11,
  /** The known class, the `@serializable` name or null, hidden fields, and enumerable fields. */
  error: 12,
  /** Grain type and key. */
  reference: 13,
  /** The `@serializable` name, what its `encode` gave, and for an error, the error's own form. */
  encoded: 14,
} as const;

/** For a tool that rewrites unpacked trees: the parts that hold a type's name, or a user's bytes. */
export function kindOfNode(node: unknown): 'reference' | 'bytes' | 'text' | undefined {
  if (!Array.isArray(node) || node[0] !== MARK) return undefined;
  return (['reference', 'bytes', 'text'] as const).find((kind) => Tag[kind] === node[1]);
}

export interface ValueLimits {
  readonly messageBytes: number;
  readonly nesting: number;
}

export const typedArrayClasses: ReadonlyMap<string, new (buffer: ArrayBuffer) => object> = new Map(
  [
    Int8Array,
    Uint8Array,
    Uint8ClampedArray,
    Int16Array,
    Uint16Array,
    Int32Array,
    Uint32Array,
    Float32Array,
    Float64Array,
    BigInt64Array,
    BigUint64Array,
    DataView,
  ].map((type) => [type.name, type]),
);

const SHORT_STRING_LENGTH = 256;

/** UTF-8 loses a lone surrogate, and msgpackr without its addon drops a leading byte order mark. */
export function isPlainText(text: string): boolean {
  return text.isWellFormed() && (text.length === 0 || text.charCodeAt(0) !== 0xfeff);
}

/** Whether a frame or a record can hold this as it is, with no capture and no check of size. */
export function isPlainPrimitive(value: unknown): boolean {
  if (typeof value === 'number') return value !== 0 || 1 / value > 0;
  if (typeof value === 'string') return value.length <= SHORT_STRING_LENGTH && isPlainText(value);
  return value === undefined || value === null || typeof value === 'boolean';
}

/** Sets a field without running a setter, so that `__proto__` is a name like any other. */
export function defineField(
  target: object,
  name: PropertyKey,
  value: unknown,
  enumerable = true,
): void {
  Object.defineProperty(target, name, { value, enumerable, writable: true, configurable: true });
}
