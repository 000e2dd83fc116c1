// Reads what people type. Each parser is told the flag or variable, and names it in its complaint.

import { readFileSync, statSync } from 'node:fs';
import { ConfigurationError, invalidOption, toMilliseconds } from '#core';
import { STATUSES } from '#jobs/names';
import type { RedisTarget, RunStatus } from '#windrow';

export type Parser<Value> = (text: string, name: string) => Value;

/** An empty value is most often a shell variable that was not set. */
export const someText: Parser<string> = (text, name) => {
  if (text.trim() === '') throw new ConfigurationError(`${name} must not be empty.`);
  return text;
};

export function wholeNumber(least: number, most = 1_000_000_000): Parser<number> {
  return (text, name) => {
    const value = /^-?\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
    if (value >= least && value <= most) return value;
    throw invalidOption(name, `a whole number from ${least} to ${most}`, text);
  };
}

export const port: Parser<number> = wholeNumber(0, 65_535);

export function duration(leastMs: number): Parser<number> {
  return (text, name) => toMilliseconds(text, name, leastMs);
}

export function oneOf<Choice extends string>(choices: readonly Choice[]): Parser<Choice> {
  return (text, name) => {
    const choice = choices.find((each) => each === text.trim().toLowerCase());
    if (choice === undefined) throw invalidOption(name, `one of ${choices.join(', ')}`, text);
    return choice;
  };
}

export const yesOrNo: Parser<boolean> = (text, name) =>
  ['true', '1'].includes(oneOf(['true', 'false', '1', '0'])(text, name));

export const statuses: Parser<RunStatus[]> = (text, name) =>
  text.split(',').map((part) => oneOf(STATUSES)(part, name));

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

export function fileContents(path: string | 0, name: string): Buffer {
  try {
    const contents = readFileSync(path);
    // Just after a stat of a pipe, Node stops following symbolic links, and can't find modules.
    statSync('.');
    return contents;
  } catch (error) {
    throw new ConfigurationError(`${name} cannot be read (${(error as Error).message}).`);
  }
}

/** The complaint leaves the text out, since it may hold a password. */
export const store: Parser<RedisTarget> = (given, name) => {
  const text = given.trim();
  if (/^(file:.|rediss?:\/\/)/i.test(text)) return text;
  try {
    if (text.startsWith('{')) return JSON.parse(text);
  } catch {}
  throw new ConfigurationError(
    `${name} must be redis://HOST:PORT, rediss://HOST:PORT, file:DIR, or JSON such as ` +
      '{"sentinels":["HOST:PORT"],"name":"main"} or {"nodes":["HOST:PORT"]}.',
  );
};

/** JSON itself, `@FILE`, or `-` for standard input. */
export const json: Parser<unknown> = (given, name) => {
  const isInline = given !== '-' && !given.startsWith('@');
  const text = isInline ? given : readText(given === '-' ? 0 : given.slice(1), name);
  const mayLoseDigits = /\d{16}/.test(text);
  const checkNumber = (_key: string, value: unknown): unknown => {
    if (typeof value !== 'number') return value;
    const largest = mayLoseDigits ? Number.MAX_SAFE_INTEGER : Number.MAX_VALUE;
    if (Math.abs(value) <= largest) return value;
    throw new ConfigurationError(`${name} has a number too large to keep exactly. Pass a string.`);
  };
  try {
    return JSON.parse(text, checkNumber);
  } catch (error) {
    if (error instanceof ConfigurationError) throw error;
    const isWord = isInline && /^[\w .@-]{1,40}$/.test(text);
    const hint = isWord ? ` For a string, write '"${text}"'.` : '';
    throw new ConfigurationError(`${name} is not JSON (${(error as Error).message}).${hint}`);
  }
};

function readText(path: string | 0, name: string): string {
  const bytes = fileContents(path, name);
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new ConfigurationError(`${name} is not UTF-8 text. Save it as UTF-8.`);
  }
}

export const folder: Parser<string> = (text, name) => {
  if (statSync(text, { throwIfNoEntry: false })?.isDirectory()) return text;
  throw invalidOption(name, 'a folder', text);
};
