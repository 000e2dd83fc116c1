// The held calls of those who wait for a run to end, and the runs that it must send its outcome.

import type { Request } from '#runtime/extension';
import { RUN } from '../names.js';
import type { Asker, Encoded, Outcome } from '../protocol.js';
import { endOf } from '../stored/record.js';
import type { StoredRun } from './stored-run.js';

export class Waiters {
  /** A subscriber's call may be answered early, with the promise of a message. */
  private readonly held = new Map<Request, Asker | undefined>();

  constructor(private readonly stored: StoredRun<'subscribers'>) {}

  get hasSubscribers(): boolean {
    for (const subscriber of this.held.values()) if (subscriber) return true;
    return false;
  }

  /** Nothing, until the run has ended. */
  get outcome(): Outcome | undefined {
    const { life, outcome, job, parent } = this.stored.record;
    const end = endOf(life);
    if (end === 'failed') return [end, outcome as Encoded, job, parent?.[1] ?? ''];
    return end && [end, outcome as Encoded, job];
  }

  add(request: Request, subscriber: Asker | undefined): void {
    this.held.set(request, subscriber);
    request.onCallerGone = () => {
      this.held.delete(request);
      this.stored.driver.nudge();
    };
  }

  announceEnd(): void {
    const { outcome, stored } = this;
    for (const request of this.held.keys()) request.resolve(outcome);
    this.held.clear();
    for (const asker of stored.record.subscribers ?? [])
      stored.activation.send(RUN, asker[0], 'settle', [asker, outcome]);
  }

  /** Lets parents go, so that neither they nor this run need stay in memory. */
  dismissSubscribers(): void {
    for (const [request, asker] of this.held) {
      if (!asker) continue;
      const { subscribers = [] } = this.stored.record;
      const [, nonce, step, round] = asker;
      const others = subscribers.filter((it) => it[1] !== nonce || it[2] !== step || it[3] > round);
      this.stored.set('subscribers', [...others, asker]);
      this.held.delete(request);
      request.resolve(undefined);
    }
  }
}
