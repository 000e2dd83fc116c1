// What a run asks of its attempt, plain or durable, and the attempt's timeout.

import { type Clock, JobTimeoutError, type Timer } from '#core';
import type { Run } from './run.js';

export interface Attempt {
  /** It has work in memory, which would have to be recovered. */
  readonly isBusy: boolean;
  /** The user's code is running, and a stopping silo waits for it. */
  readonly isWorking: boolean;
  /** The history or the admission may have changed. */
  poke(): void;
  /** If it waits for other runs, gives up its permit for this wait and later ones, and says so. */
  makeWay?(): boolean;
  /** It is over. With a reason, its signal aborts. */
  close(reason?: Error): void;
}

/** Counts only while it is running. Under virtual time, real time counts too. */
export class TimeBudget {
  private readonly clocks: Clock[];
  private readonly leftMs: number[];
  private running: { timer: Timer; since: number }[] | undefined;

  constructor(
    private readonly run: Run,
    private readonly timeoutMs: number,
    private readonly onTimeout: (error: JobTimeoutError) => void,
  ) {
    this.clocks = [...new Set([run.clock, run.silo.host.systemClock])];
    this.leftMs = this.clocks.map(() => timeoutMs);
  }

  resume(): void {
    this.running ??= this.clocks.map((clock, i) => ({
      timer: clock.after(Math.max(0, this.leftMs[i] as number), () => this.expire()),
      since: clock.monotonic(),
    }));
  }

  pause(): void {
    this.running?.forEach(({ timer, since }, i) => {
      timer.cancel();
      (this.leftMs[i] as number) -= (this.clocks[i] as Clock).monotonic() - since;
    });
    this.running = undefined;
  }

  private expire(): void {
    const { id, record } = this.run;
    this.pause();
    this.onTimeout(
      new JobTimeoutError(
        `Attempt ${record.attempt} of run "${id}" outlasted the ${this.timeoutMs} ms "timeout" ` +
          `of the job "${record.job}". Make the job quicker, or raise its timeout.`,
      ),
    );
  }
}
