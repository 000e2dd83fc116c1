// What a silo's process does for the driver. The silo has default settings.

import { writeFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { type Silo, type SiloStats, startSilo } from 'windrow';
import type { Work } from '../harness/load.js';
import { app, tally } from './app.js';

let silo: Silo;
const inspector = new Session();

export const siloCommands = {
  async start(store: string): Promise<string> {
    silo = await startSilo({ ...app, store });
    return silo.id;
  },
  stop: (): Promise<void> => silo.stop(),
  stats: (): SiloStats => silo.stats(),
  take: (count: number): Promise<Work> => tally.take(count),
  cpuUs(): number {
    const { user, system } = process.cpuUsage();
    return user + system;
  },
  /** Needs --expose-gc. */
  heapBytes(): number {
    (gc as () => void)();
    return process.memoryUsage().heapUsed;
  },
  async startProfile(): Promise<void> {
    inspector.connect();
    await inspector.post('Profiler.enable');
    await inspector.post('Profiler.start');
  },
  async saveProfile(path: string): Promise<void> {
    writeFileSync(path, JSON.stringify((await inspector.post('Profiler.stop')).profile));
    inspector.disconnect();
  },
};
