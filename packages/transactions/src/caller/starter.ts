// Checks what is asked of `transaction()`, wherever that is called, and starts it.

import {
  checkTransaction,
  type Transaction,
  type TransactionOptions,
  ValidationError,
} from '#core';
import type { CallScope, ExtensionClient, Principal, Step } from '#runtime/extension';
import { rankOf, Status, TOKEN_LENGTH } from '../protocol.js';
import { Ticker } from '../ticker.js';
import type { Branch } from './branch.js';
import { Driver } from './driver.js';
import { Key } from './key.js';

type Work = (tx: Transaction) => unknown;

/** Runs a whole transaction inside something, such as a span. */
export type Around = (run: () => Promise<unknown>) => Promise<unknown>;

export class Starter {
  readonly ticker: Ticker;
  readonly #client: ExtensionClient;
  readonly #around: Around | undefined;
  #token = '';
  #count = 0;

  constructor(client: ExtensionClient, around: Around | undefined) {
    this.ticker = new Ticker(client.systemClock);
    this.#client = client;
    this.#around = around;
  }

  /** `startedBy` is the id of a grain's or a run's record. */
  start(
    principal: Principal,
    startedBy: string | undefined,
    work: Work,
    options: TransactionOptions = {},
    step?: Step,
  ): Promise<unknown> {
    try {
      const timeoutMs = checkTransaction(work, options);
      if (principal.scope !== undefined) return join(principal, principal.scope, work, options);
      const [client, { ticker }] = [this.#client, this];
      this.#token ||= client.random.token(TOKEN_LENGTH);
      const rank = rankOf(client.clock.now(), this.#count++, this.#token);
      const { idempotencyKey } = options;
      const name = idempotencyKey === undefined ? step && `s/${step.token}` : `k/${idempotencyKey}`;
      const signal = step?.signal;
      const asker = [rank, step?.round ?? 0, step?.keptBy] as const;
      const key = name && new Key(client, ticker, { name, asker: [...asker], timeoutMs, signal });
      const plan = { work, principal, rank, timeoutMs, startedBy, key: key || undefined, signal };
      const driver = new Driver(client, ticker, plan);
      return this.#around?.(() => driver.run()) ?? driver.run();
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

/** One that a participant starts is part of the one that it is in, and shares its fate. */
async function join(
  principal: Principal,
  scope: CallScope,
  work: Work,
  { idempotencyKey }: TransactionOptions,
): Promise<unknown> {
  const references = principal.referencesIn(scope);
  try {
    if (idempotencyKey !== undefined) {
      throw new ValidationError(
        'A transaction inside another takes no idempotencyKey. Give the key to the outer one.',
      );
    }
    return await work({ grain: references.grain.bind(references) } as Transaction);
  } catch (error) {
    (scope as Branch).failWith(Status.thrown, error);
    throw error;
  }
}
