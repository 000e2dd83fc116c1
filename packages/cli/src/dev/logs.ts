// The log of `windrow dev`: each line readable, and marked with where it came from.

import { styleText } from 'node:util';
import { prettyFactory } from 'pino-pretty';
import { harmless } from '../output.js';

type Style = 'bold' | 'dim' | 'red' | 'yellow';

const SOURCE_WIDTH = 8;

// Colours are added afterwards, so that the only escape sequences are ours.
const prettify = prettyFactory({
  colorize: false,
  singleLine: true,
  translateTime: 'SYS:HH:MM:ss.l',
  ignore: 'pid,hostname',
});

export function announce(text: string): void {
  write('windrow', text, 'bold');
}

/** A line of pino's, or anything else that the app printed. */
export function printLogLine(source: string, line: string): void {
  const level = Number(/^\{"level":(\d+)/.exec(line)?.[1] ?? 0);
  const style = level >= 50 ? 'red' : level >= 40 ? 'yellow' : undefined;
  // Only the default logger's name goes: the app may log a `name` of its own.
  const text = level > 0 ? prettify(line.replace(',"name":"windrow",', ',')).trimEnd() : line;
  for (const part of text.split('\n')) write(source, part, style);
}

function write(source: string, text: string, style: Style | undefined): void {
  const label = paint('dim', `${source.padEnd(SOURCE_WIDTH)}|`);
  process.stdout.write(`${label} ${paint(style, harmless(text))}\n`);
}

function paint(style: Style | undefined, text: string): string {
  return style && process.stdout.isTTY && process.stdout.hasColors()
    ? styleText(style, text)
    : text;
}
