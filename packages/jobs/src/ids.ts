// Makes ids that are unique in the cluster and sort by age, so that ties in time list in order.

import type { Clock, Random } from '#core';
import { sortable } from './names.js';

const TIME_WIDTH = 9;
const COUNT_WIDTH = 4;
const COUNT_MAX = 36 ** COUNT_WIDTH;
const PROMISED_SUFFIX = '-g';
const PROMISE_KEPT_MS = 60_000;

export class Ids {
  private origin = '';
  private count = COUNT_MAX;
  private time = Number.NaN;
  private timeText = '';

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
  ) {}

  next(): string {
    if (this.count === COUNT_MAX) {
      this.origin = this.random.token(10);
      this.count = 0;
    }
    const time = Math.floor(this.clock.now());
    if (time !== this.time) {
      this.time = time;
      this.timeText = sortable(time, TIME_WIDTH);
    }
    return this.timeText + sortable(this.count++, COUNT_WIDTH) + this.origin;
  }

  /** For a grain's trigger, whose id is known before the message that starts the run arrives. */
  nextPromised(): string {
    return this.next() + PROMISED_SUFFIX;
  }
}

export function isRecentlyPromised(id: string, now: number): boolean {
  if (!id.endsWith(PROMISED_SUFFIX)) return false;
  return Math.abs(now - Number.parseInt(id.slice(0, TIME_WIDTH), 36)) < PROMISE_KEPT_MS;
}
