// The events of one history: those that no wait has taken, and the token of each that has come.

import Denque from 'denque';
import { digest } from '#core';
import { type EventEntry, Tag } from '../stored/entries.js';

/** No other token starts so. */
const KEYED = '=';

/** The token of an event that is sent with an idempotency key. */
export function keyedToken(name: string, key: string): string {
  return KEYED + digest(JSON.stringify([name, key]));
}

export function isKeyed(token: string): boolean {
  return token.startsWith(KEYED);
}

export class Events {
  waitingCount = 0;
  /** By name, oldest first. */
  readonly waiting = new Map<string, Denque<EventEntry>>();
  /** By token, when each came. */
  readonly times = new Map<string, number>();

  /** One that is put back goes first. */
  keep(event: EventEntry, isPutBack = false): void {
    const [, at, token, name, payload] = event;
    this.times.set(token, at);
    if (payload === undefined) return;
    const queue = this.waiting.get(name) ?? new Denque();
    this.waiting.set(name, queue);
    this.waitingCount++;
    if (isPutBack) queue.unshift(event);
    else queue.push(event);
  }

  take(name: string): EventEntry | undefined {
    const queue = this.waiting.get(name);
    if (!queue) return undefined;
    this.waitingCount--;
    if (queue.length === 1) this.waiting.delete(name);
    return queue.shift();
  }

  /** What a new generation inherits: those that wait, and the latest unkeyed tokens since `time`. */
  toCarry(time: number, tokensMax: number): EventEntry[] {
    const whole = [...this.waiting.values()].flatMap((queue) => queue.toArray());
    const carried = new Set(whole.map(([, , token]) => token));
    const tokens = [...this.times]
      .filter(([token, at]) => at >= time && !carried.has(token) && !isKeyed(token))
      .slice(-tokensMax)
      .map(([token, at]): EventEntry => [Tag.event, at, token, '', undefined]);
    return [...tokens, ...whole];
  }
}
