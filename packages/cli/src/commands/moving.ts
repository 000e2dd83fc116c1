// `windrow export`, `import` and `copy`: a whole stopped cluster, between stores and files.

import { fstatSync, statSync } from 'node:fs';
import type { Command } from 'commander';
import { pino } from 'pino';
import { ConfigurationError } from '#core';
import type { CopyOptions, TransferOptions, TransferProgress } from '#windrow';
import { store } from '#windrow/variables';
import { appFlag, type ClientFlags, jsonFlag, optionsOf, storeFlags } from '../connection.js';
import { Failure } from '../failure.js';
import { define, flag, setting } from '../flags.js';
import { printJson, printLine, printNote } from '../output.js';
import * as parse from '../parse.js';
import { exitCodeOf, stopSignal } from '../signals.js';

const PROGRESS_PERIOD_MS = 2_000;

interface MovingFlags extends ClientFlags, Partial<Pick<CopyOptions, 'to' | 'toCluster'>> {
  rename?: string[];
}

type Library = typeof import('#windrow');
type Move = (library: Library, options: TransferOptions) => Promise<TransferProgress>;

export function addMoving(program: Command): void {
  const exporting = program
    .command('export')
    .description('write a stopped cluster to a file')
    .argument('[file]', 'the file, or - for standard output', '-');
  defineMove(exporting, 'Exported', [], (_flags, path) => {
    const file = fileOf(path, process.stdout);
    return (library, options) => library.exportCluster({ ...options, file });
  });

  const importing = program
    .command('import')
    .description('fill an empty cluster from an export')
    .argument('[file]', 'the file, or - for standard input', '-');
  defineMove(importing, 'Imported', [volatileFlag()], (_flags, path) => {
    const file = fileOf(path, process.stdin);
    return (library, options) => library.importCluster({ ...options, file });
  });

  const copying = program.command('copy').description('fill an empty cluster from a stopped one');
  const targetFlags = [
    flag('--to <url>', "the target's store", store),
    flag('--to-cluster <name>', "the target's name (default: the source's)", parse.someText),
    volatileFlag(),
  ];
  defineMove(copying, 'Copied', targetFlags, ({ to, toCluster }) => {
    if (to === undefined) throw new ConfigurationError("copy needs --to, the target's store.");
    return (library, options) => library.copyCluster({ ...options, to, toCluster });
  });
}

function volatileFlag(): ReturnType<typeof flag> {
  return setting('--allow-volatile-store', 'accept a target that can lose writes');
}

function defineMove(
  command: Command,
  done: string,
  ownFlags: ReturnType<typeof flag>[],
  prepare: (flags: MovingFlags, path: string) => Move,
): void {
  const renameFlag = flag('--rename <old=new>', 'rename a grain type; may be repeated').argParser(
    (pair, earlier: string[] = []) => [...earlier, pair],
  );
  const flags = [...ownFlags, renameFlag, jsonFlag(), ...storeFlags(), appFlag()];
  define<MovingFlags>(command, flags, async (given, [path = '-']) => {
    const rename = toRenames(given.rename ?? []);
    const move = prepare(given, path);
    const { store, cluster, minReplicas, allowVolatileStore } = await optionsOf(given);
    const stopping = new AbortController();
    void stopSignal().then((signal) => {
      stopping.abort(new Failure(`Stopped by ${signal}, before the end.`, exitCodeOf(signal)));
    });
    const totals = await move(await import('#windrow'), {
      ...{ store, cluster, minReplicas, allowVolatileStore, rename },
      logger: pino({ level: 'silent' }),
      signal: stopping.signal,
      onProgress: progressPrinter(),
    });
    const isOutputTaken = command.name() === 'export' && isStandardOutput(path);
    if (isOutputTaken) printNote(given.json ? JSON.stringify(totals) : summaryOf(done, totals));
    else if (given.json) printJson(totals);
    else printLine(summaryOf(done, totals));
  });
}

function fileOf<Stream extends { isTTY?: boolean }>(path: string, stream: Stream): string | Stream {
  if (path !== '-') return parse.someText(path, 'The file');
  if (!stream.isTTY) return stream;
  throw new ConfigurationError('An export is not for a terminal. Name a file, or use a pipe.');
}

/** Also by another name, such as /dev/stdout. */
function isStandardOutput(path: string): boolean {
  if (path === '-') return true;
  const [named, own] = [statSync(path, { bigint: true }), fstatSync(1, { bigint: true })];
  return named.dev === own.dev && named.ino === own.ino;
}

function toRenames(pairs: string[]): Record<string, string> {
  const renames: Record<string, string> = Object.create(null);
  for (const pair of pairs) {
    const [from = '', to, ...more] = pair.split('=').map((name) => name.trim());
    if (to === undefined || more.length > 0) {
      throw new ConfigurationError(
        `--rename takes Old=New, but got ${JSON.stringify(pair)}. Repeat the flag for each type.`,
      );
    }
    if (from in renames) throw new ConfigurationError(`--rename names "${from}" twice.`);
    renames[from] = to;
  }
  return renames;
}

function progressPrinter(): (progress: TransferProgress) => void {
  let printedAt = performance.now();
  return (progress) => {
    if (performance.now() - printedAt < PROGRESS_PERIOD_MS) return;
    printedAt = performance.now();
    printNote(summaryOf('So far:', progress));
  };
}

function summaryOf(start: string, { records, grains, rows, bytes }: TransferProgress): string {
  const count = (amount: number, noun: string): string =>
    `${amount.toLocaleString('en-US')} ${noun}${amount === 1 ? '' : 's'}`;
  const counts = `${count(grains, 'grain')}, ${count(records - grains, 'other record')}`;
  return `${start} ${counts} and ${count(rows, 'row')} (${(bytes / 1e6).toFixed(1)} MB).`;
}
