// The types of transactions and the check of their arguments, which clients, grains and jobs share.

import { checkKey } from './ids.js';
import { checkOptionNames, type Duration, invalidOption, toMilliseconds } from './options.js';
import type { CallOptions, GrainClass, GrainRef } from './reference.js';

export interface Transaction {
  /** A reference whose calls are part of the transaction. It is of no use once that has ended. */
  grain<G>(
    type: GrainClass<G> | string,
    key: string,
    options?: Omit<CallOptions, 'idempotencyKey'>,
  ): GrainRef<G>;
}

export interface TransactionOptions {
  /** It happens once, through failures. A repeat within 24 hours gets its result or its error. */
  idempotencyKey?: string | undefined;
  /** How long it may take to reach its commit, with all of its attempts. Default `'30s'`. */
  timeout?: Duration | undefined;
}

export interface TransactionStarter {
  /**
   * All that `work` does through `tx` commits, or none of it does. It is run again after a conflict,
   * so it must have no other effect.
   *
   * @example
   * await client.transaction(async (tx) => {
   *   await tx.grain(Account, 'alice').withdraw(30);
   *   await tx.grain(Account, 'bob').deposit(30);
   * });
   */
  transaction<Result>(
    work: (tx: Transaction) => Result,
    options?: TransactionOptions,
  ): Promise<Awaited<Result>>;
}

/** Returns its timeout, in milliseconds. */
export function checkTransaction(work: unknown, options: TransactionOptions = {}): number {
  if (typeof work !== 'function') throw invalidOption('A transaction', 'a function', work);
  checkOptionNames(options, ['idempotencyKey', 'timeout'], 'transaction()');
  const { idempotencyKey, timeout = 30_000 } = options;
  if (idempotencyKey !== undefined) checkKey(idempotencyKey, 'An idempotencyKey');
  return toMilliseconds(timeout, 'The timeout of a transaction', 1);
}
