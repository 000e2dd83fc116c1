// DBOS is a library, so its workflows run in the driver, on a PostgreSQL of their own.

import { DBOS } from '@dbos-inc/dbos-sdk';
import {
  check,
  closedLoop,
  type Figures,
  fibonacci,
  type Operation,
  type Parameters,
  timed,
} from '../harness/load.js';
import { startPostgres } from '../harness/postgres.js';
import { serve } from '../harness/worker.js';

async function measure(
  parameters: Parameters,
  operation: Operation,
  warmUp = operation,
): Promise<Figures> {
  const { url } = await startPostgres();
  DBOS.setConfig({
    ...{ name: 'bench', systemDatabaseUrl: `${url}?sslmode=disable`, systemDatabasePoolSize: 10 },
    ...{ enableOTLP: false, tracingEnabled: false, logLevel: 'error' },
  });
  await DBOS.launch();
  const figures = await closedLoop(parameters, operation, timed, warmUp);
  await DBOS.shutdown();
  return figures;
}

function fib(parameters: Parameters): Promise<Figures> {
  const flow: (n: number) => Promise<number> = DBOS.registerWorkflow(
    async (n: number) => (n < 2 ? n : (await flow(n - 1)) + (await flow(n - 2))),
    { name: 'fib' },
  );
  const of = (n: number) => async () => check((await flow(n)) === fibonacci(n), 'the result');
  return measure(parameters, of(parameters.size), of(8));
}

function threeSteps(parameters: Parameters): Promise<Figures> {
  const flow = DBOS.registerWorkflow(
    async (from: number) => {
      let value = from;
      for (let i = 0; i < 3; i++) {
        value = await DBOS.runStep(async () => value + 1, { name: `step${i}` });
      }
      return value;
    },
    { name: 'steps' },
  );
  return measure(parameters, async (i) => check((await flow(i)) === i + 3, 'the result'));
}

serve({ fib, threeSteps });
