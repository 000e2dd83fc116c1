// A call with an idempotency key. Its method's outcome is stored with its effect, and a repeat gets
// that in place of the method: so interceptors see every call, and their refusal is not stored.

import {
  ConflictError,
  digest,
  isFormerDigest,
  NotFoundError,
  OverloadedError,
  ValidationError,
  withSortedKeys,
} from '#core';
import type { AppClock } from '../base/checked-clock.js';
import type { Claim } from '../extension.js';
import type { Incoming } from '../record/incoming.js';
import { type CallMarker, ERASED, REVOKED } from '../state/markers.js';
import { Answer } from '../transport/protocol.js';
import type { Failure, Turn } from '../turns/turn.js';
import { type CallKey, CallTurn } from './call-turn.js';
import type { Method } from './grain-type.js';
import type { Receiver } from './parts.js';

const RETENTION_MS = 24 * 3_600_000;

export function receiveKeyedCall(grain: Receiver, incoming: Incoming, method: Method): void {
  if (method.traits.isStream) {
    incoming.fail(new ValidationError(`${incoming.label} streams, so it takes no idempotencyKey.`));
    return;
  }
  const { markers } = grain.state;
  underLock(grain, incoming, (row) => {
    const key = new Key(grain, incoming, row);
    const turn = new CallTurn(grain, incoming, method, key);
    turn.isReady = false;
    grain.enqueue(turn);
    markers.lookUp<CallMarker>(row, (marker) => {
      if (turn.phase !== 'queued') return;
      turn.isOnce = turn.isWriter = !key.isRepeatOf(marker);
      turn.isReady = true;
      grain.silo.scheduler.schedule(grain.runner);
    });
  });
}

/** It waits for a copy that is running, and for nothing else: it is no turn. */
export function receiveRevocation(grain: Receiver, incoming: Incoming): void {
  const { markers } = grain.state;
  const codec = grain.silo.caller.roomyCodec;
  underLock(grain, incoming, (row) => {
    grain.held.add(incoming);
    markers.lookUp<CallMarker>(row, (marker) => {
      try {
        // After the last try nobody asks for the outcome, so only the key need stay.
        const isLast = incoming.extras?.claim?.[2] === Infinity;
        const isSpent = isLast ? !marker : hasAnswer(marker, incoming, grain.silo.clock);
        const args =
          isSpent && marker && (codec.restore(incoming.args, grain.instance) as unknown[]);
        const hasRun = args && marker[1] === hashOf(grain, args, marker);
        const hasThrown = marker?.[2] === Answer.error;
        const restore = hasThrown ? 'restoreError' : 'restore';
        const outcome = hasRun && [hasThrown, codec[restore](marker[3], grain.instance)];
        if (!isSpent && !grain.type.isStateless)
          mark(grain, incoming, row, [REVOKED, Answer.error, undefined], marker);
        const isErased = isSpent && marker?.[1] === ERASED;
        incoming.prepareValue(
          isErased ? [true, erasedError(incoming)] : outcome || undefined,
          codec,
        );
      } catch (error) {
        incoming.prepareError(error);
      }
      grain.held.delete(incoming);
      markers.unlock(row);
      grain.record.gate.hold(incoming, false);
    });
  });
}

/** A repeat of a call that is under way waits outside the mailbox, where it blocks nothing. */
function underLock(grain: Receiver, incoming: Incoming, then: (row: string) => void): void {
  const row = `k/${digest(`${incoming.method}\0${incoming.extras?.idempotencyKey}`)}`;
  grain.held.add(incoming);
  grain.state.markers.lock(row, () => {
    if (!grain.record.isOpen) return;
    grain.held.delete(incoming);
    // So that a copy cannot outlast the marker that stops it.
    if (grain.silo.clock.now() > (incoming.extras?.claim?.[3] ?? Infinity)) {
      incoming.fail(new OverloadedError(`${incoming.label} came too late, and did not run.`));
    }
    if (incoming.isEnded) grain.state.markers.unlock(row);
    else then(row);
  });
}

/** Whether the marker answers this call, which then must not run. */
function hasAnswer(
  marker: CallMarker | undefined,
  { extras }: Incoming,
  clock: AppClock,
): marker is CallMarker {
  if (marker === undefined) return false;
  if (marker[0] <= clock.sureNow() && !marker[4]) return false;
  const spent = marker[4]?.find((it) => isSameCall(it, extras?.claim))?.[2];
  const lastTry = spent ?? (marker[1] === REVOKED ? -1 : 0);
  return marker[2] !== Answer.error || (extras?.claim?.[2] ?? 0) <= lastTry;
}

function mark(
  grain: Receiver,
  { extras }: Incoming,
  row: string,
  outcome: [string, number, unknown],
  last: CallMarker | undefined,
): void {
  const { claim, keyRetentionMs = RETENTION_MS } = extras ?? {};
  const reviewAt = Math.ceil(grain.silo.clock.now() + Math.min(keyRetentionMs, 4e15));
  const claims = claim
    ? [...(last?.[4] ?? []).filter((it) => !isSameCall(it, claim)), claim]
    : last?.[4];
  grain.state.markers.write(
    row,
    claims ? [reviewAt, ...outcome, claims] : [reviewAt, ...outcome],
    last,
  );
}

function erasedError({ label }: Incoming): NotFoundError {
  return new NotFoundError(
    `${label} has run with this idempotencyKey, and its outcome was erased when the grain was ` +
      'deleted. It was not run again.',
  );
}

function isSameCall(a: Claim, b: Claim | undefined): boolean {
  return a[0] === b?.[0] && a[1] === b[1];
}

/** Arguments that the marker's call had, before a grain type was renamed, keep their old hash. */
function hashOf({ silo }: Receiver, args: unknown[], marker: CallMarker | undefined): string {
  const codec = silo.caller.roomyCodec;
  const bytes = codec.encode(withSortedKeys(args), 'args', 1);
  const [hash, stored] = [digest(bytes), marker?.[1]];
  if (!stored || stored === hash) return hash;
  return isFormerDigest(stored, bytes, codec, silo.tracker.view.catalog) ? stored : hash;
}

class Key implements CallKey {
  repeat: (() => unknown) | undefined = undefined;
  readonly #grain: Receiver;
  readonly #incoming: Incoming;
  readonly #row: string;
  #marker: CallMarker | undefined = undefined;
  #argsHash = '';
  /** What the method returned, where interceptors may answer otherwise. */
  #returned: [payload: unknown] | undefined = undefined;

  constructor(grain: Receiver, incoming: Incoming, row: string) {
    this.#grain = grain;
    this.#incoming = incoming;
    this.#row = row;
  }

  isRepeatOf(marker: CallMarker | undefined): boolean {
    this.#marker = marker;
    if (!hasAnswer(marker, this.#incoming, this.#grain.silo.clock)) return false;
    this.repeat = () => this.#replay(marker);
    return true;
  }

  setArguments(args: unknown[]): void {
    this.#returned = undefined;
    this.#argsHash = this.#incoming.extras?.argsHash ?? hashOf(this.#grain, args, this.#marker);
  }

  onReturned({ payload }: Incoming): void {
    this.#returned = [payload];
  }

  remember(turn: Turn, incoming: Incoming, failure: Failure | undefined): void {
    const outcome = this.repeat ? undefined : this.#outcomeOf(turn, incoming, failure);
    if (outcome) mark(this.#grain, incoming, this.#row, [this.#argsHash, ...outcome], this.#marker);
    const isReplayed =
      this.repeat && turn.method === 'ended' && this.#marker?.[1] === this.#argsHash;
    const isErased = this.repeat && turn.method === 'ended' && this.#marker?.[1] === ERASED;
    const isStored = isErased || (isReplayed ? this.#marker?.[2] : outcome?.[0]) === Answer.error;
    const asks = incoming.extras?.claim !== undefined || incoming.extras?.source === 'web';
    if (isStored && failure && asks) incoming.verdict = Answer.storedError;
  }

  release(): void {
    this.#grain.state.markers.unlock(this.#row);
  }

  #outcomeOf(turn: Turn, answer: Incoming, failure?: Failure): [number, unknown] | undefined {
    const thrown = turn.notes?.thrown;
    if (turn.method === 'unstarted') return undefined;
    if (thrown !== undefined) return [Answer.error, answer.origin.codec.captureError(thrown.error)];
    const stands =
      turn.fate === 'save' || (turn.fate === 'answer' && !(failure ?? turn.notes?.refused));
    if (this.#returned !== undefined && stands) return [Answer.value, this.#returned[0]];
    if (turn.notes?.refused && !stands) return undefined;
    return [failure === undefined ? answer.verdict : Answer.error, answer.payload];
  }

  #replay([, argsHash, verdict, payload]: CallMarker): unknown {
    const { label, extras } = this.#incoming;
    if (argsHash === ERASED) throw erasedError(this.#incoming);
    if (argsHash !== this.#argsHash) {
      throw new ConflictError(
        `${label} was called before with the idempotencyKey ` +
          `${JSON.stringify(extras?.idempotencyKey)}, but with other arguments.`,
      );
    }
    const outcome = this.#grain.silo.caller.roomyCodec.restore(payload, this.#grain.instance);
    if (verdict === Answer.error) throw outcome;
    return outcome;
  }
}
