// The calls that one piece of code makes in an attempt: the transaction's function, or a turn of a
// participant. It learns which silos they reached, keeps those locks alive, and notes the first failure.

import {
  ClosedError,
  ConflictError,
  DeactivatedError,
  ignore,
  LimitError,
  OutcomeUnknownError,
  type ReferenceBinder,
  SerializationError,
  ValidationError,
} from '#core';
import type { CallScope, ExtensionClient, ScopedCall, SentCall } from '#runtime/extension';
import {
  GRAINS_MAX,
  type Part,
  type Reply,
  Status,
  TICKS_PER_RENEWAL,
  tell,
  UNANSWERED,
  type Within,
} from '../protocol.js';
import type { Ticker, Ticking } from '../ticker.js';

/** A call that cannot be sent for one of these is the code's own mistake, and so an outcome. */
const MISUSES = [ValidationError, SerializationError, LimitError];

export interface Failure {
  readonly status: Status;
  readonly error: unknown;
}

export interface BranchOwner {
  readonly client: ExtensionClient;
  readonly ticker: Ticker;
  /** A participant's call may fail for its own silo's sake, where another attempt would not. */
  readonly isParticipant: boolean;
  onFailure?(): void;
  /** A call that was under way at a failure has reached these silos. */
  onStrays(parts: Part[], attempt: string): void;
}

export function conflict(): Failure {
  const message = 'This attempt of the transaction met a conflict. It is undone, and is run again.';
  return { status: Status.conflict, error: new ConflictError(message) };
}

export class Branch implements CallScope, Ticking {
  readonly within: Within;
  failure: Failure | undefined = undefined;
  readonly #owner: BranchOwner;
  /** Few attempts reach many silos, so a list is quicker than a map. */
  readonly #parts: Part[] = [];
  /** With what rejects each. */
  #pending: Map<SentCall, (error: unknown) => void> | undefined = undefined;
  #onQuiet: (() => void) | undefined = undefined;
  #isClosed = false;
  #ticks = 0;

  constructor(owner: BranchOwner, within: Within) {
    this.#owner = owner;
    this.within = within;
  }

  /** With the silos of the calls that are under way. */
  get parts(): Part[] {
    for (const call of this.#pending?.keys() ?? []) this.#noteUnanswered(call);
    return this.#parts;
  }

  call(call: ScopedCall): Promise<unknown> {
    const answer = new Promise((resolve, reject) => {
      if (this.failure !== undefined) reject(this.failure.error);
      else if (this.#isClosed) reject(outlivedError(call.label));
      else this.#send(call, resolve, reject);
    });
    // Its failure is the transaction's, whether or not anyone awaits it.
    answer.catch(ignore);
    return answer;
  }

  onMisuse(error: unknown): void {
    if (!this.#isClosed) this.fail({ status: Status.thrown, error });
  }

  /** Its code has returned. Calls back once its calls, and any that they lead to, are answered. */
  close(callback: () => void): void {
    if (this.failure === undefined && this.#pending?.size) {
      this.#onQuiet = (): void => this.#owner.client.systemClock.defer(() => this.close(callback));
      return;
    }
    this.#isClosed = true;
    callback();
  }

  /** Its locks are another's to keep alive, or are gone. */
  forget(): void {
    if (this.#pending !== undefined) this.#owner.ticker.delete(this);
  }

  fail(failure: Failure): void {
    if (this.failure !== undefined) return;
    this.failure = failure;
    for (const [call, reject] of this.#pending ?? []) {
      reject(failure.error);
      call.withdraw(failure.error);
    }
    this.#owner.onFailure?.();
    this.#beQuiet();
  }

  /** What its own code has thrown stands for the error of a call that it has caught. */
  failWith(status: Status, error: unknown): void {
    if (this.failure?.status === Status.thrown) this.failure = { status: Status.thrown, error };
    else this.fail({ status, error });
  }

  add(part: Part): void {
    const [siloId, stamp, grainCount, hasChanges] = part;
    const known = this.#parts.find(([each]) => each === siloId);
    if (known === undefined) this.#parts.push(part);
    else if (known[1] === UNANSWERED || known[1] === stamp) {
      known[1] = stamp;
      known[2] = Math.max(known[2], grainCount);
      known[3] ||= hasChanges;
    } else if (stamp !== UNANSWERED) this.fail(conflict());
  }

  tick(): void {
    const [attempt] = this.within;
    // A cycle that runs through plain calls shows at no lock.
    if (++this.#ticks > 1)
      for (const call of [...(this.#pending?.keys() ?? [])]) call.probe(attempt);
    if (this.#ticks % TICKS_PER_RENEWAL !== 0) return;
    for (const [siloId, stamp] of this.parts) {
      tell(this.#owner.client, siloId, ['renew', attempt]).then((isKept) => {
        if (!isKept && stamp !== UNANSWERED && !this.#isClosed) this.fail(conflict());
      }, ignore);
    }
  }

  #send(
    call: ScopedCall,
    resolve: (value: unknown) => void,
    reject: (error: unknown) => void,
  ): void {
    const onReply = (reply: unknown): void => {
      const value = this.#onReply(reply as Reply, call.binder);
      if (this.failure === undefined) resolve(value);
      this.#onEnd(sent);
    };
    const onError = (error: unknown): void => {
      this.#noteUnanswered(sent);
      if (this.failure !== undefined) this.#owner.onStrays(this.#parts, this.within[0]);
      else this.fail(this.#refusalOf(error));
      this.#onEnd(sent);
    };
    let sent: SentCall;
    try {
      checkCall(call);
      // In a later microtask, since a call may end before `send` has returned.
      const later = (handle: (outcome: unknown) => void) => (outcome: unknown) =>
        sent === undefined ? queueMicrotask(() => handle(outcome)) : handle(outcome);
      sent = call.send(this.within, this.within[1], later(onReply), later(onError));
    } catch (error) {
      const isMisuse = MISUSES.some((type) => error instanceof type);
      this.fail(isMisuse ? { status: Status.thrown, error } : this.#refusalOf(error));
      reject(error);
      return;
    }
    if (this.#pending === undefined) this.#owner.ticker.add(this);
    this.#pending ??= new Map();
    this.#pending.set(sent, reject);
  }

  #onReply([status, outcome, parts = []]: Reply, binder: ReferenceBinder): unknown {
    const { codec } = this.#owner.client;
    if (this.failure !== undefined) return this.#owner.onStrays(parts, this.within[0]);
    for (const part of parts) this.add(part);
    if (this.failure !== undefined) return this.#owner.onStrays(parts, this.within[0]);
    if (status === Status.conflict) return this.fail(conflict());
    if (status !== Status.done)
      return this.fail({ status, error: codec.restoreError(outcome, binder) });
    try {
      if (this.#parts.reduce((sum, part) => sum + part[2], 0) > GRAINS_MAX) throw tooManyError();
      return codec.restore(outcome, binder);
    } catch (error) {
      return this.fail({ status: Status.refused, error });
    }
  }

  #onEnd(call: SentCall): void {
    this.#pending?.delete(call);
    if (this.#pending?.size === 0) this.#beQuiet();
  }

  #beQuiet(): void {
    const onQuiet = this.#onQuiet;
    this.#onQuiet = undefined;
    onQuiet?.();
  }

  #noteUnanswered({ siloId }: SentCall): void {
    if (siloId !== undefined) this.add([siloId, UNANSWERED, 0, false]);
  }

  #refusalOf(error: unknown): Failure {
    const isOwn = error instanceof ClosedError || error instanceof DeactivatedError;
    const passes = error instanceof OutcomeUnknownError || (isOwn && this.#owner.isParticipant);
    return passes ? conflict() : { status: Status.refused, error };
  }
}

function checkCall({ label, hasKey, isStream }: ScopedCall): void {
  if (isStream) throw new ValidationError(`${label} streams, so it cannot be in a transaction.`);
  if (!hasKey) return;
  throw new ValidationError(
    `${label} is in a transaction, so it takes no idempotencyKey. Give the key to the transaction.`,
  );
}

export function tooManyError(): LimitError {
  return new LimitError(
    `A transaction may take ${GRAINS_MAX.toLocaleString('en')} grains. Split it, or use a durable job.`,
  );
}

function outlivedError(label: string): DeactivatedError {
  return new DeactivatedError(
    `${label} was called by code that has outlived its transaction, and did not run. Await it.`,
  );
}
