// Endless background work, with no reminder.

import { setTimeout } from 'node:timers/promises';
import { background, Grain, grain, persistent, readOnly, StoredLog } from 'windrow';

@grain('Crawler')
export class Crawler extends Grain {
  @persistent next = 0;
  @persistent pages = new StoredLog<number>();

  @background async crawl(): Promise<void> {
    while (!this.ctx.signal.aborted) {
      await setTimeout(20);
      this.pages.append(this.next++);
      await this.ctx.save();
    }
  }

  @readOnly progress(): number {
    return this.next;
  }
}
