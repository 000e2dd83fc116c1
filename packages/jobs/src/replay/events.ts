// The events of one history: those that no wait has taken, and the token of each that has come.

import Denque from 'denque';
import type { EventEntry } from '../stored/entries.js';

export class Events {
  waitingCount = 0;
  /** By name, oldest first. */
  private readonly waiting = new Map<string, Denque<EventEntry>>();
  private readonly times = new Map<string, number>();
  /** By the step of the wait that took it. */
  private readonly taken = new Map<number, EventEntry>();

  next(name: string): EventEntry | undefined {
    return this.waiting.get(name)?.peekFront();
  }

  has(token: string): boolean {
    return this.times.has(token);
  }

  keep(event: EventEntry): void {
    this.times.set(event.token, event.at);
    if (event.payload === undefined) return;
    const queue = this.waiting.get(event.name) ?? new Denque();
    this.waiting.set(event.name, queue);
    queue.push(event);
    this.waitingCount++;
  }

  take(name: string, step: number): void {
    const queue = this.waiting.get(name);
    const event = queue?.shift();
    if (!event) return;
    this.taken.set(step, event);
    this.waitingCount--;
    if (queue?.isEmpty()) this.waiting.delete(name);
  }

  /** Those that wait or went to `unseenSteps`, and the latest tokens since `time`. */
  toCarry(unseenSteps: number[], time: number, tokensMax: number): EventEntry[] {
    const whole = [
      ...unseenSteps.flatMap((step) => this.taken.get(step) ?? []),
      ...[...this.waiting.values()].flatMap((queue) => queue.toArray()),
    ];
    const carried = new Set(whole.map((event) => event.token));
    const tokens = [...this.times]
      .filter(([token, at]) => at >= time && !carried.has(token))
      .slice(-tokensMax)
      .map(
        ([token, at]): EventEntry => ({ type: 'event', at, token, name: '', payload: undefined }),
      );
    return [...tokens, ...whole];
  }
}
