import { EventEmitter, once } from 'node:events';
import { Grain, grain, interleave, persistent, readOnly } from 'windrow';

const MESSAGES_KEPT = 100;

export interface Message {
  /** From 1. */
  number: number;
  from: string;
  text: string;
}

@grain('Room')
export class Room extends Grain {
  @persistent messages: Message[] = [];
  readonly #events = new EventEmitter().setMaxListeners(0);

  post(from: string, text: string): void {
    const number = (this.messages.at(-1)?.number ?? 0) + 1;
    this.messages = [...this.messages, { number, from, text }].slice(-MESSAGES_KEPT);
    this.#events.emit('posted');
  }

  /** Streams the kept messages after number `seen`, then each new one, once it is durable. */
  @readOnly @interleave async *follow(seen: number): AsyncGenerator<Message> {
    for (let last = seen; ; ) {
      const next = this.messages.find(({ number }) => number > last);
      if (next === undefined) await once(this.#events, 'posted', { signal: this.ctx.signal });
      else {
        last = next.number;
        yield next;
      }
    }
  }
}
