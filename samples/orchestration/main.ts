// Runs each orchestration of jobs.ts, on a silo with a single slot.

import { startSilo } from 'windrow';
import {
  chargeOrApologize,
  checkout,
  fibonacci,
  jobs,
  quote,
  totalWeight,
  weighAll,
  world,
} from './jobs.js';

const silo = await startSilo({ cluster: 'orchestration-sample', jobs, jobConcurrency: 1 });
try {
  console.log('Fibonacci(10):', await silo.jobs.run(fibonacci, 10));
  console.log('Quote in dollars:', (await silo.jobs.run(quote, 80)).dollars);

  const run = await silo.jobs.trigger(checkout, { to: 'buyer@example.com', cents: 4200 });
  console.log('Checkout charged:', (await run.result()).cents);
  for (const entry of await run.history()) {
    if (entry.type === 'step') console.log(`  step ${entry.step}: ${entry.kind} ${entry.name}`);
  }

  console.log('After a failure:', await silo.jobs.run(chargeOrApologize, 99_000));
  console.log('Weights:', (await silo.jobs.run(weighAll, [1, 2, 3])).join(', '));
  console.log('Total weight:', await silo.jobs.run(totalWeight, [1, 2, 3]));
  console.log('Effects:', JSON.stringify(world));
} finally {
  await silo.stop();
}
