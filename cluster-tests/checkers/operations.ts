// The calls and runs of the audited load. Each records itself in the history, and never rejects.

import { isDeepStrictEqual } from 'node:util';
import type { CallOptions, Client, RunHandle } from 'windrow';
import { type Clock, type Random, sleep } from '#core';
import * as app from './app.js';
import { codeOf, type Expectation, type History, labelOf, type Operation } from './history.js';

const APPENDS = [
  ...(['append', 'append', 'appendSlowly', 'appendSlowly'] as const),
  ...(['appendAndMirror', 'appendAndLeave'] as const),
];
const KEYS_PER_KIND = 3;
/** After this many operations the driver moves on to new grains, so that no state grows large. */
const OPERATIONS_PER_GENERATION = 1_000;
const INSIST_PAUSE_MS = 200;
const INSIST_TRIES_MAX = 100;

export class Operations {
  readonly #history: History;
  readonly #clients: () => readonly Client[];
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #prefix: string;
  readonly #mix: (() => Promise<unknown>)[];

  constructor(
    history: History,
    clients: () => readonly Client[],
    clock: Clock,
    random: Random,
    prefix: string,
  ) {
    this.#history = history;
    this.#clients = clients;
    this.#clock = clock;
    this.#random = random;
    this.#prefix = prefix;
    const weighted: [number, () => Promise<unknown>][] = [
      [8, () => this.#append()],
      [2, () => this.#appendInOrder()],
      [4, () => this.#read(this.#key('register', this.#history.registers), this.#client())],
      [3, () => this.#readEverywhere()],
      [5, () => this.#transfer()],
      [1, () => this.#order()],
      [1, () => this.#startTicker()],
      [3, () => this.#runJob()],
      [1, () => this.#escrow()],
      [1, () => this.#pick([this.#cancelFamily, this.#streamJob, this.#streamGrain]).call(this)],
    ];
    this.#mix = weighted.flatMap(([weight, start]) => Array(weight).fill(start));
  }

  startOne(): Promise<unknown> {
    return this.#pick(this.#mix)();
  }

  #append(): Promise<void> {
    const key = this.#key(this.#pick(['register', 'register', 'open']), this.#history.registers);
    const method = this.#pick(APPENDS);
    return this.#history.record('append', key, (operation) => {
      // A save in mid-turn makes a keyed call at-least-once.
      operation.isRetried = method !== 'appendAndMirror' && this.#below(2) === 0;
      return this.#call(operation, (client, options) =>
        client.grain(app.registerType(key), key, options)[method](operation.id),
      );
    });
  }

  #appendInOrder(): Promise<unknown> {
    const key = this.#key('register', this.#history.registers);
    const register = this.#client().grain(app.Register, key);
    let previous: Operation | undefined;
    const append = (): Promise<void> =>
      this.#history.record('append', key, (operation) => {
        operation.follows = previous;
        previous = operation;
        return register.append(operation.id);
      });
    return Promise.all([append(), append(), append()]);
  }

  /** A grain that is seldom written has no commit to hold back a stale silo's answer. */
  async #readEverywhere(): Promise<void> {
    const key = this.#key('calm', this.#history.registers);
    if (this.#below(3) === 0) {
      await this.#history.record('append', key, (operation) => {
        const options = { idempotencyKey: `${operation.id}` };
        operation.isRetried = true;
        return this.#client().grain(app.Register, key, options).append(operation.id);
      });
    }
    await Promise.all(this.#clients().map((client) => this.#read(key, client)));
  }

  #read(key: string, client: Client): Promise<void> {
    return this.#history.record('read', key, (operation) => {
      operation.isRetried = true;
      return client.grain(app.Register, key).last();
    });
  }

  #transfer(): Promise<void> {
    return this.#withPayment('transfer', (operation, payment) => {
      operation.isRetried = this.#below(2) === 0;
      return this.#call(operation, (client, options) =>
        client.grain(app.Account, payment.from, options).transfer(payment),
      );
    });
  }

  #order(): Promise<void> {
    return this.#withPayment('order', async (operation, payment) => {
      operation.isRetried = true;
      const id = await this.#call(operation, (client, options) =>
        client.grain(app.Account, payment.from, options).order(payment),
      );
      operation.run = { id, expected: { status: 'succeeded', result: app.receiptOf(payment) } };
    });
  }

  #startTicker(): Promise<void> {
    const key = `${this.#prefix}/ticker/${this.#history.operations.length}`;
    this.#history.tickers.add(key);
    return this.#history.record('start', key, () => this.#client().grain(app.Ticker, key).start());
  }

  #runJob(): Promise<void> {
    return this.#withPayment('run', async (operation, payment) => {
      const { id } = operation;
      const errand = { id, witness: this.#key('witness', this.#history.witnesses) };
      const [name, input, result] = this.#pick<[string, unknown, unknown]>([
        [app.once.name, errand, -id],
        [app.once.name, errand, -id],
        [app.delegate.name, errand, -id],
        [app.square.name, id, id * id],
        [app.double.name, id, 2 * id],
        [app.pay.name, payment, app.receiptOf(payment)],
        [app.pay.name, payment, app.receiptOf(payment)],
        [app.countdown.name, [2, id], id + 5],
        [app.alone.name, id, id],
        [app.stumble.name, payment, 2 * id],
        id % 4 === 0 ? [app.fanOut.name, 18, 18] : [app.fanOut.name, 3, 3],
      ]);
      const mayBeInterrupted = name === app.once.name || name === app.delegate.name;
      const expected: Expectation = { status: 'succeeded', result, mayBeInterrupted };
      const tag = `${this.#prefix}-${id}`;
      const options = this.#pick([{}, {}, { id: tag }, { dedupe: tag }, { delay: 300 }]);
      const { jobs } = this.#client();
      if (this.#below(2) === 0) {
        operation.run = { id: (await jobs.trigger(name, input, options)).id, expected };
        return;
      }
      try {
        this.#expect(operation, await jobs.run(name, input, options), result);
      } catch (error) {
        if (!mayBeInterrupted || codeOf((error as Error).cause) !== 'INTERRUPTED') throw error;
        operation.value = 'interrupted';
      }
    });
  }

  /** Each step is repeated until it is acknowledged, or the run would wait for ever. */
  #escrow(): Promise<void> {
    return this.#withPayment('escrow', async (operation, payment) => {
      const id = `${this.#prefix}-${operation.id}`;
      const handle = (): RunHandle => this.#client().jobs.get(id);
      await this.#insist(() => this.#client().jobs.trigger(app.escrow, payment, { id }));
      await sleep(this.#clock, this.#pick([0, 20, 1_500]));
      const isCanceled = this.#below(2) === 0;
      await this.#insist(() => (isCanceled ? handle().cancel() : handle().send('release', id)));
      const released = { status: 'succeeded', result: id } as const;
      operation.run = { id, expected: isCanceled ? { status: 'canceled' } : released };
    });
  }

  #cancelFamily(): Promise<void> {
    return this.#history.record('cancel', '', async (operation) => {
      const id = `${this.#prefix}-${operation.id}`;
      await this.#insist(() => this.#client().jobs.trigger(app.family, 2, { id }));
      await sleep(this.#clock, this.#pick([0, 5, 20, 100, 1_500]));
      const force = this.#below(2) === 0;
      await this.#insist(() => this.#client().jobs.get(id).cancel({ force }));
      operation.run = { id, expected: { status: 'canceled' } };
    });
  }

  #streamJob(): Promise<void> {
    return this.#history.record('stream', '', async (operation) => {
      const items: unknown[] = [];
      for await (const item of this.#client().jobs.stream(app.recite, 3)) items.push(item);
      this.#expect(operation, items, [1, 4, 9]);
    });
  }

  /** Its last item counts as a read. */
  #streamGrain(): Promise<void> {
    const key = this.#key('register', this.#history.registers);
    return this.#history.record('read', key, async () => {
      const register = this.#client().grain(app.Register, key);
      let last: unknown;
      try {
        for await (const entry of register.entries()) last = entry;
      } catch (error) {
        if (codeOf(error) !== 'STREAM_CLOSED') throw error;
      }
      return last ?? register.last();
    });
  }

  /** A keyed call is sometimes made twice, once by a caller in a hurry. Both get one outcome. */
  async #call<Value>(
    operation: Operation,
    send: (client: Client, options: CallOptions) => Promise<Value>,
  ): Promise<Value> {
    if (!operation.isRetried) return send(this.#client(), {});
    const options = { idempotencyKey: `${operation.id}` };
    if (this.#below(3) > 0) return send(this.#client(), options);
    const [first, second] = await Promise.allSettled([
      sleep(this.#clock, this.#pick([0, 5, 30])).then(() => send(this.#client(), options)),
      send(this.#client(), { ...options, timeout: this.#pick([2, 10, 30_000]) }),
    ]);
    if (first.status === 'rejected') throw first.reason;
    if (second.status === 'fulfilled') this.#expect(operation, second.value, first.value);
    return first.value;
  }

  async #insist(attempt: () => Promise<unknown>): Promise<unknown> {
    for (let tries = 1; tries < INSIST_TRIES_MAX; tries++) {
      try {
        return await attempt();
      } catch (error) {
        // An earlier try went through, and the run has since ended.
        if (tries > 1 && codeOf(error) === 'CONFLICT') return undefined;
        await sleep(this.#clock, INSIST_PAUSE_MS);
      }
    }
    return attempt();
  }

  #expect(operation: Operation, actual: unknown, expected: unknown): void {
    if (isDeepStrictEqual(actual, expected)) return;
    const [got, wanted] = [actual, expected].map((value) => JSON.stringify(value));
    this.#history.violations.push(`result: ${labelOf(operation)} gave ${got}, not ${wanted}`);
  }

  #withPayment(
    kind: string,
    work: (operation: Operation, payment: app.Payment) => Promise<unknown>,
  ): Promise<void> {
    const { accounts } = this.#history;
    const [from, to] = [this.#key('account', accounts), this.#key('account', accounts)];
    return this.#history.record(kind, from, (operation) =>
      work(operation, { id: operation.id, from, to, amount: 1 + this.#below(100) }),
    );
  }

  #key(kind: string, used: Set<string>): string {
    const generation = Math.floor(this.#history.operations.length / OPERATIONS_PER_GENERATION);
    const key = `${this.#prefix}/${kind}/${generation}.${this.#below(KEYS_PER_KIND)}`;
    used.add(key);
    return key;
  }

  #client(): Client {
    return this.#pick(this.#clients());
  }

  #pick<Item>(items: readonly Item[]): Item {
    return items[this.#below(items.length)] as Item;
  }

  #below(bound: number): number {
    return Math.floor(this.#random.fraction() * bound);
  }
}
