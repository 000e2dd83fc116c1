// Windrow's side of every trial. The driver, which is the client, starts copies as its silos.

import { serve } from '../harness/worker.js';
import { proxyCommands } from './delay-proxy.js';
import * as headline from './headline.js';
import { siloCommands } from './silo.js';

serve({ ...siloCommands, ...proxyCommands, ...headline });
