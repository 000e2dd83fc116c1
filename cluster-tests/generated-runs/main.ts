// `npm run simulate:runs -- --from 1 --count 3000` plays that many generated programs, each about
// forty times. A seed always plays out the same way.

import { seedsFromArguments } from '../simulation/seeds.js';
import { playSeeds } from './play.js';

const [from, count] = seedsFromArguments();

// Most plays fail somewhere, and the stacks of their errors would take a fifth of the time.
Error.stackTraceLimit = 0;
process.exit((await playSeeds(from, count)) === 0 ? 0 : 1);
