// Counts a message's deliveries, for the rows in which one message goes to many listeners.

import { closedLoop, type Figures, type Measure, type Parameters } from './load.js';

export class Audience {
  readonly #open = new Map<number, { left: number; onHeardByAll(): void }>();

  /** One listener has parsed message number `i`. Hearing it too often throws. */
  hear(i: number): void {
    const message = this.#open.get(i);
    if (message === undefined) throw new Error(`Message ${i} came to a listener twice.`);
    if (--message.left > 0) return;
    this.#open.delete(i);
    message.onHeardByAll();
  }

  /** Resolves when message number `i` has been sent, and so many listeners have heard it. */
  say(i: number, left: number, send: (i: number) => unknown): Promise<unknown> {
    const heard = new Promise<void>((onHeardByAll) => this.#open.set(i, { left, onHeardByAll }));
    return Promise.all([heard, send(i)]);
  }

  /** With `size` listeners. The rate is of deliveries. */
  async measure(
    parameters: Parameters,
    send: (i: number) => unknown,
    measure?: Measure,
  ): Promise<Figures> {
    const figures = await closedLoop(
      parameters,
      (i) => this.say(i, parameters.size, send),
      measure,
    );
    return { ...figures, perSecond: Number(figures.perSecond) * parameters.size };
  }
}
