// The SQL files, as one script. The build replaces this module with one that holds its text.

import { readFileSync } from 'node:fs';

export const sql: string = ['tables', 'writing', 'witness', 'membership', 'apply', 'reads']
  .map((name) => readFileSync(new URL(`./sql/${name}.sql`, import.meta.url), 'utf8'))
  .join('\n');
