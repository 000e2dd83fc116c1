// One timer for all that renews or counts down, which runs only while there is any.

import { type Clock, cleanly } from '#core';
import { TICK_MS } from './protocol.js';

export interface Ticking {
  tick(): void;
}

export class Ticker {
  readonly #clock: Clock;
  readonly #members = new Set<Ticking>();
  #isSet = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(member: Ticking): void {
    this.#members.add(member);
    if (!this.#isSet) this.#set();
  }

  delete(member: Ticking): void {
    this.#members.delete(member);
  }

  #set(): void {
    this.#isSet = true;
    cleanly(() => this.#clock.after(TICK_MS, this.#tick));
  }

  readonly #tick = (): void => {
    this.#isSet = false;
    for (const member of [...this.#members]) if (this.#members.has(member)) member.tick();
    if (this.#members.size > 0 && !this.#isSet) this.#set();
  };
}
