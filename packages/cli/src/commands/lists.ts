// `windrow silos` and `windrow reminders`.

import type { Command } from 'commander';
import { maskText } from '#core';
import type { ReminderInfo, SiloInfo } from '#windrow';
import { defineClientCommand, jsonFlag, type PageFlags, pageFlags } from '../connection.js';
import { brief, type Columns, printPage } from '../output.js';

const SILO_COLUMNS: Columns<SiloInfo> = {
  ID: (silo) => silo.id,
  STATUS: (silo) => silo.status,
  ADDRESS: (silo) => silo.address,
  STARTED: (silo) => silo.startedAt,
  ACTIVATIONS: (silo) => silo.activations,
  HOSTS: (silo) => brief([...silo.grains, ...silo.jobs].join(', ')),
};

const REMINDER_COLUMNS: Columns<ReminderInfo> = {
  NEXT: (reminder) => reminder.nextAt,
  GRAIN: (reminder) => reminder.grain,
  KEY: (reminder) => reminder.key,
  NAME: (reminder) => reminder.name,
  SCHEDULE: (reminder) => brief(reminder.schedule),
  FAILING: ({ failure }) =>
    failure &&
    brief(maskText(`attempt ${failure.attempts}: ${failure.error.name}: ${failure.error.message}`)),
};

export function addSilos(program: Command): void {
  const command = program.command('silos').description("list the cluster's silos");
  defineClientCommand(command, [jsonFlag()], ({ json }) => async ({ admin }) => {
    printPage({ items: await admin.silos() }, 'silos', SILO_COLUMNS, json);
  });
}

export function addReminders(program: Command): void {
  const command = program
    .command('reminders')
    .description('list reminders, soonest first, and why any is failing');
  defineClientCommand<PageFlags>(
    command,
    pageFlags(),
    ({ limit, cursor, json }) =>
      async ({ admin }) => {
        let page = await admin.reminders({ limit, cursor });
        while (page.items.length === 0 && page.cursor !== undefined) {
          page = await admin.reminders({ limit, cursor: page.cursor });
        }
        printPage(page, 'reminders', REMINDER_COLUMNS, json);
      },
  );
}
