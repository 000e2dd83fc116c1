// `npm run simulate:loads -- --from 1 --count 3000` plays that many generated loads.

import { seedsFromArguments } from '../simulation/seeds.js';
import { playSeed } from './play.js';

const [from, count] = seedsFromArguments();
let faultyCount = 0;
for (let seed = from; seed < from + count; seed++) {
  const faults = await playSeed(seed);
  if (faults.length === 0) continue;
  faultyCount++;
  console.log(`Seed ${seed} has ${faults.length} faults. First: ${faults[0]}`);
}
console.log(`${count} loads, ${faultyCount} faulty.`);
process.exit(faultyCount === 0 ? 0 : 1);
