// Writes values for web callers, as JSON. What JSON lacks is tagged for our own client, and left in
// its bare form for HTTP.

import { types } from 'node:util';
import type { Kind } from '#web/protocol';
import { publicFormOf } from './failures.js';

type Tagger = (kind: Kind, form: unknown) => unknown;

const tagged: Tagger = (kind, form) => ({ $: kind, v: form });
const bare: Tagger = (kind, form) =>
  kind === 'object' ? Object.fromEntries(form as [string, unknown][]) : (form ?? null);

/** `value` has come through the codec, so it has no cycle. */
export function toTaggedJson(value: unknown): string {
  return JSON.stringify(isPlain(value) ? value : formOf(value, tagged));
}

export function toBareJson(value: unknown): string {
  return JSON.stringify(isPlain(value) ? value : formOf(value, bare));
}

function isPlain(value: unknown): boolean {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return true;
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== 'object') return false;
  if (Array.isArray(value)) {
    for (const item of value) if (!isPlain(item)) return false;
    return true;
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const name in value) {
    const field = (value as Record<string, unknown>)[name];
    if (name === '$' || (field !== undefined && !isPlain(field))) return false;
  }
  return true;
}

function formOf(value: unknown, tag: Tagger): unknown {
  const inner = (each: unknown): unknown => formOf(each, tag);
  if (value === undefined) return tag('undefined', undefined);
  if (typeof value === 'bigint') return tag('bigint', String(value));
  if (typeof value === 'number' && !isPlain(value))
    return tag('number', value === 0 ? '-0' : String(value));
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return Array.from(value, inner);
  if (types.isDate(value)) return tag('date', value.toJSON());
  if (types.isMap(value)) return tag('map', Array.from(value, inner));
  if (types.isSet(value)) return tag('set', Array.from(value, inner));
  if (types.isRegExp(value)) return tag('regExp', [value.source, value.flags]);
  if (types.isUint8Array(value) || types.isArrayBuffer(value)) {
    return tag('bytes', Buffer.from(value as Uint8Array).toString('base64'));
  }
  if (types.isTypedArray(value)) return Array.from(value as Iterable<unknown>, inner);
  if (value instanceof Error || types.isNativeError(value))
    return tag('error', inner(publicFormOf(value)));
  const { toJSON } = value as { toJSON?: unknown };
  if (typeof toJSON === 'function') return inner(toJSON.call(value));
  const fields = Object.entries(value).flatMap(([name, field]) =>
    field === undefined ? [] : [[name, inner(field)]],
  );
  return Object.hasOwn(value, '$') ? tag('object', fields) : Object.fromEntries(fields);
}
