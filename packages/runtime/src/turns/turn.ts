// One piece of a grain's work: a call, a message, a tick, a hook, a timer's firing or a stream's
// next item. The runner decides when it starts and what becomes of it; the turn tells who asked.

import { cleanly, type Headers, type User } from '#core';
import { Expiring } from '../base/deadlines.js';
import type { InterceptedCall } from '../base/settings.js';
import type { Call } from '../directory/call.js';
import type { CallScope, LockEvents } from '../locking.js';

export const Mode = {
  exclusive: 0,
  /** Overlaps other readers. */
  reader: 1,
  /** Overlaps all but hooks. */
  reentrant: 2,
  /** Waits for no turn but a hook, and blocks none. */
  interleave: 3,
  /** Activation and deactivation: goes first, and overlaps nothing. */
  hook: 4,
  /** Never queued: it only tells background work apart from the turns that it overlaps. */
  background: 5,
  /** A transaction's lock: it waits its turn, and then overlaps nothing. */
  alone: 6,
} as const;
export type Mode = (typeof Mode)[keyof typeof Mode];

/** What becomes of a turn's changes. `'answer'` is for one that has none to save. */
export type Fate = 'answer' | 'save' | 'undo' | 'undone';

/** What a method did before its first await. `'untouched'`: it found and left the saved state. */
export type Effect = 'untouched' | 'unchanged' | 'changed';

export interface Failure {
  error: unknown;
}

/** What a silo knows of one `@readOnly` method. */
export interface ReadHistory {
  /** Calls that are yet to be compared in full. */
  deepChecksLeft: number;
}

/** The runner, as a turn and a deadlock probe see it. */
export interface TurnOwner {
  /** Takes a turn out of the mailbox, never to run. */
  withdraw(turn: Turn): void;
  /** Ends these turns with an error, and undoes all unsaved work. */
  abandon(turns: Turn[], error: unknown): void;
  onTimeout(turn: Turn): void;
  readonly mailbox: { blockersOf(turn: Turn): Turn[]; keepsOthersWaiting(turn: Turn): boolean };
}

/** An `AbortController` is costly, so it is made when its signal is first read. */
export class LazyAbort {
  #controller: AbortController | undefined;
  #failure: Failure | undefined;

  get isAborted(): boolean {
    return this.#failure !== undefined;
  }

  /** Whether anyone has read its signal. */
  get isHeard(): boolean {
    return this.#controller !== undefined;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#failure !== undefined) this.#controller.abort(this.#failure.error);
    return this.#controller.signal;
  }

  abort(reason: unknown): void {
    this.#failure ??= { error: reason };
    if (this.#controller !== undefined) cleanly(() => this.#controller?.abort(reason));
  }
}

export interface Turn {
  readonly label: string;
  /** Set for a call or a stream's item: the same for all calls whose order must be kept. */
  readonly caller?: object | undefined;
}

// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: a subclass or `makeTurn` gives those
export class Turn extends Expiring {
  readonly mode: Mode;
  owner: TurnOwner | undefined = undefined;
  /** The instance that it runs on. */
  instance: object | undefined = undefined;
  next: Turn | undefined = undefined;
  sequence = 0;
  phase: 'new' | 'queued' | 'running' | 'ended' = 'new';
  /** False while it waits for a read from the store. Those behind it wait too. */
  isReady = true;
  isWriter = true;
  /** Set if its method is `@readOnly`. */
  reads: ReadHistory | undefined = undefined;
  /** A keyed call, a message or a tick: its changes may be saved only with its marker. */
  isOnce = false;
  /** Nothing of its grain may be saved: such a turn runs, and is not waiting in `ctx.save()`. */
  isOpen = false;
  method: 'unstarted' | 'running' | 'awaiting' | 'ended' = 'unstarted';
  /** Its method's promise was still pending when the method returned. */
  hasAwaited = false;
  /** Measured only beside other writers. Alone, the last save shows what it has changed. */
  effect: Effect | undefined = undefined;
  fate: Fate | undefined = undefined;
  headers: Headers | undefined = undefined;
  /** Its unanswered calls. */
  outgoing: Set<Call> | undefined = undefined;
  /** The rest is rare. */
  notes: TurnNotes | undefined = undefined;

  constructor(mode: Mode, reads?: ReadHistory) {
    super();
    this.mode = mode;
    this.reads = reads;
    this.isWriter = reads === undefined;
  }

  /** Whether to skip it, now that its time to start has come. */
  isMoot(_now: number): boolean {
    return false;
  }

  /** The user's code. */
  run(): unknown {
    return undefined;
  }

  /** Its method, or its outermost interceptor, has returned. Copy the result; a throw fails it. */
  accept(_value: unknown, _isFromMethod: boolean): void {}

  /** Its changes are in the next commit, or are undone. What is written now joins that commit. */
  complete(_failure: Failure | undefined, _isWithinLease: boolean): void {}

  /** Another turn's undo has taken it too. Returns a turn to run in its place, or fails it. */
  again(): Turn | undefined {
    return void this.drop(undefined);
  }

  /** The activation has closed before `complete`. */
  drop(_hint: string | undefined): void {}

  get isRunning(): boolean {
    return this.phase === 'running';
  }

  /** Beside a steady stream of such calls, undoing them all for each throw would let none end. */
  get keepsChangesOnThrow(): boolean {
    const overlaps = this.mode === Mode.reentrant || this.mode === Mode.interleave;
    return overlaps && this.hasAwaited && this.caller !== undefined;
  }

  get aborter(): LazyAbort {
    this.note().aborter ??= new LazyAbort();
    return this.note().aborter as LazyAbort;
  }

  note(): TurnNotes {
    this.notes ??= {};
    return this.notes;
  }

  /** Returns why the result cannot be taken, if so. */
  take(value: unknown, isFromMethod: boolean): Failure | undefined {
    try {
      return void this.accept(value, isFromMethod);
    } catch (error) {
      return { error };
    }
  }

  finish(failure: Failure | undefined, isWithinLease: boolean): void {
    // First, so that what waits for this turn to be durable waits for its marker too.
    this.complete(failure, isWithinLease);
    if (this.notes?.afterwards === undefined) return;
    const hasThrown = (failure ?? this.notes.thrown ?? this.notes.refused) !== undefined;
    const stands = this.fate !== 'undone' && (!hasThrown || this.keepsChangesOnThrow);
    this.tell(stands ? Infinity : (this.notes.savedCount ?? 0));
  }

  /** `listener` hears whether its changes stand. In a transaction, that waits for the outcome. */
  whenEnded(listener: (stands: boolean) => void): void {
    const notes = this.note();
    notes.afterwards ??= [];
    notes.afterwards.push(listener);
  }

  /** Of those who wait for its end, so many hear that what they asked for stands. */
  tell(standingCount: number): void {
    const listeners = this.notes?.afterwards?.splice(0) ?? [];
    for (const [at, listener] of listeners.entries()) listener(at < standingCount);
  }

  expire(): void {
    this.owner?.onTimeout(this);
  }
}

export interface TurnNotes {
  aborter?: LazyAbort;
  /** A web caller's `ctx.user`, encoded until it is first read. */
  user?: Uint8Array | User;
  /** Set if it is part of a transaction. */
  scope?: CallScope;
  /** Its transactions under way. Endless once it has had two at once. */
  startedCount?: number;
  /** Set if it is a transaction's lock. */
  lock?: LockEvents;
  /** Set if interceptors are to run around it. */
  call?: InterceptedCall;
  /** What its method threw, whatever the interceptors then made of that. */
  thrown?: Failure | undefined;
  /** What an interceptor threw. */
  refused?: Failure | undefined;
  /** It has ended and waits for a save, or it waits in one. */
  isUnsaved?: boolean;
  /** For deadlock probes. */
  id?: string;
  probeRounds?: number;
  lastProbe?: [originId: string, at: number];
  /** Set if it runs under the watchdog: what is known of its grain. */
  watch?: { hasSpun: boolean };
  /** It has no `turnTimeout`. */
  isEndless?: boolean;
  /** Background work that outlasted its deadline. */
  isAbandoned?: boolean;
  /** Set for a `@background` method: hears of each of its own saves. */
  onSave?: () => void;
  /** It does not count as activity. */
  isIdle?: boolean;
  /** Told at its end whether its changes stand. */
  afterwards?: ((stands: boolean) => void)[];
  /** How many of those it had at its last save. */
  savedCount?: number | undefined;
}

/** For a turn that needs no class: `parts` take the place of the members of the same name. */
export function makeTurn(mode: Mode, parts: Pick<Turn, 'label' | 'run'> & Partial<Turn>): Turn {
  return Object.assign(new Turn(mode, parts.reads), parts);
}
