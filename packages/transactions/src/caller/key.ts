// A transaction's key, as its caller sees it. Every call to the key's record is safe to repeat.

import {
  backoffMs,
  CallTimeoutError,
  type Captured,
  ignore,
  OutcomeUnknownError,
  OverloadedError,
  sleep,
} from '#core';
import type { ExtensionClient } from '#runtime/extension';
import {
  type Asker,
  KEY_TYPE,
  type Outcome,
  type Part,
  type Reply,
  Status,
  TICKS_PER_RENEWAL,
} from '../protocol.js';
import type { Ticker, Ticking } from '../ticker.js';
import type { Branch, Failure } from './branch.js';

export interface KeyOptions {
  readonly name: string;
  readonly asker: Asker;
  readonly timeoutMs: number;
  /** Given for a durable job's step, which waits as long as it takes, and is never left in doubt. */
  readonly signal: AbortSignal | undefined;
}

export class Key implements Ticking {
  readonly #client: ExtensionClient;
  readonly #ticker: Ticker;
  readonly #options: KeyOptions;
  /** Repeats are waiting for it. */
  #isRunner = false;
  #ticks = 0;

  constructor(client: ExtensionClient, ticker: Ticker, options: KeyOptions) {
    this.#client = client;
    this.#ticker = ticker;
    this.#options = options;
  }

  /** Waits for any other that is running under the key. Resolves to its outcome, if it has one. */
  async begin(): Promise<Outcome | undefined> {
    const known = (await this.#call('begin', [], this.#options.timeoutMs)) as Outcome | undefined;
    this.#isRunner = known === undefined;
    if (this.#isRunner) this.#ticker.add(this);
    return known;
  }

  /** A result that cannot be stored fails the attempt. */
  capture(result: unknown, branch: Branch): Captured {
    try {
      return this.#client.codec.encode(result, 'result');
    } catch (error) {
      return branch.fail({ status: Status.thrown, error });
    }
  }

  async commit(attempt: string, parts: Part[], result: Captured): Promise<[Reply, Outcome?]> {
    return (await this.#call('commit', [attempt, parts, result])) as [Reply, Outcome?];
  }

  /** Resolves to the key's outcome, which may be another's, or to nothing if it has none. */
  async fail({ status, error }: Failure): Promise<Outcome | undefined> {
    // A step's failure is stored whatever it is, so that no copy on a lost silo can commit after it.
    if (status !== Status.thrown && this.#options.signal === undefined) return undefined;
    const captured = this.#client.codec.captureError(error);
    const [isOwn, known] = (await this.#call('fail', [captured])) as [boolean, Outcome];
    this.#isRunner = false;
    return isOwn ? undefined : known;
  }

  give([hasThrown, value]: Outcome): unknown {
    const client = this.#client;
    this.#isRunner = false;
    if (hasThrown) throw client.codec.restoreError(value, client);
    return client.codec.restore(value, client);
  }

  leave(): void {
    this.#ticker.delete(this);
    if (this.#isRunner) this.#notify('leave');
  }

  tick(): void {
    if (++this.#ticks % TICKS_PER_RENEWAL === 0) this.#notify('renew');
  }

  #notify(method: string): void {
    const { name, asker } = this.#options;
    this.#client.call(KEY_TYPE, name, method, [asker]).catch(ignore);
  }

  async #call(method: string, args: unknown[], timeoutMs?: number): Promise<unknown> {
    const { name, asker, signal } = this.#options;
    const options = { signal, timeoutMs: signal === undefined ? timeoutMs : Infinity };
    for (let failures = 1; ; failures++) {
      try {
        return await this.#client.call(KEY_TYPE, name, method, [asker, ...args], options);
      } catch (error) {
        // The store has gone back, and says anew what the key's outcome is.
        if (error instanceof OutcomeUnknownError && !signal?.aborted) continue;
        if (signal === undefined) throw inDoubt(error, method === 'commit');
        // Any error may hide a commit, so a step asks until it is no longer wanted here.
        signal.throwIfAborted();
        await sleep(this.#client.systemClock, backoffMs(failures, 50, 5_000));
      }
    }
  }
}

/** A commit that was turned away may be a second copy, so its error cannot say that it did not run. */
function inDoubt(cause: unknown, isCommit: boolean): unknown {
  if (!(cause instanceof CallTimeoutError || (isCommit && cause instanceof OverloadedError)))
    return cause;
  return new CallTimeoutError(
    'The transaction got no answer in time. Repeat it, with the same key, to learn its outcome.',
    { cause },
  );
}
