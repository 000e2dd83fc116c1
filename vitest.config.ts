// Tests run on the source. Those that start real processes go last, and with two cores to each
// file, since a silo that is starved of CPU loses its lease.

import { availableParallelism } from 'node:os';
import { configDefaults, defineConfig } from 'vitest/config';

// Node is given these too, so with 'import' a CommonJS package would require ES modules.
const conditions = ['windrow-source', 'node', 'default'];
const cores = availableParallelism();
const onVirtualTime = 'cluster-tests/{checkers,simulation,generated-*}/**/*.test.ts';

export default defineConfig({
  oxc: { include: /\.([cm]?ts|tsx)$/ },
  resolve: { conditions },
  ssr: { resolve: { conditions } },
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    projects: [
      {
        extends: true,
        test: {
          name: 'unit',
          include: ['{packages,benchmarks,scripts}/**/*.test.ts', onVirtualTime],
          maxWorkers: Math.min(cores, 8),
          sequence: { groupOrder: 0 },
        },
      },
      {
        extends: true,
        test: {
          name: 'cluster',
          include: ['{cluster-tests,samples}/**/*.test.ts'],
          exclude: [...configDefaults.exclude, onVirtualTime],
          maxWorkers: Math.max(1, Math.min(Math.floor(cores / 2), 4)),
          sequence: { groupOrder: 1 },
        },
      },
    ],
  },
});
