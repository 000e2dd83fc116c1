// Windrow's side of every trial. The driver, which is the client, starts copies as its silos.

import { serve } from '../harness/worker.js';
import { proxyCommands } from './delay-proxy.js';
import * as headline from './headline.js';
import * as limits from './limits.js';
import * as live from './live.js';
import { exportAndImport } from './moving.js';
import * as records from './records.js';
import * as scale from './scale.js';
import { siloCommands } from './silo.js';
import * as transfers from './transfers.js';
import * as web from './web.js';
import * as wide from './wide.js';

serve({
  ...siloCommands,
  ...proxyCommands,
  ...headline,
  ...limits,
  ...live,
  ...records,
  ...scale,
  ...web,
  ...transfers,
  ...wide,
  exportAndImport,
});
