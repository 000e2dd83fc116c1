// A caller's connection to one silo. It knows which calls were written, and so which may have run.

import Denque from 'denque';
import { messageOf, type Socket, type SocketListener, type Testimony, unpackFrame } from '#core';
import type { Environment } from '../base/environment.js';
import type { Member } from '../membership/view.js';
import type { ViewTracker } from '../membership/view-tracker.js';
import { CallTable } from '../transport/call-table.js';
import { FrameWriter } from '../transport/frame-writer.js';
import { greet } from '../transport/handshake.js';
import { Answer, Ask, SEEN, type Trail } from '../transport/protocol.js';
import type { Call, Link, LinkEvents, Route } from './call.js';

/** Longer than the grace before an eviction, so only a dead connection is this quiet. */
const SILENCE_MAX_MS = 20_000;
const FROZEN_AFTER_MS = 8_000;
const PING_AFTER_MS = 2_000;
const PULSES_PER_PING = 5;
/** A ping has gone unanswered. A call that is kept back can still go to another silo. */
const DOUBT_AFTER_MS = 3_000;

export class PeerLink implements Link, SocketListener {
  readonly siloId: string;
  isOpen = true;
  closedAt = 0;
  /** Why no connection was made. */
  failure: string | undefined;
  readonly #environment: Environment;
  readonly #events: LinkEvents;
  readonly #unwritten = new Denque<Call>();
  readonly #written = new CallTable<Call>();
  readonly #flushing = new Map<string, Route>();
  #socket: Socket | undefined;
  #writer: FrameWriter | undefined;
  #quietMs = 0;
  #pulses = 0;
  #isRetired = false;

  constructor(environment: Environment, member: Member, tracker: ViewTracker, events: LinkEvents) {
    this.siloId = member.id;
    this.#environment = environment;
    this.#events = events;
    this.#connect(member.description.address, tracker).catch((error: unknown) => {
      this.failure = `${member.description.address} cannot be reached: ${messageOf(error)}`;
      this.close();
    });
  }

  get isConnected(): boolean {
    return this.#writer !== undefined;
  }

  get #takesCalls(): boolean {
    if (this.#socket?.isClosing) return false;
    return (
      this.#writer?.isCongested === false && this.#quietMs < DOUBT_AFTER_MS && !this.#isRetired
    );
  }

  send(call: Call): void {
    const writer = this.#writer;
    if (writer !== undefined && this.#takesCalls && this.#unwritten.isEmpty()) {
      this.#write(writer, call, call.timeoutMs);
    } else this.#unwritten.push(call);
  }

  cancel(call: Call): void {
    if (this.#written.take(call.id)) this.#writer?.write(Ask.cancel, call.id);
    while (this.#unwritten.peekFront()?.isDone) this.#unwritten.shift();
  }

  flush(route: Route): void {
    this.#flushing.set(`${route.type}/${route.key}`, route);
    // The route's unwritten calls would follow the flush, and so overtake those refused.
    for (let left = this.#unwritten.length; left > 0; left--) {
      const call = this.#unwritten.shift() as Call;
      if (call.route !== route) this.#unwritten.push(call);
      else if (!call.isDone) this.#events.onRefusal(call, Answer.redirect, undefined);
    }
    this.#writer?.write(Ask.flush, route.type, route.key);
  }

  probe(call: Call, trail: Trail): void {
    if (this.#written.get(call.id)) this.#writer?.write(Ask.probe, call.id, trail);
  }

  grant(call: Call, creditBytes: number): void {
    if (this.#written.get(call.id)) this.#writer?.write(Ask.credit, call.id, creditBytes);
  }

  /** Its silo is gone. Answers may still arrive, but a call written now could only be lost. */
  retire(): void {
    this.#isRetired = true;
  }

  /** Call about every `periodMs`. Counting calls, not time, excuses this side's own stalls. */
  checkPulse(periodMs: number): void {
    this.#quietMs += periodMs;
    if (this.#quietMs >= SILENCE_MAX_MS) this.close();
    // Also while answers trickle in, or the silo would take this side for frozen.
    else if (this.#quietMs >= PING_AFTER_MS || ++this.#pulses % PULSES_PER_PING === 0) {
      this.#writer?.write(Ask.ping);
    }
  }

  onFrame(frame: Uint8Array): void {
    this.#quietMs = 0;
    try {
      const fields = unpackFrame(frame);
      for (let at = 0; at < fields.length && this.isOpen; at += 3) {
        this.#onAnswer(fields[at], fields[at + 1], fields[at + 2]);
      }
    } catch {
      this.close();
    }
    if (!this.#unwritten.isEmpty()) this.#writeBacklog();
  }

  onClose(): void {
    this.close();
  }

  close(mayHaveRun = true): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.closedAt = this.#environment.systemClock.monotonic();
    this.#writer?.flush();
    this.#writer = undefined;
    this.#socket?.destroy();
    const isSilent = mayHaveRun && this.#quietMs >= FROZEN_AFTER_MS;
    for (const call of this.#written.drain()) {
      if (isSilent) this.#events.onSilence(call);
      else this.#events.onLost(call, mayHaveRun);
    }
    for (const call of this.#unwritten.toArray()) {
      if (!call.isDone) this.#events.onLost(call, false);
    }
    for (const route of this.#flushing.values()) this.#events.onFlushed(route);
    this.#unwritten.clear();
    this.#flushing.clear();
  }

  async #connect(address: string, tracker: ViewTracker): Promise<void> {
    const environment = this.#environment;
    const credentials = tracker.credentialsFor(this.siloId);
    const socket = await environment.network.dial(address);
    this.#socket = socket;
    const greeted = greet(environment, socket, credentials, () => this);
    if (!this.isOpen) socket.destroy();
    await greeted;
    if (!this.isOpen) return;
    this.#quietMs = 0;
    this.#writer = new FrameWriter(socket, environment.systemClock, () => this.#writeBacklog());
    this.#writer.witness = environment.store.witness;
    this.#writeBacklog();
  }

  #writeBacklog(): void {
    const now = this.#environment.systemClock.monotonic();
    while (this.#writer !== undefined && this.#takesCalls && !this.#unwritten.isEmpty()) {
      const call = this.#unwritten.shift() as Call;
      if (call.isDone) continue;
      call.timeoutMs &&= Math.max(1, Math.ceil(call.deadline - now));
      this.#write(this.#writer, call, call.timeoutMs);
    }
  }

  #write(writer: FrameWriter, call: Call, timeoutMs: number): void {
    this.#written.set(call.id, call);
    const { id, type, key, method, args, extras } = call;
    writer.fields.push(Ask.call, id, type, key, method, args, timeoutMs, extras ?? null);
    writer.wrote(call.sizeBytes);
  }

  #onAnswer(tag: unknown, id: unknown, payload: unknown): void {
    if (
      tag === Answer.value ||
      tag === Answer.error ||
      tag === Answer.stream ||
      tag === Answer.storedError
    ) {
      const call = this.#written.take(id as number);
      if (call !== undefined) this.#events.onAnswer(call, tag, payload);
    } else if (tag === Answer.redirect || tag === Answer.unknown) {
      const call = this.#written.take(id as number);
      const hint = typeof payload === 'string' ? payload : undefined;
      if (call !== undefined) this.#events.onRefusal(call, tag, hint);
    } else if (tag === Answer.push) {
      this.#written.get(id as number)?.subscriber?.onPush(payload as Uint8Array);
    } else if (tag === Answer.flushed) {
      const route = this.#flushing.get(`${id}/${payload}`);
      this.#flushing.delete(`${id}/${payload}`);
      if (route !== undefined) this.#events.onFlushed(route);
    } else if (tag === SEEN) this.#environment.store.witness.hear(id as Testimony);
    else if (tag === Answer.goodbye) this.close(false);
    else if (tag !== Answer.pong) this.close();
  }
}
