// Reads what people type into the command or the dashboard, so that both read it alike.

import { ConfigurationError, invalidOption, toMilliseconds } from '#core';
import { STATUSES } from '#jobs/names';
import type { RunStatus, Tags } from '#jobs/public';
import type { Where } from '#runtime';
import { oneOf, type Parser } from './parse.js';

export const statuses: Parser<RunStatus[]> = (text, name) =>
  text.split(',').map((part) => oneOf(STATUSES)(part, name));

/** Each is `name=value`. A value may hold any character. */
export function tags(texts: readonly string[], name: string): Tags {
  const found = new Map<string, string>();
  for (const text of texts) {
    const [, tag, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
    if (tag === undefined) throw invalidOption(name, 'a name and a value, such as tenant=a', text);
    if (found.has(tag))
      throw new ConfigurationError(`${name} has "${tag}" twice. Keep one of them.`);
    found.set(tag, value);
  }
  return Object.fromEntries(found);
}

const ISO_TIME = /^(\d{4}-\d\d-\d\d)(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?$/;

/** A time of day needs its zone, and an age its unit: neither is guessed. */
export const pastTime: Parser<Date> = (text, name) => {
  if (/^\d+(\.\d+)? ?[a-z]+$/i.test(text)) {
    return new Date(Math.max(0, Date.now() - toMilliseconds(text, name)));
  }
  const day = ISO_TIME.exec(text)?.[1];
  const time = new Date(text);
  // `Date` would take 30 February for a day in March.
  if (day && time.getTime() >= 0 && new Date(day).toISOString().startsWith(day)) return time;
  throw invalidOption(name, 'a time such as 2027-01-31, 2027-01-31T09:00Z, or 2h (ago)', text);
};

/** `quote` gives the way to type a string, for the complaint about a bare word. */
export function exactJson(
  text: string,
  name: string,
  quote: (word: string) => string = JSON.stringify,
): unknown {
  const largest = /\d{16}/.test(text) ? Number.MAX_SAFE_INTEGER : Number.MAX_VALUE;
  const checkNumber = (_key: string, value: unknown): unknown => {
    if (typeof value !== 'number' || Math.abs(value) <= largest) return value;
    throw new ConfigurationError(`${name} has a number too large to keep exactly. Pass a string.`);
  };
  try {
    return JSON.parse(text, checkNumber);
  } catch (error) {
    if (error instanceof ConfigurationError) throw error;
    const hint = /^[\w .@-]{1,40}$/.test(text) ? ` For a string, write ${quote(text)}.` : '';
    throw new ConfigurationError(`${name} is not JSON (${(error as Error).message}).${hint}`);
  }
}

const COMPARISONS: Record<string, string> = { '<': 'lt', '<=': 'lte', '>': 'gt', '>=': 'gte' };

/** One comparison, such as `cents<0`, or two of one field, such as `cents>=5 and cents<9`. */
export const where: Parser<Where<Record<string, unknown>>> = (text, name) => {
  const comparison =
    /\s*([^\s<>=!]+)\s*(<=|>=|<|>|==?)\s*("(?:[^"\\]|\\.)*"|[^"<>=]+?)\s*(?:\sand\s|$)/gy;
  const parts = [...text.matchAll(comparison)];
  const [[, field, operator = '', value = ''] = []] = parts;
  const isEquality = parts.length === 1 && operator.startsWith('=');
  const areBounds = parts.every(([, each, it = '']) => each === field && it in COMPARISONS);
  if (!field || parts.map(([all]) => all).join('') !== text || !(isEquality || areBounds)) {
    throw invalidOption(
      name,
      'a test of one field, such as cents<0, status=open or n>=5 and n<9',
      text,
    );
  }
  const bounds = parts.map(([, , it = '', bound = '']) => [
    COMPARISONS[it],
    indexable(bound, name),
  ]);
  return { [field]: isEquality ? indexable(value, name) : Object.fromEntries(bounds) };
};

/** What looks like a number, a boolean or a time is one, unless it is in double quotes. */
function indexable(text: string, name: string): unknown {
  if (/^-?(0|[1-9]\d*)n?$/.test(text)) return BigInt(text.replace('n', ''));
  if (/^("|true$|false$|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$)/.test(text))
    return exactJson(text, name);
  return /^\d{4}-\d\d-\d\d(T|$)/.test(text) ? pastTime(text, name) : text;
}

/** An event's payload that was left out. `undefined` would look like a timeout to `waitFor`. */
export const NO_PAYLOAD = null;
