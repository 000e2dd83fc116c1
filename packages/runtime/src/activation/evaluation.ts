// The turn that evaluates a watch. It is a call like any other, but its result must rest on saved
// state alone: either no writer runs beside it, or it is shown the fields as last saved.

import { ValidationError } from '#core';
import type { Incoming } from '../record/incoming.js';
import { isHead } from '../state/collection-rows.js';
import type { Failure } from '../turns/turn.js';
import { CallTurn } from './call-turn.js';
import type { Method } from './grain-type.js';
import type { Receiver } from './parts.js';
import { SavedView } from './saved-view.js';

export interface Evaluated {
  readonly method: Method;
  /** Whether it may start, now that its time has come. If not, it is over. */
  onStart(): boolean;
  /** It has no result. `waitsForChange`: as things stand, another would have none either. */
  onVoid(waitsForChange: boolean): void;
}

export class Evaluation extends CallTurn {
  readonly #grain: Receiver;
  readonly #watch: Evaluated;
  readonly #expectsWriters: boolean;
  #view: SavedView | undefined;
  /** Set once its method has begun, if it has no view. */
  #writerStarts: number | undefined;

  constructor(grain: Receiver, incoming: Incoming, watch: Evaluated, expectsWriters: boolean) {
    super(grain, incoming, watch.method, undefined);
    this.#grain = grain;
    this.#watch = watch;
    this.#expectsWriters = expectsWriters;
  }

  override isMoot(now: number): boolean {
    return !this.#watch.onStart() || super.isMoot(now);
  }

  override run(): unknown {
    const { instance, runner, state } = this.#grain;
    if (this.#expectsWriters || instance.hasOwnTask || runner.mailbox.hasWritersBeside(this)) {
      this.#view ??= new SavedView(instance, this);
      // Rows are read as they are needed, so they must stay as they were saved.
      if (state.fields.snapshot.some(isHead)) runner.mailbox.setOpen(this, true);
      return this.#view.run(() => super.run());
    }
    this.#writerStarts ??= runner.mailbox.writerStarts;
    return super.run();
  }

  override accept(value: unknown, isFromMethod: boolean): void {
    if (typeof value === 'object' && value !== null && Symbol.asyncIterator in value) {
      throw streamError(this.label);
    }
    super.accept(value, isFromMethod);
  }

  override complete(failure: Failure | undefined, isWithinLease: boolean): void {
    const { writerStarts } = this.#grain.runner.mailbox;
    if (this.#view?.close() === false) this.#watch.onVoid(true);
    else if ((this.#writerStarts ?? writerStarts) !== writerStarts) this.#watch.onVoid(false);
    else super.complete(failure, isWithinLease);
  }

  override again(): undefined {
    this.#view?.close();
    this.#watch.onVoid(false);
  }

  override drop(): void {
    this.#view?.close();
  }
}

export function streamError(label: string): ValidationError {
  return new ValidationError(`${label} streams, so it cannot be watched. Call it, with for await.`);
}
