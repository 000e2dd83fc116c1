// The transactions of the audited load, and the plain calls that are mixed with them.

import { CallTimeoutError, type Client } from 'windrow';
import { Caller } from './caller.js';
import type { Operation } from './history.js';
import {
  Purse,
  play,
  type Script,
  type Sight,
  type Step,
  settle,
  sightsOf,
  Teller,
  take,
} from './purses.js';

const PURSE_COUNT = 5;

export class Transactions extends Caller {
  /** Moves money among a few purses, and reads others. */
  transact(): Promise<void> {
    const keys = this.#purses();
    const steps: Step[] = [];
    for (let count = 1 + this.below(3); count >= 0; count--) {
      const key = keys.splice(this.below(keys.length), 1)[0] as string;
      steps.push(this.below(4) === 0 ? { key } : { key, amount: 0, isSlow: this.below(6) === 0 });
    }
    const [from, ...others] = steps.filter(({ amount }) => amount !== undefined);
    for (const to of others) {
      to.amount = 1 + this.below(100);
      (from as Required<Step>).amount -= to.amount;
    }
    return this.#run('transaction', steps, this.below(6) === 0);
  }

  audit(): Promise<void> {
    const steps = this.#purses().map((key) => ({ key }));
    return this.#run('audit', steps, this.below(4) === 0);
  }

  plain(): Promise<void> {
    const key = this.pick(this.#purses());
    const step = this.below(2) === 0 ? { key } : { key, amount: 0, isSlow: this.below(4) === 0 };
    return this.history.record('plain', key, async (operation) => {
      operation.script = { id: operation.id, steps: [step], style: 'serial', isDoomed: false };
      operation.isRetried = step.amount !== undefined && this.below(2) === 0;
      const sight = await this.call(operation, (client, options) =>
        take(client.grain(Purse, key, options), operation.id, step),
      );
      return [sight];
    });
  }

  #run(kind: string, steps: Step[], isDoomed: boolean): Promise<void> {
    const style = this.pick(['serial', 'serial', 'parallel', 'relayed'] as const);
    return this.history.record(kind, '', (operation) => {
      operation.script = { id: operation.id, steps, style, isDoomed };
      return this.#start(operation, operation.script, this.client());
    });
  }

  #start(operation: Operation, script: Script, client: Client): Promise<Sight[]> {
    const way = this.below(8);
    if (way === 0) return client.jobs.run(settle, script).catch(unwrapTimeout);
    if (way === 1) {
      const teller = client.grain(Teller, `${this.prefix}/teller/${operation.id}`);
      return teller.play(script).catch(sightsOf);
    }
    operation.isRetried = way < 4;
    return this.call(operation, (each, { idempotencyKey, timeout }) => {
      const key = idempotencyKey && `${this.prefix}/${idempotencyKey}`;
      const work = each.transaction((tx) => play(tx, script), { idempotencyKey: key, timeout });
      return work.catch(sightsOf);
    });
  }

  #purses(): string[] {
    const keys = Array.from({ length: PURSE_COUNT }, (_, at) => this.keyAt('purse', at));
    for (const key of keys) this.history.purses.add(key);
    return keys;
  }
}

/** A step's transaction may run out of time in a long fault, just as a client's may. */
function unwrapTimeout(error: Error): never {
  throw error.cause instanceof CallTimeoutError ? error.cause : error;
}
