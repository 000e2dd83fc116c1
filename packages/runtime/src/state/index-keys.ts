// The keys of an `@indexed` field's values. Each kind has a range of its own, and numbers share
// theirs with big integers. These functions are part of the stored format.

import { types } from 'node:util';
import { type ByteKey, numberKey, textKey, ValidationError } from '#core';

/** A longer key is cut. So it may be shared by values that differ further on. */
export const INDEX_KEY_BYTES_MAX = 1_025;

/** Of any length. `undefined` for a value that is in no index, such as `null` or `NaN`. */
export function wholeKeyOf(value: unknown): ByteKey | undefined {
  if (typeof value === 'string') return `s${textKey(value.toWellFormed())}`;
  if (typeof value === 'boolean') return value ? 'b1' : 'b0';
  if (typeof value === 'number') return Number.isNaN(value) ? undefined : `n${numberKey(value)}=`;
  if (typeof value === 'bigint')
    return Number.isFinite(Number(value)) ? `n${bigKey(value)}` : undefined;
  if (!types.isDate(value) || Number.isNaN(value.getTime())) return undefined;
  return `d${numberKey(value.getTime())}`;
}

export function indexKeyOf(value: unknown): ByteKey | undefined {
  return wholeKeyOf(value)?.slice(0, INDEX_KEY_BYTES_MAX);
}

/** For a value that is encoded. One that no query could ever find is a mistake. */
export function checkIndexable(value: unknown, name: string): void {
  if (wholeKeyOf(value) !== undefined || types.isDate(value)) return;
  throw new ValidationError(
    `${name} is @indexed, so it must be a string, a number, a big integer below 10^308, a ` +
      'boolean, a date, null or undefined.',
  );
}

/** The nearest number, and then how far it is from that. */
function bigKey(value: bigint): ByteKey {
  const nearest = Number(value);
  const rest = value - BigInt(nearest);
  return numberKey(nearest) + (rest === 0n ? '=' : (rest < 0n ? '<' : '>') + bigKey(rest));
}
