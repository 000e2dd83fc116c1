// The grain that generated programs run on. Each change has a number of its own, which it puts in
// a field, a map and a log at once, so any result shows which state it was made from.

import {
  background,
  Grain,
  grain,
  interleave,
  persistent,
  readOnly,
  StoredLog,
  StoredMap,
} from 'windrow';

export type Step = 'change' | 'pause' | 'save' | 'throw' | 'trim' | 'clear' | 'stop';

export interface Stagehand {
  pause(): Promise<void>;
  chance(probability: number): boolean;
  nextStamp(): number;
  report(fault: string): void;
}

/** The stamp as the field, the map and the log have it. */
export type Sight = (number | undefined)[];

@grain('Board')
export class Board extends Grain {
  @persistent stamp = 0;
  @persistent stamps = new StoredMap<string, number>();
  @persistent entries = new StoredLog<number>();
  /** The pieces of work that have returned. */
  @persistent done: number[] = [];
  #copyCount = 0;

  get #hand(): Stagehand {
    return this.ctx.services as unknown as Stagehand;
  }

  async play(steps: Step[]): Promise<void> {
    for (const step of steps) {
      if (step === 'change') this.#change();
      else if (step === 'pause') await this.#hand.pause();
      else if (step === 'save') await this.ctx.save();
      else if (step === 'trim') this.entries.trim(this.entries.length - 1);
      else if (step === 'clear') this.ctx.clearState();
      else if (step === 'stop') this.ctx.stopBackground('work');
      else throw new Error('On purpose.');
    }
  }

  @interleave playNow(steps: Step[]): Promise<void> {
    return this.play(steps);
  }

  @background async work(id: number, steps: Step[], heedsSignal: boolean): Promise<void> {
    if (++this.#copyCount > 1) this.#hand.report('Two copies of the work ran on one instance.');
    try {
      for (const step of steps) {
        if (heedsSignal && this.ctx.signal.aborted) return;
        if (step !== 'throw' || this.#hand.chance(0.3)) await this.play([step]);
      }
      await this.#hand.pause();
      this.done.push(id);
      this.#change();
    } finally {
      this.#copyCount -= 1;
    }
  }

  @readOnly look(): Sight {
    return [this.stamp];
  }

  @readOnly async lookDeep(): Promise<Sight> {
    const inMap = await this.stamps.get('latest');
    const [last] = await this.entries.list({ reverse: true, limit: 1 });
    return [this.stamp, inMap ?? 0, last?.[1] ?? 0];
  }

  @readOnly @interleave lookNow(): Promise<Sight> {
    return this.lookDeep();
  }

  #change(): void {
    const stamp = this.#hand.nextStamp();
    this.stamps.set('latest', stamp);
    this.entries.append(stamp);
    this.stamp = stamp;
  }
}

@grain('OpenBoard', { reentrant: true })
export class OpenBoard extends Board {}
