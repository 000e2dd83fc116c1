// What a gateway's connections and HTTP requests share.

import type { ClientServices } from '#runtime';
import type { Feeds } from './feeds.js';
import type { Guard } from './guard.js';
import type { Settings } from './options.js';
import type { Pulse } from './pulse.js';
import type { Runs } from './runs.js';
import type { Users } from './users.js';

export interface Parts {
  readonly settings: Settings;
  readonly services: ClientServices;
  readonly pulse: Pulse;
  readonly users: Users;
  readonly guard: Guard;
  readonly runs: Runs;
  readonly feeds: Feeds;
}
