// What all of a silo's open records share. Each part of a record picks the few that it needs.

import type { Logger } from 'pino';
import type { Clock } from '#core';
import type { Alarms } from '../base/alarms.js';
import type { AppClock } from '../base/checked-clock.js';
import type { Counters } from '../base/counters.js';
import type { Environment } from '../base/environment.js';
import type { SiloSettings } from '../base/settings.js';
import type { Throttle } from '../base/throttle.js';
import type { Caller } from '../client/caller.js';
import type { GroupCommit } from '../commit/group-commit.js';
import type { Lease } from '../membership/lease.js';
import type { Membership } from '../membership/membership.js';
import type { ViewTracker } from '../membership/view-tracker.js';
import type { Annexes } from './annex.js';
import type { Seats } from './probation.js';

export interface SiloParts {
  readonly environment: Environment;
  readonly clock: AppClock;
  readonly systemClock: Clock;
  readonly settings: SiloSettings;
  readonly log: Logger;
  readonly caller: Caller;
  readonly tracker: ViewTracker;
  readonly membership: Membership;
  readonly lease: Lease;
  readonly commits: GroupCommit;
  readonly alarms: Alarms;
  readonly counters: Counters;
  readonly seats: Seats;
  readonly annexes: Annexes;
  readonly deliveries: Throttle;
}
