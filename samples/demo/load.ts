// Keeps many transfers in flight, and its own books of those that the cluster acknowledged.

import { randomInt } from 'node:crypto';
import type { Client } from 'windrow';
import { Account } from './app.js';

const ACCOUNTS = 200;
const TELLERS = 64;

export class Load {
  /** What each account must hold. */
  readonly books = new Map<string, number>();
  readonly errors: unknown[] = [];
  acknowledged = 0;
  longestWaitMs = 0;
  readonly #client: Client;
  /** When each unanswered transfer began, by its number. */
  readonly #waiting = new Map<number, number>();
  readonly #tellers: Promise<void>[];
  #startedCount = 0;
  #isOver = false;

  constructor(client: Client) {
    this.#client = client;
    this.#tellers = Array.from({ length: TELLERS }, () => this.#work());
  }

  /** How many transfers have waited longer than this. */
  waitingLongerThan(waitMs: number): number {
    return [...this.#waiting.values()].filter((at) => performance.now() - at > waitMs).length;
  }

  async stop(): Promise<void> {
    this.#isOver = true;
    await Promise.all(this.#tellers);
  }

  /** The accounts whose stored balance differs from the books. */
  async wrongAccounts(): Promise<string[]> {
    const wrong = [...this.books].map(async ([key, balance]) =>
      (await this.#client.grain(Account, key).current()) === balance ? [] : [key],
    );
    return (await Promise.all(wrong)).flat();
  }

  async #work(): Promise<void> {
    while (!this.#isOver && this.errors.length === 0) {
      await this.#transfer().catch((error: unknown) => this.errors.push(error));
    }
  }

  async #transfer(): Promise<void> {
    const [from, to] = [`account-${randomInt(ACCOUNTS)}`, `account-${randomInt(ACCOUNTS)}`];
    const [number, amount, startedAt] = [
      ++this.#startedCount,
      randomInt(1, 100),
      performance.now(),
    ];
    this.#waiting.set(number, startedAt);
    // With a key, a call whose silo dies is sent again, and still takes effect once.
    await this.#client.grain(Account, from, { idempotencyKey: `${number}` }).transfer(to, amount);
    this.#waiting.delete(number);
    this.longestWaitMs = Math.max(this.longestWaitMs, performance.now() - startedAt);
    this.acknowledged += 1;
    this.books.set(from, (this.books.get(from) ?? 0) - amount);
    this.books.set(to, (this.books.get(to) ?? 0) + amount);
  }
}
