// `windrow grains`: lists a type's stored grains, shows one, and deletes them.

import type { Command } from 'commander';
import { ConfigurationError, declarations, NotFoundError } from '#core';
import type { Client, CollectionInfo, GrainListOptions, ListedGrain } from '#windrow';
import { actOnEach } from '../bulk.js';
import {
  type ClientFlags,
  defineClientCommand,
  jsonFlag,
  optionsOf,
  type PageFlags,
  pageFlags,
} from '../connection.js';
import { flag } from '../flags.js';
import {
  brief,
  type Columns,
  harmless,
  printJson,
  printNote,
  printPage,
  printRows,
  printStream,
} from '../output.js';
import * as parse from '../parse.js';

type Listed = ListedGrain<unknown> & { version?: number };

interface ListFlags extends PageFlags, GrainListOptions {
  all?: boolean;
}

interface ShowFlags extends PageFlags {
  prefix?: string;
  reverse?: boolean;
}

const COLUMNS: Columns<Listed> = { KEY: ({ key }) => key, STATE: ({ state }) => brief(state) };
/** With no class to upgrade them, states are as they were stored. */
const STORED_COLUMNS: Columns<Listed> = {
  KEY: ({ key }) => key,
  VERSION: ({ version }) => version,
  ...COLUMNS,
};
const ENTRY_COLUMNS: Columns<[unknown, unknown]> = {
  KEY: ([key]) => key,
  VALUE: ([, value]) => brief(value),
};

export function addGrains(program: Command): void {
  const parent = program
    .command('grains')
    .description("list a type's stored grains, show one, or delete");
  const orderFlags = (): ReturnType<typeof pageFlags> => [
    flag('--prefix <key>', 'only keys that start with this', parse.someText),
    flag('--reverse', 'from the last to the first'),
    ...pageFlags(),
  ];

  const list = parent
    .command('list', { isDefault: true })
    .description('list them, in the order of their keys or of the --where field')
    .argument('<type>', "the grains' type");
  parent.addHelpText(
    'after',
    () => `\nWith a type and no command, it lists.\n\n${list.helpInformation()}`,
  );
  const listFlags = [
    flag('--where <test>', "one @indexed field, as in 'cents<0' or 'status=open'", parse.where),
    flag('--all', 'every page; with --json, one line for each grain'),
    ...orderFlags(),
  ];
  defineClientCommand<ListFlags>(list, listFlags, (given, [type = '']) => {
    if (given.all && given.cursor)
      throw new ConfigurationError('Give --all or --cursor, not both.');
    return (client) => listGrains(client, type, given);
  });

  const show = parent
    .command('show')
    .description('show what is stored for a grain, or a page of one of its collections')
    .argument('<type>', "the grain's type")
    .argument('<key>', 'its key')
    .argument('[field]', 'a StoredMap or StoredLog');
  defineClientCommand<ShowFlags>(
    show,
    orderFlags(),
    (given, [type = '', key = '', field]) =>
      async (client) => {
        if (field === undefined) return showGrain(client, type, key, given);
        const { prefix, reverse, limit, cursor, json } = given;
        const options = { reverse, limit, cursor, ...(prefix === undefined ? {} : { prefix }) };
        printPage(
          await client.admin.entries(type, key, field, options),
          'entries',
          ENTRY_COLUMNS,
          json,
        );
      },
  );

  const erase = parent
    .command('delete')
    .description('erase grains, with their collections, reminders and dead letters')
    .argument('<type>', "the grains' type")
    .argument('<key...>', 'their keys');
  defineClientCommand(
    erase,
    [jsonFlag()],
    ({ json }, [type = '', ...keys]) =>
      ({ admin, grains }) =>
        actOnEach(keys, json, async (key) => {
          // A mistyped key must not pass for an erasure.
          const { state, reminders } = await admin.inspect(type, key);
          await grains.delete(type, key);
          return {
            outcome: 'deleted',
            reason: state || reminders.length > 0 ? undefined : 'it had no state',
          };
        }),
  );
}

async function listGrains({ grains }: Client, name: string, given: ListFlags): Promise<void> {
  const { prefix, where, reverse, limit, cursor, json } = given;
  const hosted = (await optionsOf(given)).grains?.find(
    (it) => declarations.grains.get(it)?.name === name,
  );
  const [type, options] = [(hosted ?? name) as string, { prefix, where, reverse }];
  if (given.all) {
    const all = grains.list(type, options);
    return printStream(json ? all : linesOf(all), json);
  }
  const page = await grains.page(type, { ...options, limit, cursor });
  printPage(page, 'grains', hosted ? COLUMNS : STORED_COLUMNS, json);
  if (where && page.items.length === 0 && !json) {
    printNote(
      'A value that looks like a number, a boolean or a time is text only in double quotes.',
    );
  }
}

async function* linesOf(grains: AsyncIterable<Listed>): AsyncGenerator<string> {
  for await (const { key, state } of grains) yield `${harmless(key)}  ${harmless(brief(state))}`;
}

async function showGrain(
  { admin }: Client,
  type: string,
  key: string,
  { json }: ClientFlags,
): Promise<void> {
  const info = await admin.inspect(type, key);
  if (info.state === undefined && info.reminders.length === 0 && info.status === 'inactive') {
    throw new NotFoundError(
      `Nothing is stored for the ${type} with the key ${JSON.stringify(key)}.`,
    );
  }
  if (json) return printJson(info);
  const describe = (it: CollectionInfo): string =>
    it.kind === 'map'
      ? 'a StoredMap'
      : `a StoredLog of ${it.length - it.first}, from position ${it.first}`;
  printRows([
    ['Grain', type],
    ['Key', key],
    ['Status', info.siloId ? `${info.status} on ${info.siloId}` : info.status],
    ['Version', info.version],
    ...Object.entries(info.state ?? {}).map(([name, value]) => [`.${name}`, value]),
    ...info.collections.map((it) => [`.${it.name}`, describe(it)]),
    ['Reminders', info.reminders.length],
  ]);
}
