// `windrow schema`.

import type { Command } from 'commander';
import { postgresSchema } from '#windrow/start';
import { printLine } from '../output.js';

export function addSchema(program: Command): void {
  program
    .command('schema')
    .description("print the SQL of the PostgreSQL store's schema")
    .action(async () => {
      for (const line of (await postgresSchema()).split('\n')) printLine(line);
    });
}
