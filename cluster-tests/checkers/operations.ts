// The calls and runs of the audited load. Each records itself in the history, and never rejects.

import { type Client, JobRunError, type RunHandle } from 'windrow';
import { sleep } from '#core';
import * as app from './app.js';
import { Caller } from './caller.js';
import { codeOf, type Expectation, type Operation } from './history.js';
import { Transactions } from './transactions.js';

const APPENDS = [
  ...(['append', 'append', 'appendSlowly', 'appendSlowly'] as const),
  ...(['appendAndMirror', 'appendAndLeave'] as const),
];

export type Only = 'transactions' | 'registers';

export class Operations extends Caller {
  readonly #transactions = new Transactions(
    this.history,
    this.clients,
    this.clock,
    this.random,
    this.prefix,
  );
  readonly #weighted: [number, () => Promise<unknown>][] = [
    [7, () => this.#transactions.transact()],
    [2, () => this.#transactions.audit()],
    [3, () => this.#transactions.plain()],
    [8, () => this.#append()],
    [2, () => this.#appendInOrder()],
    [4, () => this.#read(this.key('register', this.history.registers), this.client())],
    [3, () => this.#readEverywhere()],
    [5, () => this.#transfer()],
    [1, () => this.#order()],
    [1, () => this.#startTicker()],
    [3, () => this.#runJob()],
    [1, () => this.#escrow()],
    [1, () => (this.history.letters.length > 0 ? this.redrive() : this.#resume())],
    [1, () => this.pick([this.#cancelFamily, this.#streamJob, this.#streamGrain]).call(this)],
  ];
  readonly #mix = this.#weighted.flatMap(([weight, start]) =>
    Array<typeof start>(weight).fill(start),
  );

  startOne(only?: Only): Promise<unknown> {
    if (only === 'transactions') return this.#transactions.transact();
    if (only === 'registers') return this.below(2) === 0 ? this.#append() : this.#readEverywhere();
    return this.pick(this.#mix)();
  }

  /** Two operators send one dead letter again, and it must take effect once. */
  redrive(): Promise<void> {
    const id = this.history.letters.pop() as string;
    const redrive = (): Promise<unknown> =>
      this.insist(() =>
        this.client()
          .admin.redrive(id)
          .catch((error) => codeOf(error) === 'NOT_FOUND' || Promise.reject(error)),
      );
    return this.history.record('redrive', '', () =>
      Promise.all([redrive(), sleep(this.clock, this.pick([0, 5, 200])).then(redrive)]),
    );
  }

  #append(): Promise<void> {
    const key = this.key(this.pick(['register', 'register', 'open']), this.history.registers);
    const method = this.pick(APPENDS);
    return this.history.record('append', key, (operation) => {
      // A save in mid-turn makes a keyed call at-least-once.
      operation.isRetried = method !== 'appendAndMirror' && this.below(2) === 0;
      return this.call(operation, (client, options) =>
        client.grain(app.registerType(key), key, options)[method](operation.id),
      );
    });
  }

  #appendInOrder(): Promise<unknown> {
    const key = this.key('register', this.history.registers);
    const register = this.client().grain(app.Register, key);
    let previous: Operation | undefined;
    const append = (): Promise<void> =>
      this.history.record('append', key, (operation) => {
        operation.follows = previous;
        previous = operation;
        return register.append(operation.id);
      });
    return Promise.all([append(), append(), append()]);
  }

  /** A grain that is seldom written has no commit to hold back a stale silo's answer. */
  async #readEverywhere(): Promise<void> {
    const key = this.key('calm', this.history.registers);
    if (this.below(3) === 0) {
      await this.history.record('append', key, (operation) => {
        const options = { idempotencyKey: `${operation.id}` };
        operation.isRetried = true;
        return this.client().grain(app.Register, key, options).append(operation.id);
      });
    }
    await Promise.all(this.clients().map((client) => this.#read(key, client)));
  }

  #read(key: string, client: Client): Promise<void> {
    return this.history.record('read', key, (operation) => {
      operation.isRetried = true;
      return client.grain(app.Register, key).last();
    });
  }

  #transfer(): Promise<void> {
    return this.withPayment('transfer', (operation, payment) => {
      operation.isRetried = this.below(2) === 0;
      return this.call(operation, (client, options) =>
        client.grain(app.Account, payment.from, options).transfer(payment),
      );
    });
  }

  #order(): Promise<void> {
    return this.withPayment('order', async (operation, payment) => {
      operation.isRetried = true;
      const id = await this.call(operation, (client, options) =>
        client.grain(app.Account, payment.from, options).order(payment),
      );
      operation.run = { id, expected: { status: 'succeeded', result: app.receiptOf(payment) } };
    });
  }

  #startTicker(): Promise<void> {
    const key = `${this.prefix}/ticker/${this.history.operations.length}`;
    this.history.tickers.add(key);
    return this.history.record('start', key, () => this.client().grain(app.Ticker, key).start());
  }

  #runJob(): Promise<void> {
    return this.withPayment('run', async (operation, payment) => {
      const { id } = operation;
      const errand = { id, witness: this.key('witness', this.history.witnesses) };
      const [name, input, result] = this.pick<[string, unknown, unknown]>([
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
      const tag = `${this.prefix}-${id}`;
      const options = this.pick([{}, {}, { id: tag }, { dedupe: tag }, { delay: 300 }]);
      const { jobs } = this.client();
      if (this.below(2) === 0) {
        operation.run = { id: (await jobs.trigger(name, input, options)).id, expected };
        return;
      }
      try {
        this.expect(operation, await jobs.run(name, input, options), result);
      } catch (error) {
        if (!mayBeInterrupted || codeOf((error as Error).cause) !== 'INTERRUPTED') throw error;
        operation.value = 'interrupted';
      }
    });
  }

  /** Each step is repeated until it is acknowledged, or the run would wait for ever. */
  #escrow(): Promise<void> {
    return this.withPayment('escrow', async (operation, payment) => {
      const id = `${this.prefix}-${operation.id}`;
      const handle = (): RunHandle => this.client().jobs.get(id);
      operation.waitingRunId = id;
      await this.insist(() => this.client().jobs.trigger(app.escrow, payment, { id }));
      await sleep(this.clock, this.pick([0, 20, 1_500]));
      const isCanceled = this.below(2) === 0;
      await this.insist(() => (isCanceled ? handle().cancel() : handle().send('release', id)));
      const released = { status: 'succeeded', result: id } as const;
      operation.run = { id, expected: isCanceled ? { status: 'canceled' } : released };
    });
  }

  #resume(): Promise<void> {
    return this.withPayment('resume', async (operation, payment) => {
      const id = `${this.prefix}-${operation.id}`;
      const handle = (): RunHandle => this.client().jobs.get(id);
      const options = this.pick([{ id }, { id, dedupe: id }]);
      await this.insist(() => this.client().jobs.trigger(app.relapse, payment, options));
      await this.insist(() =>
        handle()
          .result()
          .catch((error) => error instanceof JobRunError || Promise.reject(error)),
      );
      await this.insist(() => handle().resume());
      operation.run = { id, expected: { status: 'succeeded', result: payment.amount } };
    });
  }

  #cancelFamily(): Promise<void> {
    return this.history.record('cancel', '', async (operation) => {
      const id = `${this.prefix}-${operation.id}`;
      operation.waitingRunId = id;
      await this.insist(() => this.client().jobs.trigger(app.family, 2, { id }));
      await sleep(this.clock, this.pick([0, 5, 20, 100, 1_500]));
      const force = this.below(2) === 0;
      await this.insist(() => this.client().jobs.get(id).cancel({ force }));
      operation.run = { id, expected: { status: 'canceled' } };
    });
  }

  #streamJob(): Promise<void> {
    return this.history.record('stream', '', async (operation) => {
      const items: unknown[] = [];
      for await (const item of this.client().jobs.stream(app.recite, 3)) items.push(item);
      this.expect(operation, items, [1, 4, 9]);
    });
  }

  /** Its last item counts as a read. */
  #streamGrain(): Promise<void> {
    const key = this.key('register', this.history.registers);
    return this.history.record('read', key, async () => {
      const register = this.client().grain(app.Register, key);
      let last: unknown;
      try {
        for await (const entry of register.entries()) last = entry;
      } catch (error) {
        if (codeOf(error) !== 'STREAM_CLOSED') throw error;
      }
      return last ?? register.last();
    });
  }
}
