// Reads what people type: all that a variable may hold, and what only the command takes.

import { statSync } from 'node:fs';
import { ConfigurationError, invalidOption } from '#core';
import { exactJson, fileContents, type Parser } from '#windrow/variables';

export {
  duration,
  pastTime,
  port,
  someText,
  statuses,
  tags,
  where,
  wholeNumber,
} from '#windrow/variables';

/** JSON itself, `@FILE`, or `-` for standard input. */
export const json: Parser<unknown> = (given, name) => {
  const isInline = given !== '-' && !given.startsWith('@');
  if (isInline) return exactJson(given, name, (word) => `'"${word}"'`);
  return exactJson(readText(given === '-' ? 0 : given.slice(1), name), name);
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
