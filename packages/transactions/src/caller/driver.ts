// Runs one transaction: its function, again after each conflict, and then its commit or its abort.
// It decides nothing, so its death or freezing leaves only locks, whose leases run out.

import {
  backoffMs,
  CallTimeoutError,
  ignore,
  NotFoundError,
  OutcomeUnknownError,
  pause,
  sleep,
  type Transaction,
} from '#core';
import type { ExtensionClient, Principal } from '#runtime/extension';
import { type Part, type Reply, Status, tell, UNANSWERED } from '../protocol.js';
import type { Ticker } from '../ticker.js';
import { Branch, type BranchOwner, type Failure } from './branch.js';
import type { Key } from './key.js';

export interface Plan {
  readonly work: (tx: Transaction) => unknown;
  readonly principal: Principal;
  readonly rank: string;
  readonly timeoutMs: number;
  readonly startedBy: string | undefined;
  readonly key: Key | undefined;
  /** Aborts when its outcome is no longer wanted here. */
  readonly signal: AbortSignal | undefined;
}

const PROMPT_ATTEMPTS = 3;
/** What an attempt gives in place of a result, if another is to follow. */
const AGAIN = Symbol();

export class Driver implements BranchOwner {
  readonly client: ExtensionClient;
  readonly ticker: Ticker;
  readonly isParticipant = false;
  readonly #plan: Plan;
  #branch: Branch | undefined;
  #attemptCount = 0;
  #isCommitting = false;
  /** Set once its time is up, or it is no longer wanted. */
  #ending: Failure | undefined;
  #onEnding: () => void = ignore;
  /** Of a throw: whether all that the attempt had read still held. */
  #wasSound: Promise<boolean> | undefined;

  constructor(client: ExtensionClient, ticker: Ticker, plan: Plan) {
    this.client = client;
    this.ticker = ticker;
    this.#plan = plan;
  }

  async run(): Promise<unknown> {
    const { key, timeoutMs, signal } = this.#plan;
    const { systemClock } = this.client;
    const timer = systemClock.after(timeoutMs, () => this.#end(this.#timeoutError()));
    const onAbort = (): void => this.#end(signal?.reason);
    signal?.addEventListener('abort', onAbort);
    try {
      const known = key && (await key.begin());
      if (known) return key.give(known);
      while (this.#ending === undefined) {
        const result = await this.#attempt();
        if (result !== AGAIN) return result;
        const count = this.#attemptCount - PROMPT_ATTEMPTS;
        await (count > 0 ? sleep(systemClock, backoffMs(count, 1, 100)) : pause(systemClock));
      }
      return await this.#giveUp(this.#ending);
    } finally {
      timer.cancel();
      signal?.removeEventListener('abort', onAbort);
      key?.leave();
    }
  }

  /** The locks go at once, though the function may yet take its time. */
  onFailure(): void {
    const branch = this.#branch as Branch;
    const { parts, within, failure } = branch;
    branch.forget();
    if (failure?.status !== Status.thrown) {
      this.onStrays(parts, within[0]);
      return;
    }
    // An attempt that has lost a lock may have seen what no serial order shows, and thrown for that.
    const checks = parts.map(([siloId, stamp]) =>
      tell(this.client, siloId, ['check', within[0], stamp], within[1]).then(
        (holds) => holds || stamp === UNANSWERED,
        () => stamp === UNANSWERED,
      ),
    );
    this.#wasSound = Promise.all(checks).then((all) => !all.includes(false));
  }

  onStrays(parts: Part[], attempt: string): void {
    for (const [siloId] of parts) tell(this.client, siloId, ['abort', attempt]).catch(ignore);
  }

  async #attempt(): Promise<unknown> {
    const { rank, timeoutMs, startedBy, principal, key } = this.#plan;
    const branch = new Branch(this, [rank + ++this.#attemptCount, timeoutMs, startedBy]);
    this.#branch = branch;
    const result = await this.#play(branch);
    try {
      const ready = branch.failure === undefined ? principal.ready() : undefined;
      if (ready !== undefined) await this.#unlessEnded(ready);
    } catch (error) {
      branch.fail({ status: Status.refused, error });
    }
    const captured = branch.failure === undefined ? key?.capture(result, branch) : undefined;
    if (branch.failure !== undefined) return this.#afterFailure(branch.failure);
    this.#isCommitting = true;
    try {
      const { parts, within } = branch;
      const [reply, known] = key
        ? await key.commit(within[0], parts, captured)
        : [await this.#commit(branch)];
      if (reply[0] === Status.done && !known) return result;
      if (known?.[2] !== within[0]) this.onStrays(parts, within[0]);
      if (known) return key?.give(known);
      if (reply[0] === Status.conflict) return AGAIN;
      if (reply[0] === Status.unknown) throw unknownError();
      const error = this.client.codec.restoreError(reply[1], this.client);
      return await this.#giveUp({ status: reply[0], error });
    } finally {
      this.#isCommitting = false;
      this.#branch = undefined;
      branch.forget();
    }
  }

  /** Resolves to the function's result, once it and all of its calls have ended. */
  #play(branch: Branch): Promise<unknown> {
    const { work, principal } = this.#plan;
    const references = principal.referencesIn(branch);
    const tx = { grain: references.grain.bind(references) } as Transaction;
    return new Promise((resolve) => {
      this.#onEnding = resolve as () => void;
      const onThrow = (error: unknown): void => {
        branch.failWith(Status.thrown, error);
        resolve(undefined);
      };
      try {
        Promise.resolve(work(tx)).then((value) => branch.close(() => resolve(value)), onThrow);
      } catch (error) {
        onThrow(error);
      }
    });
  }

  async #afterFailure(failure: Failure): Promise<unknown> {
    if (failure.status === Status.conflict) return AGAIN;
    const isThrown = failure.status === Status.thrown;
    if (isThrown && !(await this.#unlessEnded(this.#wasSound))) return AGAIN;
    // What the code of an ended instance throws is no outcome for a key to remember.
    const { key, principal } = this.#plan;
    const refusal = (error: unknown): Failure => ({ status: Status.refused, error });
    const ending = isThrown && key ? await principal.ready()?.catch(refusal) : undefined;
    return this.#giveUp(ending ?? failure);
  }

  /** The silo that decides has a grain that has changed. The last one locked is the likeliest hot. */
  async #commit({ parts, within }: Branch): Promise<Reply> {
    const writer = parts.findLast(([, , , hasChanges]) => hasChanges);
    const decider = writer ?? parts.at(-1);
    if (decider === undefined) return [Status.done];
    const others = parts.filter((part) => part !== decider);
    const inDoubt: Reply = [writer === undefined ? Status.conflict : Status.unknown];
    try {
      const reply = await tell(this.client, decider[0], ['decide', within[0], decider[1], others]);
      return reply[0] === Status.unknown ? inDoubt : reply;
    } catch (error) {
      return error instanceof NotFoundError ? [Status.conflict] : inDoubt;
    }
  }

  /** Throws, unless the key turns out to have another outcome. */
  async #giveUp(failure: Failure): Promise<unknown> {
    const { key } = this.#plan;
    const known = await key?.fail(failure);
    if (known) return key?.give(known);
    throw failure.error;
  }

  #unlessEnded<Value>(work: Promise<Value> | undefined): Promise<Value | undefined> {
    return new Promise((resolve, reject) => {
      this.#onEnding = resolve as () => void;
      if (this.#ending === undefined) Promise.resolve(work).then(resolve, reject);
      else resolve(undefined);
    });
  }

  /** A commit that has been sent is waited for, but its locks are no longer kept alive. */
  #end(error: unknown): void {
    this.#ending ??= { status: Status.refused, error };
    if (this.#isCommitting) this.#branch?.forget();
    else this.#branch?.fail(this.#ending);
    this.#onEnding();
  }

  #timeoutError(): CallTimeoutError {
    const tries = this.#attemptCount > 1 ? `, in ${this.#attemptCount} attempts` : '';
    return new CallTimeoutError(
      `The transaction did not reach its commit in ${this.#plan.timeoutMs} ms${tries}, and is ` +
        'undone. Raise its timeout, or look for a call that is awaited in it, is not made through ' +
        'tx, and so waits for its locks.',
    );
  }
}

function unknownError(): OutcomeUnknownError {
  return new OutcomeUnknownError(
    'The silo that was committing the transaction was lost before it answered, so all of it has ' +
      'happened or none of it has. Give it an idempotencyKey to have it retried safely.',
  );
}
