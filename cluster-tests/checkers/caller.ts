// How the audited load chooses its clients and keys, and makes a call.

import { isDeepStrictEqual } from 'node:util';
import type { CallOptions, Client } from 'windrow';
import { type Clock, type Random, sleep } from '#core';
import type * as app from './app.js';
import { codeOf, type History, labelOf, type Operation } from './history.js';

const KEYS_PER_KIND = 3;
/** After this many operations the driver moves on to new grains, so that no state grows large. */
const OPERATIONS_PER_GENERATION = 1_000;
const INSIST_PAUSE_MS = 200;
const INSIST_TRIES_MAX = 100;

export class Caller {
  constructor(
    protected readonly history: History,
    protected readonly clients: () => readonly Client[],
    protected readonly clock: Clock,
    protected readonly random: Random,
    protected readonly prefix: string,
  ) {}

  /** A keyed call is sometimes made twice, once by a caller in a hurry. Both get one outcome. */
  protected async call<Value>(
    operation: Operation,
    send: (client: Client, options: CallOptions) => Promise<Value>,
  ): Promise<Value> {
    if (!operation.isRetried) return send(this.client(), {});
    const options = { idempotencyKey: `${operation.id}` };
    if (this.below(3) > 0) return send(this.client(), options);
    const [first, second] = await Promise.allSettled([
      sleep(this.clock, this.pick([0, 5, 30])).then(() => send(this.client(), options)),
      send(this.client(), { ...options, timeout: this.pick([2, 10, 30_000]) }),
    ]);
    if (first.status === 'rejected') throw first.reason;
    if (second.status === 'fulfilled') this.expect(operation, second.value, first.value);
    return first.value;
  }

  protected async insist(attempt: () => Promise<unknown>): Promise<unknown> {
    for (let tries = 1; tries < INSIST_TRIES_MAX; tries++) {
      try {
        return await attempt();
      } catch (error) {
        // An earlier try went through, and this one finds nothing left to do.
        if (tries > 1 && codeOf(error) === 'CONFLICT') return undefined;
        if (codeOf(error) === 'NOT_FOUND' && this.history.hasGoneBack) throw error;
        await sleep(this.clock, INSIST_PAUSE_MS);
      }
    }
    return attempt();
  }

  protected expect(operation: Operation, actual: unknown, expected: unknown): void {
    if (isDeepStrictEqual(actual, expected)) return;
    const [got, wanted] = [actual, expected].map((value) => JSON.stringify(value));
    this.history.violations.push(`result: ${labelOf(operation)} gave ${got}, not ${wanted}`);
  }

  protected withPayment(
    kind: string,
    work: (operation: Operation, payment: app.Payment) => Promise<unknown>,
  ): Promise<void> {
    const { accounts } = this.history;
    const [from, to] = [this.key('account', accounts), this.key('account', accounts)];
    return this.history.record(kind, from, (operation) =>
      work(operation, { id: operation.id, from, to, amount: 1 + this.below(100) }),
    );
  }

  protected key(kind: string, used: Set<string>): string {
    const key = this.keyAt(kind, this.below(KEYS_PER_KIND));
    used.add(key);
    return key;
  }

  protected keyAt(kind: string, at: number): string {
    const generation = Math.floor(this.history.operations.length / OPERATIONS_PER_GENERATION);
    return `${this.prefix}/${kind}/${generation}.${at}`;
  }

  protected client(): Client {
    return this.pick(this.clients());
  }

  protected pick<Item>(items: readonly Item[]): Item {
    return items[this.below(items.length)] as Item;
  }

  protected below(bound: number): number {
    return Math.floor(this.random.fraction() * bound);
  }
}
