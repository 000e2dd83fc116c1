// `npm run simulate:loads -- --from 1 --count 3000` plays that many generated loads.

import { seedsFromArguments } from '../simulation/seeds.js';
import { playLoads } from './play.js';

process.exit((await playLoads(...seedsFromArguments())) === 0 ? 0 : 1);
