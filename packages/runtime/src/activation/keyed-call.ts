// A call with an idempotency key. Its outcome is stored with its effect, and a repeat gets that.

import { hash } from 'node:crypto';
import { ConflictError, ValidationError } from '#core';
import type { Incoming } from '../cell/incoming.js';
import { Answer, type Verdict } from '../transport/protocol.js';
import type { Activation } from './activation.js';
import { CallTurn } from './call-turn.js';
import type { Method } from './grain-type.js';
import { type CallMarker, Markers } from './markers.js';

const RETENTION_MS = 24 * 3_600_000;

export function receiveKeyedCall(activation: Activation, incoming: Incoming, method: Method): void {
  const { host } = activation.cell;
  if (method.traits.isStream) {
    host.fail(
      incoming,
      new ValidationError(`${incoming.label} streams, so it takes no idempotencyKey.`),
    );
    return;
  }
  const markers = Markers.of(activation);
  const key = `k/${digest(`${method.name}\0${incoming.extras?.idempotencyKey}`)}`;
  // A repeat of a call that is under way waits outside the mailbox, where it blocks nothing.
  const parts = activation.use();
  parts.held ??= new Set();
  parts.held.add(incoming);
  markers.lock(key, () => {
    if (!activation.cell.isOpen) return;
    parts.held?.delete(incoming);
    if (incoming.isEnded) return markers.unlock(key);
    const turn = new KeyedTurn(activation, incoming, method, key);
    activation.enqueue(turn);
    markers.lookUp<CallMarker>(key, (marker) => turn.onLookedUp(marker));
  });
}

class KeyedTurn extends CallTurn {
  readonly #key: string;
  #marker: CallMarker | undefined;
  #args: unknown[] = [];
  #argsHash = '';

  constructor(activation: Activation, incoming: Incoming, method: Method, key: string) {
    super(activation, incoming, method);
    this.#key = key;
    this.isReady = false;
    this.isGuarded = !method.isReadOnly;
  }

  onLookedUp(marker: CallMarker | undefined): void {
    const { activation } = this;
    this.#marker = marker;
    this.isReady = true;
    if (this.isQueued) activation.scheduler.schedule(activation);
    else if (activation.cell.isOpen) Markers.of(activation).unlock(this.#key);
  }

  override isMoot(now: number): boolean {
    if (!super.isMoot(now) && !this.#answerFromMarker()) return false;
    Markers.of(this.activation).unlock(this.#key);
    return true;
  }

  override accept(value: unknown): void {
    const { codec } = this.activation.cell.host;
    this.incoming.prepare(Answer.value, codec.capture(value, 'result'), codec.lastSizeBytes);
  }

  override withdraw(): void {
    super.withdraw();
    if (this.isReady) Markers.of(this.activation).unlock(this.#key);
  }

  protected override arguments(): unknown[] {
    return this.#args;
  }

  protected override beforeAnswer(): void {
    const { verdict, payload, extras } = this.incoming;
    const markers = Markers.of(this.activation);
    const now = this.activation.cell.host.clock.now();
    const reviewAt = Math.ceil(now + Math.min(extras?.keyRetentionMs ?? RETENTION_MS, 4e15));
    markers.write(this.#key, [reviewAt, this.#argsHash, verdict, payload], this.#marker);
    markers.unlock(this.#key);
    this.incoming.verdict = this.#asStored(verdict);
  }

  #asStored(verdict: Verdict): Verdict {
    const isAsked = this.incoming.extras?.tellsStored === true;
    return isAsked && verdict === Answer.error ? Answer.storedError : verdict;
  }

  /** Returns whether the call has had its answer without running. */
  #answerFromMarker(): boolean {
    const { activation, incoming } = this;
    const { cell } = activation;
    try {
      this.#args = super.arguments();
      this.#argsHash = digest(cell.host.caller.roomyCodec.encode(sorted(this.#args), 'args', 1));
      const marker = this.#marker;
      if (marker === undefined || marker[0] <= cell.host.clock.now()) return false;
      if (marker[1] !== this.#argsHash) {
        throw new ConflictError(
          `${this.label} was called before with the idempotencyKey ` +
            `${JSON.stringify(incoming.extras?.idempotencyKey)}, but with other arguments.`,
        );
      }
      cell.gate(incoming.prepare(this.#asStored(marker[2] as Verdict), marker[3], 0));
    } catch (error) {
      cell.host.fail(incoming, error);
    }
    return true;
  }
}

function digest(data: string | Uint8Array): string {
  return hash('sha256', data, 'base64url').slice(0, 27);
}

/** The same arguments, whatever the order of their objects' keys. */
function sorted(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sorted);
  if (typeof value !== 'object' || value === null) return value;
  if (Object.getPrototypeOf(value) !== Object.prototype) return value;
  const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(entries.map(([name, field]) => [name, sorted(field)]));
}
