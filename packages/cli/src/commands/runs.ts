// `windrow runs`: lists runs, and acts on them by id or by filter.

import type { Command } from 'commander';
import { ConfigurationError, maskSecrets } from '#core';
import { STATUSES } from '#jobs/names';
import type { Client, RunFilter, RunInfo, RunStatus } from '#windrow';
import { Matches, RUN_ACTIONS } from '#windrow/run-actions';
import { actOnEach } from '../bulk.js';
import {
  type ClientFlags,
  defineClientCommand,
  jsonFlag,
  type PageFlags,
  pageFlags,
} from '../connection.js';
import { Exit, Failure } from '../failure.js';
import { defaultList, flag } from '../flags.js';
import { brief, type Columns, printNote, printPage, printTable } from '../output.js';
import * as parse from '../parse.js';
import { type TagFlags, tagFlag, tagsOf } from '../tag-flag.js';
import { addOneRunCommands } from './one-run.js';
import { addShow, describeWait } from './show.js';

interface FilterFlags extends TagFlags {
  job?: string;
  status?: RunStatus[];
  parent?: string;
  from?: Date;
  to?: Date;
}

interface ActionFlags extends FilterFlags, ClientFlags {
  yes?: boolean;
  force?: boolean;
  max: number;
}

type ActionName = keyof typeof RUN_ACTIONS;

const PREVIEW_SIZE = 10;

const COLUMNS: Columns<RunInfo> = {
  ID: (run) => run.id,
  JOB: (run) => run.job,
  STATUS: (run) => run.status,
  ATTEMPT: (run) => run.attempt,
  CREATED: (run) => run.createdAt,
  DETAIL: ({ error, waitingFor: [step], progress }) =>
    brief(step ? describeWait(step) : (maskSecrets(error) ?? progress)),
};

const ACTIONS: readonly [name: ActionName, description: string][] = [
  ['cancel', 'cancel runs and their descendants'],
  ['delete', 'erase finished runs, with their descendants, histories and logs'],
  ['rerun', 'start new runs with the same inputs'],
  ['resume', 'give failed runs fresh attempts, keeping their histories'],
  ['start-now', 'end a delay, a debounce or the wait for a retry'],
];

export function addRuns(program: Command): void {
  const parent = program.command('runs').description('list runs, look into them, and act on them');
  const list = defaultList(parent, 'list runs, newest first');
  const flags = [...filterFlags('any'), ...pageFlags()];
  defineClientCommand<FilterFlags & PageFlags>(list, flags, (given) => {
    const { limit, cursor, json } = given;
    const filter = filterOf(given);
    return async ({ jobs }) => {
      const page = await jobs.page({ ...filter, limit, cursor });
      printPage({ items: page.runs, cursor: page.cursor }, 'runs', COLUMNS, json);
    };
  });
  addShow(parent);
  addOneRunCommands(parent);
  for (const [name, description] of ACTIONS) addAction(parent, name, description);
}

function addAction(parent: Command, name: ActionName, description: string): void {
  const action = RUN_ACTIONS[name];
  const command = parent
    .command(name)
    .description(description)
    .argument('[id...]', 'their ids; or give a filter, which only shows its matches until --yes');
  const flags = [
    ...filterFlags(action.statuses.join(',')),
    flag('--yes', 'act on the runs that the filter matches'),
    flag('--max <count>', 'do nothing if more than this match', parse.wholeNumber(1), '1000'),
    ...(name === 'cancel' ? [flag('--force', "don't wait for their handlers")] : []),
    jsonFlag(),
  ];
  defineClientCommand<ActionFlags>(command, flags, (given, ids) => {
    const filter = filterOf(given);
    const hasFilter = Object.values(filter).some((value) => value !== undefined);
    if (hasFilter === ids.length > 0) {
      throw new ConfigurationError(
        `Give "runs ${name}" either ids or a filter (--job, --status, --tag, --parent, --from, --to).`,
      );
    }
    filter.status ??= action.statuses;
    return async (client) => {
      const matches = hasFilter ? await choose(client, filter, name, given) : undefined;
      await actOnEach(
        matches ? [...matches.keys()] : ids,
        given.json,
        (id) =>
          action.act(client.jobs.get(id), {
            force: given.force,
            match: matches?.get(id),
            findMatchedAncestor: () => matches?.findAncestor(client.jobs, id),
          }),
        matches,
      );
    };
  });
}

/** Gives the matches by id, if they are to be acted on. */
async function choose(
  { jobs }: Client,
  filter: RunFilter,
  name: ActionName,
  { max, yes, json }: ActionFlags,
): Promise<Matches> {
  const matches = new Matches();
  const preview: RunInfo[] = [];
  for await (const run of jobs.list(filter)) {
    matches.add(run);
    if (matches.size <= PREVIEW_SIZE) preview.push(run);
    if (matches.size > max) {
      const advice = 'Nothing was done. Narrow the filter, or raise --max.';
      throw new Failure(`More than ${max} runs match. ${advice}`, Exit.usage);
    }
  }
  if (matches.size === 0) printNote('No runs match.');
  if (matches.size === 0 || yes) return matches;
  if (!json) printTable(preview, COLUMNS);
  const runs = matches.size === 1 ? '1 run' : `${matches.size} runs`;
  throw new Failure(`Nothing was done. Add --yes to ${name} ${runs}.`, Exit.usage);
}

function filterFlags(statuses: string): ReturnType<typeof flag>[] {
  const choices = STATUSES.join(', ');
  return [
    flag('--job <name>', 'runs of this job', parse.someText),
    flag('--status <list>', `of ${choices}, with commas (default: ${statuses})`, parse.statuses),
    tagFlag('runs with this tag'),
    flag('--parent <id>', 'children of this run', parse.someText),
    flag('--from <time>', 'created at or after: an ISO time, or an age such as 2h', parse.pastTime),
    flag('--to <time>', 'created at or before', parse.pastTime),
  ].map((option) => option.helpGroup('Filter:'));
}

function filterOf({ job, status, tag, parent, from, to }: FilterFlags): RunFilter {
  if (from && to && from > to) throw new ConfigurationError('--from must not be after --to.');
  return { job, status, tags: tagsOf({ tag }), parentId: parent, from, to };
}
