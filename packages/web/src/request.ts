// A request as its client holds it, from when it is made until it has been answered.

import { InvalidKeyError } from '#core/errors';
import type { Notes, RequestTag } from './protocol.js';
import { checkPlain } from './values.js';

/** The grain's type or the job, the key or the run's id, and what is asked of it. */
export type Address = [tag: RequestTag, type: string, key: string, name: string];

export interface Listener {
  onAnswer(value: unknown): void;
  onFailure(error: unknown): void;
}

let lastId = 0;

export class Request {
  /** With the session, it is a call's idempotency key. */
  readonly id = ++lastId;
  readonly listener: Listener;
  notes: Notes | undefined;
  /** When it was first sent, on the wall clock, which runs on while a machine sleeps. */
  sentAt: number | undefined = undefined;
  /** Seconds that it has waited for a connection. */
  waited = 0;
  /** Of its line, as last sent. */
  length = 0;
  isSettled = false;
  readonly #body: string;

  /** The arguments are copied now. */
  constructor(
    [tag, type, key, name]: Address,
    args: unknown[],
    notes: Notes | undefined,
    listener: Listener,
  ) {
    if (typeof type !== 'string' || typeof key !== 'string' || key === '') {
      throw new InvalidKeyError(
        'A grain type, a job, a key and a run id must each be a non-empty string.',
      );
    }
    this.listener = listener;
    this.notes = notes;
    const given = args.includes(undefined) ? this.#noteAbsent(args) : args;
    checkPlain(given, 'args');
    this.#body = JSON.stringify([tag, this.id, type, key, name, given]);
  }

  get line(): string {
    if (this.notes === undefined) return this.#body;
    return `${this.#body.slice(0, -1)},${JSON.stringify(this.notes)}]`;
  }

  answer(value: unknown): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.listener.onAnswer(value);
  }

  fail(error: unknown): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.listener.onFailure(error);
  }

  #noteAbsent(args: unknown[]): unknown[] {
    const given = args.slice();
    while (given.length > 0 && given.at(-1) === undefined) given.pop();
    const absent = given.flatMap((arg, at) => (arg === undefined ? [at] : []));
    if (absent.length > 0) this.notes = { ...this.notes, absent };
    return given.map((arg) => arg ?? null);
  }
}
