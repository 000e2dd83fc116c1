// One subscriber, as its grain holds it: a call that stays open, and the credit that it has left.

import { packRecord, unpackRecord } from '#core';
import type { Handler, Incoming } from '../record/incoming.js';
import { costOf, type SubscriptionKind, WINDOW_BYTES } from '../transport/credit.js';
import { Answer } from '../transport/protocol.js';

export interface ListenerEvents {
  /** It had run out of credit, and has some again. */
  onRoom(): void;
  onGone(): void;
}

export class Listener implements Handler {
  readonly incoming: Incoming;
  readonly #events: ListenerEvents;
  #creditBytes = WINDOW_BYTES;

  constructor(incoming: Incoming, events: ListenerEvents) {
    this.incoming = incoming;
    this.#events = events;
    incoming.handler = this;
    incoming.origin.closeListeners.add(this.#onSilence);
  }

  get hasRoom(): boolean {
    return this.#creditBytes > 0 && !this.incoming.isEnded;
  }

  push(bytes: Uint8Array): void {
    const { incoming } = this;
    this.#creditBytes -= costOf(incoming.extras?.kind as SubscriptionKind, bytes);
    incoming.origin.push?.(incoming, bytes);
  }

  /** `finish` answers or refuses its call. */
  end(finish: (incoming: Incoming) => void): void {
    this.onCancel();
    finish(this.incoming);
  }

  /** Ends it with a copy of the error that a call on its behalf was answered with. */
  failAs({ verdict, payload }: Incoming): void {
    this.end((it) => it.prepare(verdict, unpackRecord(packRecord(payload)), 0).onDurable());
  }

  onCredit(creditBytes: number): void {
    const hadRoom = this.hasRoom;
    this.#creditBytes = Math.min(WINDOW_BYTES, this.#creditBytes + creditBytes);
    if (!hadRoom && this.hasRoom) this.#events.onRoom();
  }

  onCancel(): void {
    if (this.incoming.origin.closeListeners.delete(this.#onSilence)) this.#events.onGone();
  }

  /** If its process was only frozen, it subscribes again when it reads this. */
  readonly #onSilence = (): void => this.end((it) => it.refuse(Answer.redirect, undefined));
}
