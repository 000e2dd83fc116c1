// One piece of a grain's work: a call, a tick, a hook, a timer's firing or a stream's next item.

import type { Headers } from '#core';
import { Expiring } from '../deadlines.js';
import type { Call } from '../directory/call.js';
import type { Activation } from './activation.js';

export const Mode = {
  exclusive: 0,
  /** Overlaps other readers. */
  reader: 1,
  /** Overlaps all but hooks. */
  reentrant: 2,
  /** Waits for no turn but a hook, and blocks none. */
  interleave: 3,
  /** Activation and deactivation: overlaps nothing. */
  hook: 4,
  /** Never queued: it only tells background work apart from the turns that it overlaps. */
  background: 5,
} as const;
export type Mode = (typeof Mode)[keyof typeof Mode];

/** Set when a turn, or the saving of its changes, has failed. */
export interface Failure {
  error: unknown;
  /** The grain's memory holds changes that can be neither saved nor undone. */
  spoils?: boolean;
}

/** An `AbortController` is costly, so it is made when its signal is first read. */
export class LazyAbort {
  #controller: AbortController | undefined;
  #failure: Failure | undefined;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#failure !== undefined) this.#controller.abort(this.#failure.error);
    return this.#controller.signal;
  }

  abort(reason: unknown): void {
    this.#failure ??= { error: reason };
    this.#controller?.abort(reason);
  }
}

export abstract class Turn extends Expiring {
  readonly activation: Activation;
  mode: Mode;
  next: Turn | undefined = undefined;
  sequence = 0;
  isQueued = false;
  isRunning = false;
  /** False while it waits for a read from the store. Those behind it wait too. */
  isReady = true;
  isReadOnly = false;
  /** Its changes may be committed only together with its marker. */
  isGuarded = false;
  /** The runtime will retry it, so a throw undoes its changes. */
  isUndoable = false;
  headers: Headers | undefined = undefined;
  lazyAbort: LazyAbort | undefined = undefined;
  /** Its unanswered calls. */
  outgoing: Set<Call> | undefined = undefined;
  /** The rest is rare. */
  notes: TurnNotes | undefined = undefined;

  constructor(activation: Activation, mode: Mode) {
    super();
    this.activation = activation;
    this.mode = mode;
  }

  abstract get label(): string;
  /** Whether to skip it, now that its time to start has come. */
  abstract isMoot(now: number): boolean;
  abstract execute(): unknown;
  /** Its code has just returned. Copy the result now; a throw fails the turn. */
  abstract accept(value: unknown): void;
  /** Its changes are in the next commit, or are undone. What is written now joins that commit. */
  abstract complete(failure: Failure | undefined, isWithinLease: boolean): void;
  /** The activation has closed before `complete`. */
  abstract drop(hasStarted: boolean, hint: string | undefined): void;

  get aborter(): LazyAbort {
    this.lazyAbort ??= new LazyAbort();
    return this.lazyAbort;
  }

  note(): TurnNotes {
    this.notes ??= {};
    return this.notes;
  }

  /** Takes it out of the mailbox, never to run. */
  withdraw(): void {
    const { activation } = this;
    activation.mailbox?.cancel(this);
    activation.scheduler.schedule(activation);
  }

  expire(): void {
    this.activation.onTurnTimeout(this);
  }
}

export interface TurnNotes {
  /** For deadlock probes. */
  id?: string;
  probeRounds?: number;
  lastProbe?: [originId: string, at: number];
  /** It may start although the activation is stopping. */
  isWindingUp?: boolean;
  /** It has no `turnTimeout`. */
  isEndless?: boolean;
  /** Background work that outlasted its deadline. */
  isAbandoned?: boolean;
  /** It does not count as activity. */
  isIdle?: boolean;
  /** This silo lacks its method, and that one has it. */
  successorId?: string;
  /** The state when it started, if it is to be compared at its end. */
  stateBefore?: unknown[];
  stateAtAwait?: unknown[];
  /** Known only for a turn that is compared, and has awaited. */
  hasWritten?: boolean;
  /** Both it and overlapping work have written, whatever the state now looks like. */
  isEntangled?: boolean;
  /** How it ended, while its completion is held back. */
  failure?: Failure | undefined;
  /** Told at its end whether its changes stand. */
  afterwards?: ((stands: boolean) => void)[];
}

export interface Task {
  label: string;
  run(): unknown;
  isMoot?(): boolean;
  complete?(failure: Failure | undefined): void;
  drop?(): void;
}

/** A turn that no caller asked for. */
export class TaskTurn extends Turn {
  readonly #task: Task;

  constructor(activation: Activation, mode: Mode, task: Task) {
    super(activation, mode);
    this.#task = task;
  }

  get label(): string {
    return `${this.activation.cell.label}.${this.#task.label}`;
  }

  /** For a tick or a durable message. */
  exactlyOnce(): this {
    this.isGuarded = this.isUndoable = true;
    return this;
  }

  isMoot(): boolean {
    return this.#task.isMoot?.() === true;
  }

  execute(): unknown {
    return this.#task.run();
  }

  accept(): void {}

  complete(failure: Failure | undefined): void {
    this.#task.complete?.(failure);
  }

  drop(): void {
    this.#task.drop?.();
  }
}
