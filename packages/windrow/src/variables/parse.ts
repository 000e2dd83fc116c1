// Reads the text of a variable or a flag. Each parser names its source in its complaint.

import { readFileSync, statSync } from 'node:fs';
import { ConfigurationError, invalidOption, toMilliseconds } from '#core';
import type { StoreTarget } from '../options.js';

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

/** A bare number is milliseconds in code, and seconds in most other programs' settings. */
export function duration(leastMs: number): Parser<number> {
  return (text, name) => {
    if (!(Number(text) > 0)) return toMilliseconds(text, name, leastMs);
    throw new ConfigurationError(`${name} needs a unit: write ${+text}s or ${+text}ms.`);
  };
}

export function oneOf<Choice extends string>(choices: readonly Choice[]): Parser<Choice> {
  return (text, name) => {
    const choice = choices.find((each) => each === text.trim().toLowerCase());
    if (choice === undefined) throw invalidOption(name, `one of ${choices.join(', ')}`, text);
    return choice;
  };
}

const YES = ['true', '1', 'yes', 'on'];
const NO = ['false', '0', 'no', 'off'];

export const yesOrNo: Parser<boolean> = (text, name) =>
  YES.includes(oneOf([...YES, ...NO])(text, name));

/** PEM text, or any in base64. Node's error would repeat it, and it may be a private key. */
const LIKE_CONTENTS = /-----BEGIN|\n|^[A-Za-z\d+/=]{60,}$/;

export function fileContents(path: string | 0, name: string): Buffer {
  try {
    const contents = readFileSync(path);
    // Just after a stat of a pipe, Node stops following symbolic links, and can't find modules.
    statSync('.');
    return contents;
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw new ConfigurationError(
      LIKE_CONTENTS.test(`${path}`)
        ? `${name} cannot be read (${code}). It must be the path of a file, not what the file holds.`
        : `${name} cannot be read (${message}).`,
    );
  }
}

/** The complaint leaves the text out, since it may hold a password. */
export const store: Parser<StoreTarget> = (given, name) => {
  const text = given.trim();
  if (/^(file:.|(rediss?|postgres(ql)?):\/\/)/i.test(text)) return text.replace(/^file:/i, 'file:');
  try {
    if (text.startsWith('{')) return JSON.parse(text);
  } catch {
    throw new ConfigurationError(
      `${name} is not valid JSON. Its names and strings need straight double quotes, which a ` +
        'shell takes off unless the whole value is in single quotes.',
    );
  }
  throw new ConfigurationError(
    `${name} must be redis://HOST:PORT, rediss://HOST:PORT, postgres://HOST:PORT/DATABASE, file:DIR, ` +
      'or JSON such as {"sentinels":["HOST:PORT"],"name":"main"} or {"nodes":["HOST:PORT"]}.',
  );
};
