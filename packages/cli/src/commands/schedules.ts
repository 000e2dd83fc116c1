// `windrow schedules`: those that jobs declare, and those made at run time.

import type { Command } from 'commander';
import { NotFoundError } from '#core';
import type { JobSchedule, ScheduleInfo } from '#windrow';
import { oneOf } from '#windrow/variables';
import { actOnEach } from '../bulk.js';
import {
  type ClientFlags,
  defineClientCommand,
  jsonFlag,
  type PageFlags,
  pageFlags,
} from '../connection.js';
import { defaultList, flag } from '../flags.js';
import { type Columns, printPage } from '../output.js';
import * as parse from '../parse.js';
import { type TagFlags, tagFlag, tagsOf } from '../tag-flag.js';

type SetFlags = ClientFlags & TagFlags & Pick<JobSchedule, 'timeZone' | 'misfire' | 'overlap'>;

const COLUMNS: Columns<ScheduleInfo> = {
  ID: (schedule) => schedule.id,
  JOB: (schedule) => schedule.job,
  CRON: (schedule) => schedule.cron,
  ZONE: (schedule) => schedule.timeZone,
  NEXT: (schedule) => (schedule.paused ? 'paused' : schedule.nextAt),
  FROM: (schedule) => (schedule.isDeclared ? 'code' : 'set'),
};

const ACTIONS = [
  ['pause', 'start no runs until they are resumed', 'paused'],
  ['resume', 'go on from now', 'resumed'],
  ['delete', 'delete schedules that were set', 'deleted'],
] as const;

export function addSchedules(program: Command): void {
  const parent = program.command('schedules').description("list and manage jobs' schedules");
  const list = defaultList(parent, 'list them, by id');
  defineClientCommand<PageFlags>(list, pageFlags(), ({ json, ...given }) => async ({ jobs }) => {
    const page = await jobs.schedules.page({ limit: given.limit, cursor: given.cursor });
    printPage({ items: page.schedules, cursor: page.cursor }, 'schedules', COLUMNS, json);
  });
  addSet(parent);
  for (const [name, description, outcome] of ACTIONS) {
    const command = parent.command(name).description(description).argument('<id...>', 'their ids');
    defineClientCommand(command, [jsonFlag()], ({ json }, ids) => async ({ jobs }) => {
      await actOnEach(ids, json, async (id) => {
        // A misspelt id must not look deleted.
        if (!(await jobs.schedules.get(id)))
          throw new NotFoundError(`There is no schedule "${id}".`);
        await jobs.schedules[name](id);
        return { outcome };
      });
    });
  }
}

function addSet(parent: Command): void {
  const command = parent
    .command('set')
    .description('make or replace a schedule')
    .argument('<id>', "the schedule's id")
    .argument('<job>', "the job's name")
    .argument('<cron>', 'its times, in quotes')
    .argument('[json]', "each run's input: JSON, @FILE, or - for standard input");
  const flags = [
    flag('--time-zone <name>', 'an IANA name (default: UTC)', parse.someText),
    flag('--misfire <rule>', 'once, skip or all, after an outage', oneOf(['once', 'skip', 'all'])),
    flag('--overlap <rule>', 'allow or skip, while a run is unfinished', oneOf(['allow', 'skip'])),
    tagFlag('a tag for each run'),
    jsonFlag(),
  ];
  defineClientCommand<SetFlags>(command, flags, (given, [id = '', job = '', cron = '', text]) => {
    const { timeZone, misfire, overlap, json } = given;
    const input = text === undefined ? undefined : parse.json(text, `The input of ${job}`);
    const schedule = { cron, timeZone, misfire, overlap, input, tags: tagsOf(given) };
    return ({ jobs }) =>
      actOnEach([id], json, async () => {
        await jobs.schedules.set(id, job, schedule);
        return { outcome: 'set' };
      });
  });
}
