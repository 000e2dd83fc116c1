// Flags that may also be set by a WINDROW_* variable. A complaint names whichever was used.

import { type Command, Option } from 'commander';
import { closest, distance } from 'fastest-levenshtein';
import { ConfigurationError, suggest, WindrowError } from '#core';
import { type Parser, yesOrNo } from './parse.js';

const PREFIX = 'WINDROW_';
const variableNames = new Set<string>();

class Flag extends Option {
  parse: Parser<unknown> = yesOrNo;
  // Not commander's `env`, for which a switch is on even when its variable says "false".
  variable: string | undefined;
}

/** `fallback` is shown in the help, and read like typed text. */
export function flag(
  usage: string,
  description: string,
  parse: Parser<unknown> = yesOrNo,
  fallback?: string,
): Flag {
  const option = new Flag(usage, description);
  option.parse = parse;
  return fallback === undefined ? option : option.default(fallback, fallback);
}

/** The variable is named for the flag, unless `suffix` says otherwise. */
export function withVariable(option: Flag, suffix = option.name()): Flag {
  option.variable = PREFIX + suffix.toUpperCase().replaceAll('-', '_');
  option.description += ` [${option.variable}]`;
  variableNames.add(option.variable);
  return option;
}

/** Gives a command its flags, and an action that is handed their parsed values. */
export function define<Flags>(
  command: Command,
  options: readonly Flag[],
  action: (flags: Flags, args: string[]) => Promise<void>,
): void {
  for (const option of options) command.addOption(option);
  command.action(async () => {
    const values: Record<string, unknown> = {};
    const sources = new Map<string, string>();
    for (const option of options) {
      const key = option.attributeName();
      const [given, source] = read(command, option);
      if (given === undefined) continue;
      values[key] = typeof given === 'string' ? option.parse(given, source) : given;
      sources.set(key, source);
    }
    await action(values as Flags, command.args).catch((error: unknown) => {
      throw nameSource(error, sources);
    });
  });
}

/** The subcommand that runs when none is named, and so is handed any misspelt one. */
export function defaultList(parent: Command, description: string): Command {
  const list = parent
    .command('list', { isDefault: true })
    .description(description)
    .allowExcessArguments()
    .hook('preAction', ({ args: [word] }) => {
      if (word === undefined) return;
      const names = parent.commands.map((command) => command.name());
      throw new ConfigurationError(
        `${parent.name()} has no command "${word}".${suggest(word, names)}`,
      );
    });
  parent.addHelpText('after', () => `\nWith no command, it lists.\n\n${list.helpInformation()}`);
  return list;
}

function read(command: Command, option: Flag): [given: unknown, source: string] {
  const key = option.attributeName();
  const { variable } = option;
  const text = variable && process.env[variable]?.trim();
  if (text && command.getOptionValueSource(key) !== 'cli') return [text, variable];
  return [command.getOptionValue(key), `--${option.name()}`];
}

/** Options that the library checks, by the word that its complaint has. */
const CHECKED_BY_LIBRARY: readonly [key: string, word: RegExp][] = [
  ['cluster', /^cluster /],
  ['advertise', /^advertise /],
  ['cursor', /\bcursor\b/],
  ['token', /^The dashboard's "token"/],
  ['id', /^"id" /],
  ['dedupe', /^"dedupe" /],
  ['parent', /^"parentId" /],
  ['idempotencyKey', /^An idempotencyKey /],
  ['tlsCa', /option tls needs/],
  ['store', /^(The store's URL|A Redis store|store\b|Cannot open the file store)/],
];

function nameSource(error: unknown, sources: ReadonlyMap<string, string>): unknown {
  if (!(error instanceof WindrowError)) return error;
  const { message } = error;
  const [key = ''] = CHECKED_BY_LIBRARY.find(([, word]) => word.test(message)) ?? [];
  const source = sources.get(key);
  return source === undefined ? error : new ConfigurationError(`${source}: ${message}`);
}

/** A misspelt variable would be ignored, and the command would act on the wrong cluster. */
export function checkVariableNames(): void {
  for (const name of Object.keys(process.env)) {
    if (!name.startsWith(PREFIX) || variableNames.has(name)) continue;
    const nearest = closest(name, [...variableNames]);
    if (distance(name, nearest) > (name.length - PREFIX.length > 4 ? 2 : 1)) continue;
    throw new ConfigurationError(`${name} is not a setting. Did you mean ${nearest}?`);
  }
}
