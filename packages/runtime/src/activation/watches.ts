// A grain's watches. Each is evaluated again after a change, one evaluation at a time, and a result
// that differs is pushed once it is durable. Listeners that the method and the interceptors could
// not tell apart share their evaluations.

import { digest, packRecord, ValidationError } from '#core';
import type { Incoming } from '../record/incoming.js';
import { Answer } from '../transport/protocol.js';
import { Mode, type Turn } from '../turns/turn.js';
import { type Evaluated, Evaluation, streamError } from './evaluation.js';
import type { Method } from './grain-type.js';
import { Listener } from './listener.js';
import { Lull } from './lull.js';
import type { Receiver } from './parts.js';
import { packRequest, StandIn } from './stand-in.js';
import { receiveUnknown } from './successor.js';

export class Watches {
  readonly grain: Receiver;
  readonly lull: Lull;
  /** Rises whenever a result may have changed. */
  changeCount = 0;
  /** Rises with each writer that has waited its turn in the mailbox, and has ended. */
  servedCount = 0;
  readonly #byKey = new Map<unknown, Watch>();
  /** Those to look at next. */
  #stirred = new Set<Watch>();
  #lookedAtChange = 0;
  #isLookDue = false;

  constructor(grain: Receiver) {
    this.grain = grain;
    this.lull = new Lull(grain, () => this.stir());
  }

  get count(): number {
    return this.#byKey.size;
  }

  open(incoming: Incoming): void {
    const { type, silo } = this.grain;
    const method = type.methods.get(incoming.method);
    const refusal = method && refusalOf(incoming.label, method, type.isStateless);
    if (method === undefined) receiveUnknown(this.grain, incoming);
    else if (refusal !== undefined) incoming.fail(refusal);
    else {
      const request = packRequest(incoming);
      const key = silo.settings.interceptors.length === 0 ? digest(request) : incoming;
      const watch = this.#byKey.get(key) ?? new Watch(this, key, method, request);
      this.#byKey.set(key, watch);
      watch.add(incoming);
    }
  }

  onChange(ended: Turn | undefined): void {
    if (ended && ended.mode !== Mode.interleave && ended.mode !== Mode.background)
      this.servedCount += 1;
    this.changeCount += 1;
    if (this.count > 0) this.stir();
  }

  stir(watch?: Watch): void {
    if (watch !== undefined) this.#stirred.add(watch);
    if (this.#isLookDue) return;
    this.#isLookDue = true;
    queueMicrotask(() => this.#look());
  }

  forget(watch: Watch): void {
    this.#byKey.delete(watch.key);
    this.#stirred.delete(watch);
    this.stir();
  }

  close(finish: (incoming: Incoming) => void): void {
    for (const watch of this.#byKey.values()) watch.end(finish);
    this.lull.end();
  }

  #look(): void {
    this.#isLookDue = false;
    const hasChanged = this.#lookedAtChange !== this.changeCount;
    const due = [...(hasChanged ? this.#byKey.values() : this.#stirred)].filter((it) => it.isDue);
    this.#lookedAtChange = this.changeCount;
    this.#stirred = new Set();
    if (due.length === 0 || !this.grain.record.isServing) this.lull.end();
    else if (!this.#delaysSave() && this.lull.seek()) for (const watch of due) watch.evaluate();
    else this.#stirred = new Set(due);
  }

  /** Whether a save waits for an evaluation. Were others to start, it might wait for ever. */
  #delaysSave(): boolean {
    const { isSaveWaiting, suspended = [] } = this.grain.runner.mailbox;
    return isSaveWaiting && [...suspended].some((it) => it.isOpen && it instanceof Evaluation);
  }
}

interface Heard {
  /** The number of the last evaluation that began before it came, and may be too old for it. */
  since: number;
  /** A digest of the last value that it was sent. */
  value: string | undefined;
}

class Watch extends StandIn implements Evaluated {
  readonly key: unknown;
  readonly method: Method;
  readonly #watches: Watches;
  readonly #listeners = new Map<Listener, Heard>();
  /** From when an evaluation is asked for until its result is durable. */
  #pending: Incoming | undefined;
  #evaluationCount = 0;
  #seenChange: number;
  #seenServed: number;
  /** A listener lacks the latest value. */
  #isWanted = false;
  #expectsWriters = false;

  constructor(watches: Watches, key: unknown, method: Method, request: Uint8Array) {
    super(watches.grain, request);
    this.#watches = watches;
    this.key = key;
    this.method = method;
    this.#seenChange = watches.changeCount;
    this.#seenServed = watches.servedCount;
  }

  get isDue(): boolean {
    const isStale = this.#isWanted || this.#seenChange !== this.#watches.changeCount;
    if (!isStale || this.#pending !== undefined) return false;
    for (const listener of this.#listeners.keys()) if (listener.hasRoom) return true;
    return false;
  }

  add(incoming: Incoming): void {
    const want = (): void => {
      this.#isWanted = true;
      this.#watches.stir(this);
    };
    const listener = new Listener(incoming, { onRoom: want, onGone: () => this.#remove(listener) });
    this.#listeners.set(listener, { since: this.#evaluationCount, value: undefined });
    want();
  }

  evaluate(): void {
    const { grain, servedCount } = this.#watches;
    this.#pending = this.makeCall();
    // The watchdog is costly, and a method that never ends shows that the first time.
    if (this.#evaluationCount > 0) delete this.#pending.extras?.hasMetSilence;
    // It goes before the calls that wait, but once for each, so that neither starves the other.
    const isFirst = this.#seenServed !== servedCount;
    grain.enqueue(new Evaluation(grain, this.#pending, this, this.#expectsWriters), isFirst);
  }

  onStart(): boolean {
    const watches = this.#watches;
    if (watches.lull.isPast) {
      this.#seenChange = -1;
      this.#rest();
      return false;
    }
    this.#evaluationCount += 1;
    this.#seenServed = watches.servedCount;
    this.#seenChange = watches.changeCount;
    this.#isWanted = this.#expectsWriters = false;
    return true;
  }

  onVoid(waitsForChange: boolean): void {
    this.#expectsWriters = true;
    if (!waitsForChange) this.#seenChange = -1;
    this.#rest();
  }

  answer(call: Incoming): void {
    this.#rest();
    const bytes = packRecord(call.payload);
    const value = digest(bytes);
    for (const [listener, heard] of this.#listeners) {
      if (heard.since === this.#evaluationCount) continue;
      if (call.verdict !== Answer.value) listener.failAs(call);
      else if (heard.value !== value && listener.hasRoom) {
        heard.value = value;
        listener.push(bytes);
      }
    }
  }

  end(finish: (incoming: Incoming) => void): void {
    for (const listener of this.#listeners.keys()) listener.end(finish);
  }

  #rest(): void {
    this.#pending = undefined;
    this.#watches.stir(this);
  }

  #remove(listener: Listener): void {
    this.#listeners.delete(listener);
    if (this.#listeners.size > 0) return;
    this.#pending?.cancel();
    this.#watches.forget(this);
  }
}

function refusalOf(label: string, method: Method, isStateless: boolean): Error | undefined {
  if (method.traits.isStream) return streamError(label);
  if (method.reads !== undefined && !isStateless) return undefined;
  const cause = isStateless ? 'is of a stateless grain' : 'is not @readOnly';
  return new ValidationError(`${label} ${cause}, so it cannot be watched.`);
}
