// `windrow runs show`: what a run is doing, and what it waits for.

import type { Command } from 'commander';
import { maskErrorsAndHeaders, maskSecrets, maskText, normalizeThrown } from '#core';
import type { HistoryEntry, OpenStep, RunHandle, RunInfo, RunLink, WatchEvent } from '#windrow';
import { type ClientFlags, defineClientCommand, jsonFlag } from '../connection.js';
import { errorText } from '../failure.js';
import { flag } from '../flags.js';
import {
  brief,
  type Columns,
  printJson,
  printLine,
  printNote,
  printRows,
  printTable,
  textOf,
} from '../output.js';
import * as parse from '../parse.js';
import { describeEvent } from './run.js';

interface ShowFlags extends ClientFlags {
  history?: boolean;
  historyFrom?: number;
  logs?: boolean;
}

const HISTORY_PAGE_SIZE = 200;
const CAUSES_MAX = 10;

const HISTORY_COLUMNS: Columns<HistoryEntry> = {
  INDEX: (entry) => entry.index,
  AT: (entry) => entry.at,
  TYPE: (entry) => entry.type,
  STEP: (entry) => ('step' in entry ? entry.step : undefined),
  NAME: (entry) =>
    'name' in entry ? `${'kind' in entry ? entry.kind : ''} ${entry.name}`.trim() : '',
  VALUE: (entry) => {
    const { error, value, result, payload, input } = maskErrorsAndHeaders(entry) as Record<
      string,
      unknown
    > &
      HistoryEntry;
    return brief([error, value, result, payload, input].find((each) => each !== undefined));
  },
};

export function addShow(parent: Command): void {
  const command = parent
    .command('show')
    .description("show a run's input, outcome, and what it waits for")
    .argument('<id>', "the run's id");
  const flags = [
    flag('--history', `add its history, ${HISTORY_PAGE_SIZE} entries at a time`),
    flag('--history-from <index>', 'add its history from this entry', parse.wholeNumber(0)),
    flag('--logs', 'add its logs'),
    jsonFlag(),
  ];
  defineClientCommand<ShowFlags>(
    command,
    flags,
    (given, [id = '']) =>
      ({ jobs }) =>
        show(jobs.get(id), given),
  );
}

async function show(run: RunHandle, flags: ShowFlags): Promise<void> {
  const info = await run.info();
  const from = flags.historyFrom ?? (flags.history ? 0 : undefined);
  const history =
    from === undefined ? undefined : await run.history({ from, limit: HISTORY_PAGE_SIZE });
  const logs = flags.logs ? await logsOf(run) : undefined;
  if (flags.json) {
    printJson({ ...info, history, logs });
    return;
  }
  printRows(fieldsOf(info).filter(([, value]) => value !== undefined));
  if (history !== undefined) {
    printLine('');
    printTable(history, HISTORY_COLUMNS);
    const next = (from ?? 0) + HISTORY_PAGE_SIZE;
    if (history.length === HISTORY_PAGE_SIZE) printNote(`To go on, add: --history-from ${next}`);
  }
  if (logs?.length) for (const line of ['', ...logs.map(describeEvent)]) printLine(line);
}

async function logsOf(run: RunHandle): Promise<WatchEvent[]> {
  const logs: WatchEvent[] = [];
  for await (const event of run.watch({ follow: false })) {
    if (event.type === 'log') logs.push(maskSecrets(event));
  }
  return logs;
}

function fieldsOf(info: RunInfo): [label: string, value: unknown][] {
  const fields: [string, unknown][] = [
    ['Run', info.id],
    ['Job', info.isDurable ? `${info.job} (durable)` : info.job],
    ['Status', info.isCancelRequested ? `${info.status} (cancel requested)` : info.status],
    ['Attempt', info.attempt],
    ['Parent', info.parentId],
    ['Failed children', info.failedChildren || undefined],
    ['Made by', info.origin && `${describeLink(info.origin)} of ${info.origin.runId}`],
    ...info.successors.map((it): [string, string] => [
      'Followed by',
      `${it.runId}, ${describeLink(it)}`,
    ]),
    ['Queue', info.queue],
    ...Object.entries(info.tags).map((tag): [string, string] => ['Tag', tag.join('=')]),
    ['Created', info.createdAt],
    ['Not before', info.notBefore],
    ['Started', info.startedAt],
    ['Finished', info.finishedAt],
    ['Input', info.input],
    ['Progress', info.progress],
    ...info.waitingFor.map((step): [string, string] => ['Waiting for', describeWait(step)]),
    ...info.redo.map((step): [string, string] => ['Resume redoes', describeWait(step)]),
    ...info.stopped.map((step): [string, string] => ['Stopped', describeWait(step)]),
    ['Result', info.result],
  ];
  let error = info.error === undefined ? undefined : normalizeThrown(info.error);
  for (let depth = 0; error !== undefined && depth < CAUSES_MAX; depth++) {
    fields.push([depth === 0 ? 'Error' : 'Caused by', errorText(error)]);
    error = error instanceof Error ? error.cause : undefined;
  }
  return fields;
}

function describeLink({ kind, from }: RunLink): string {
  return from === undefined ? `a ${kind}` : `a ${kind} from index ${from}`;
}

export function describeWait({ kind, name, runId, until, reason }: OpenStep): string {
  const parts = [
    kind,
    name,
    runId && `(${runId})`,
    until && `until ${textOf(until)}`,
    reason && `- ${maskText(reason)}`,
  ];
  return parts.filter(Boolean).join(' ');
}
