// One import, written with `ctx.background` and by hand. Each notes what it does in a file, so
// that a test can watch it without calling it.

import { appendFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { type DeactivationReason, Grain, grain, persistent, type ReminderSchedule } from 'windrow';

export interface Note {
  key: string;
  siloId: string;
  event: 'tick' | 'start' | 'item' | 'end' | DeactivationReason;
  next: number;
}

abstract class Noting extends Grain {
  @persistent next = 0;

  override onDeactivate(reason: DeactivationReason): unknown {
    return this.note(reason);
  }

  protected note(event: Note['event']): void {
    const note: Note = { key: this.ctx.key, siloId: this.ctx.siloId, event, next: this.next };
    appendFileSync(process.env.NOTES as string, `${JSON.stringify(note)}\n`);
  }
}

export abstract class Importer extends Noting {
  #mustFail = false;

  start(): void {
    this.ctx.reminders.set('import', { after: 0, every: 200 });
  }

  failOnce(): void {
    this.#mustFail = true;
  }

  protected async importAll(signal: AbortSignal): Promise<void> {
    this.note('start');
    try {
      while (!signal.aborted) {
        await setTimeout(20, undefined, { signal });
        if (this.#mustFail) throw new Error(`The source of ${this.ctx.key} is down.`);
        this.note('item');
        this.next += 1;
        await this.ctx.save();
      }
    } finally {
      this.#mustFail = false;
      this.note('end');
    }
  }
}

@grain('WithBackground')
export class WithBackground extends Importer {
  override onReminder(): void {
    this.note('tick');
    this.ctx.background('import', (signal) => this.importAll(signal));
  }
}

@grain('ByHand')
export class ByHand extends Importer {
  readonly #shutdown = new AbortController();
  #task: Promise<void> | undefined;

  override onReminder(): void {
    this.note('tick');
    this.#task ??= this.importAll(this.#shutdown.signal)
      .catch((err: unknown) => {
        if (!this.#shutdown.signal.aborted) this.ctx.log.error({ err }, 'The import stopped.');
      })
      .finally(() => {
        this.#task = undefined;
      });
  }

  override async onDeactivate(reason: DeactivationReason): Promise<void> {
    this.#shutdown.abort();
    await this.#task;
    super.onDeactivate(reason);
  }
}

@grain('Sleeper', { collectAfter: 100 })
export class Sleeper extends Noting {
  start(schedule: ReminderSchedule): void {
    this.ctx.reminders.set('wake', schedule);
  }

  stay(): void {
    this.ctx.timer({ after: '1h', keepAlive: true }, () => {});
  }

  override onReminder(): void {
    this.next += 1;
    this.note('tick');
  }
}
