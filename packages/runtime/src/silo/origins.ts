// The two ways into a silo: a peer's connection, and its own client. Once one of a caller's calls
// to a grain is refused, so are the rest, until the caller says that it has seen the refusal.

import {
  type Codec,
  grainId,
  isSystemType,
  type Socket,
  type SocketListener,
  type Testimony,
  unpackFrame,
} from '#core';
import type { Call, Link, Route } from '../directory/call.js';
import { Incoming, type Origin } from '../record/incoming.js';
import type { SiloParts } from '../record/silo-parts.js';
import { CallTable } from '../transport/call-table.js';
import { isSubscription } from '../transport/credit.js';
import { FrameWriter } from '../transport/frame-writer.js';
import {
  Answer,
  Ask,
  type CallExtras,
  type Refusal,
  SEEN,
  type Trail,
} from '../transport/protocol.js';
import type { Records } from './records.js';

/** While a caller leaves this much unread, no more of its calls start. */
const BEHIND_BYTES = 256 * 1024 * 1024;
/** If calls that had started bring it to this much, it is cut off. */
const UNREAD_BYTES_MAX = 512 * 1024 * 1024;
const CALL_FIELDS = 8;
/** A caller pings every few seconds, unless it is frozen. */
const SILENCE_MAX_MS = 20_000;

export class RemoteOrigin implements Origin, SocketListener {
  readonly isLocal = false;
  readonly closeListeners = new Set<() => void>();
  readonly codec: Codec;
  readonly #silo: SiloParts;
  readonly #records: Records;
  readonly #socket: Socket;
  readonly #writer: FrameWriter;
  readonly #unanswered = new CallTable<Incoming>();
  readonly #refused = new Map<string, string | undefined>();
  readonly #onClosed: () => void;
  #isOpen = true;
  #quietMs = 0;
  #unreadBytes = 0;

  constructor(silo: SiloParts, records: Records, socket: Socket, onClosed: () => void) {
    this.#onClosed = onClosed;
    this.codec = silo.caller.codec;
    this.#silo = silo;
    this.#records = records;
    this.#socket = socket;
    this.#writer = new FrameWriter(socket, silo.systemClock, () => socket.resume());
  }

  get isFarBehind(): boolean {
    return this.#writer.isCongested && this.#socket.bufferedBytes > BEHIND_BYTES;
  }

  answer(incoming: Incoming): void {
    count(this.#silo, incoming);
    this.#write(incoming, incoming.verdict, incoming.payload, incoming.payloadBytes);
  }

  push({ ticket }: Incoming, bytes: Uint8Array): void {
    this.#send(Answer.push, ticket, bytes, bytes.length);
  }

  refuse(incoming: Incoming, refusal: Refusal, hint: string | undefined): void {
    this.#refused.set(grainId(incoming.type, incoming.key), hint);
    this.#write(incoming, refusal, hint, 0);
  }

  onFrame(frame: Uint8Array): void {
    if (!this.#isOpen) return;
    this.#quietMs = 0;
    try {
      this.#read(unpackFrame(frame), frame.length);
    } catch (err) {
      this.#silo.log.warn({ err }, 'A peer sent a malformed frame, so its connection is closed.');
      this.destroy();
    }
  }

  onClose(): void {
    this.#isOpen = false;
    for (const incoming of this.#unanswered.drain()) this.#cancel(incoming);
    this.#endStreams();
    this.#onClosed();
  }

  /** Call about every `periodMs`. Counting calls, not time, excuses this side's own stalls. */
  checkPulse(periodMs: number): void {
    // One that is catching up on its answers is not listened to meanwhile.
    const isReading = this.#socket.bufferedBytes < this.#unreadBytes;
    this.#unreadBytes = this.#socket.bufferedBytes;
    this.#quietMs = isReading ? 0 : this.#quietMs + periodMs;
    if (this.#quietMs >= SILENCE_MAX_MS) this.#endStreams();
  }

  /** Closes after the answers so far. `isClean` vouches that no other call has run. */
  end(isClean: boolean): void {
    if (isClean) this.#writer.write(Answer.goodbye, null, null);
    this.#writer.flush();
    this.#isOpen = false;
    this.#socket.end();
  }

  destroy(): void {
    this.#isOpen = false;
    this.#socket.destroy();
  }

  #endStreams(): void {
    for (const listener of this.closeListeners) listener();
  }

  #read(fields: unknown[], frameBytes: number): void {
    const [arrivedAt, now] = [this.#silo.systemClock.monotonic(), this.#silo.clock.now()];
    const bytesEach = Math.ceil((frameBytes * CALL_FIELDS) / Math.max(CALL_FIELDS, fields.length));
    for (let at = 0; at < fields.length; ) {
      const tag = fields[at];
      if (tag === Ask.call) {
        this.#onCall(fields, at, bytesEach, arrivedAt, now);
        at += CALL_FIELDS;
      } else if (tag === Ask.cancel) {
        const incoming = this.#unanswered.take(fields[at + 1] as number);
        if (incoming !== undefined) this.#cancel(incoming);
        at += 2;
      } else if (tag === Ask.flush) {
        this.#refused.delete(`${fields[at + 1]}/${fields[at + 2]}`);
        this.#writer.write(Answer.flushed, fields[at + 1], fields[at + 2]);
        at += 3;
      } else if (tag === Ask.probe) {
        const incoming = this.#unanswered.get(fields[at + 1] as number);
        incoming?.handler?.onProbe?.(fields[at + 2] as Trail);
        at += 3;
      } else if (tag === Ask.credit) {
        const incoming = this.#unanswered.get(fields[at + 1] as number);
        incoming?.handler?.onCredit?.(Number(fields[at + 2]));
        at += 3;
      } else if (tag === Ask.ping) {
        this.#writer.write(Answer.pong, null, null);
        at += 1;
      } else if (tag === SEEN) {
        // Only a silo says this, and only a silo needs to hear it.
        this.#writer.witness = this.#silo.environment.store.witness;
        this.#writer.witness.hear(fields[at + 1] as Testimony);
        at += 3;
      } else throw new TypeError('A message has an unknown tag.');
    }
  }

  #onCall(fields: unknown[], at: number, sizeBytes: number, arrivedAt: number, now: number): void {
    const id = fields[at + 1];
    const type = fields[at + 2];
    const key = fields[at + 3];
    const method = fields[at + 4];
    const timeoutMs = fields[at + 6];
    const extras = fields[at + 7];
    const hasNames =
      typeof type === 'string' && typeof key === 'string' && typeof method === 'string';
    const hasNumbers = typeof id === 'number' && typeof timeoutMs === 'number';
    if (!hasNames || !hasNumbers || key === '' || typeof extras !== 'object') {
      throw new TypeError('A call lacks a field, or has one of the wrong type.');
    }
    const args = fields[at + 5];
    const more = (extras ?? undefined) as CallExtras | undefined;
    const incoming = new Incoming(
      this,
      id,
      type,
      key,
      method,
      args,
      more,
      sizeBytes,
      arrivedAt,
      timeoutMs,
    );
    this.#unanswered.set(id, incoming);
    this.#records.heldCalls.add(sizeBytes);
    if (this.#refused.size > 0 && this.#refused.has(grainId(type, key))) {
      incoming.refuse(Answer.redirect, this.#refused.get(grainId(type, key)));
    } else this.#records.deliver(incoming, now);
  }

  #cancel(incoming: Incoming): void {
    this.#records.heldCalls.remove(incoming.sizeBytes);
    incoming.cancel();
  }

  #write(incoming: Incoming, tag: number, payload: unknown, sizeBytes: number): void {
    const isHeld = this.#unanswered.take(incoming.ticket as number) !== undefined;
    if (isHeld) this.#records.heldCalls.remove(incoming.sizeBytes);
    this.#send(tag, incoming.ticket, payload, sizeBytes);
  }

  #send(tag: number, id: unknown, payload: unknown, sizeBytes: number): void {
    if (!this.#isOpen) return;
    const writer = this.#writer;
    writer.fields.push(tag, id, payload);
    writer.wrote(sizeBytes);
    if (!writer.isCongested) return;
    // A caller that does not read its answers is not listened to.
    if (this.#socket.bufferedBytes > UNREAD_BYTES_MAX) this.destroy();
    else this.#socket.pause();
  }
}

export class LocalOrigin implements Origin, Link {
  readonly isLocal = true;
  readonly isFarBehind = false;
  readonly closeListeners = new Set<() => void>();
  readonly isOpen = true;
  readonly codec: Codec;
  readonly #silo: SiloParts;
  readonly #records: Records;

  constructor(silo: SiloParts, records: Records) {
    this.codec = silo.caller.codec;
    this.#silo = silo;
    this.#records = records;
  }

  get siloId(): string {
    return this.#silo.membership.id;
  }

  send(call: Call): void {
    const { type, key, method, extras, sizeBytes, timeoutMs } = call;
    const arrivedAt =
      timeoutMs === 0 ? this.#silo.systemClock.monotonic() : call.deadline - timeoutMs;
    // A method may change its arguments, and a retry needs them as they were.
    const args = call.isRetryable ? this.#copy(call.args) : call.args;
    const incoming = new Incoming(
      this,
      call,
      type,
      key,
      method,
      args,
      extras,
      sizeBytes,
      arrivedAt,
      timeoutMs,
    );
    call.ticket = incoming;
    // A system grain acts on a call as it receives it, which must not be in its caller's stack.
    if (!isSystemType(type)) this.#records.deliver(incoming);
    else this.#records.deliverSoon(incoming);
  }

  cancel(call: Call): void {
    (call.ticket as Incoming).cancel();
  }

  flush(route: Route): void {
    // Refusals of what is already on its way to the record come first.
    this.#records.deliverSoon(() => this.#silo.caller.router.onFlushed(route));
  }

  probe(call: Call, trail: Trail): void {
    (call.ticket as Incoming).handler?.onProbe?.(trail);
  }

  grant(call: Call, creditBytes: number): void {
    (call.ticket as Incoming).handler?.onCredit?.(creditBytes);
  }

  push({ ticket }: Incoming, bytes: Uint8Array): void {
    (ticket as Call).subscriber?.onPush(bytes);
  }

  answer(incoming: Incoming): void {
    count(this.#silo, incoming);
    // A refusal takes no turn, so a caller that keeps trying would never let the event loop go.
    if (incoming.verdict === Answer.error && incoming.handler === undefined) {
      this.#silo.systemClock.defer(() => this.#hand(incoming));
    } else this.#hand(incoming);
  }

  refuse(incoming: Incoming, refusal: Refusal, hint: string | undefined): void {
    this.#silo.caller.router.onRefusal(incoming.ticket as Call, refusal, hint);
  }

  #hand({ ticket, verdict, payload }: Incoming): void {
    this.#silo.caller.router.onAnswer(ticket as Call, verdict, payload);
  }

  #copy(args: unknown): unknown {
    return Array.isArray(args) ? this.#silo.caller.roomyCodec.captureArguments(args) : args;
  }
}

function count({ counters, systemClock }: SiloParts, incoming: Incoming): void {
  const { type, extras, verdict, arrivedAt } = incoming;
  if (isSystemType(type) || extras?.kind === 'wake' || isSubscription(extras?.kind)) return;
  const hasFailed = verdict === Answer.error || verdict === Answer.storedError;
  counters.onCall(systemClock.monotonic() - arrivedAt, hasFailed);
}
