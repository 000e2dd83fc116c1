// Keeps a copy of each `@background` method running for as long as the grain stores that it is:
// one at a time, on whichever instance is there.

import {
  type BackgroundBody,
  backoffMs,
  ConflictError,
  type Headers,
  InterruptedError,
  NotFoundError,
  normalizeThrown,
  type Timer,
  withSortedKeys,
} from '#core';
import { ATTEMPTS_MAX, retryDelayMs } from '../record/outbox.js';
import { isSame } from '../state/initial-values.js';
import type { StoredWork, WorkBook } from '../state/works.js';
import { type Failure, Mode, makeTurn, type Turn } from '../turns/turn.js';
import type { Instance } from './instance.js';
import type { Receiver } from './parts.js';

/** Work that brings about its own undo would otherwise be started without a pause. */
const UNDONE_DELAY_MAX_MS = 80;

/** One start of a method. */
interface Copy {
  readonly work: StoredWork;
  readonly instance: Instance;
  scope?: Turn;
  /** Set while a later call waits for it to end. */
  deadline?: Timer;
  /** Set by a call, for one microtask. If its end is seen meanwhile, it had returned before. */
  freshCall?: { headers: Headers | null } | undefined;
}

export class BackgroundMethods {
  readonly #grain: Receiver;
  readonly #book: WorkBook;
  readonly #copies = new Map<string, Copy>();
  #isLookQueued = false;
  #retry: Timer | undefined;
  #undoCount = 0;
  /** Saves whose next microtask has yet to run. */
  #freshSaveCount = 0;

  constructor(grain: Receiver) {
    this.#grain = grain;
    this.#book = grain.state.works;
    this.#book.onSettled = () => this.look();
  }

  /** Whether this is a running method's call to the one that it overrides. */
  isSuperCall(name: string, body: BackgroundBody, turn: Turn | undefined): boolean {
    const isOwn = turn !== undefined && this.#copies.get(name)?.scope === turn;
    return isOwn && body !== this.#grain.type.backgroundBodies.get(name);
  }

  start(name: string, args: unknown[], headers: Headers | undefined): void {
    const { instance, record, silo, state } = this.#grain;
    const { codec } = instance;
    const bytes = codec.encode(args, 'args', 1);
    const running = this.#book.find(name);
    const sorted = (encoded: Uint8Array): Uint8Array =>
      codec.encode(withSortedKeys(codec.decode(encoded, instance)), 'args', 1);
    if (running === undefined) {
      this.#book.stageStart(
        [name, bytes, headers ?? null, 0, 0],
        silo.settings.limits.messageBytes,
      );
      state.noteStaged();
    } else if (!isSame(bytes, running[1]) && !isSame(sorted(bytes), sorted(running[1]))) {
      throw new ConflictError(
        `${record.label}.${name} is running with other arguments. Let it end, or call ` +
          `ctx.stopBackground(${JSON.stringify(name)}) first.`,
      );
    } else this.#noteCall(name, headers ?? null);
  }

  stageEnd(name: string): void {
    this.#book.stageEnd(name);
    this.#grain.state.noteStaged();
  }

  /** Starts what should be running. It takes a turn, and so waits for `onActivate` and the lease. */
  look(): void {
    const { record } = this.#grain;
    if (this.#isLookQueued || !record.isOpen || this.#book.saved.length === 0) return;
    this.#isLookQueued = true;
    const isMoot = (): boolean => {
      this.#isLookQueued = false;
      if (record.isServing) this.#startDue();
      return true;
    };
    const label = `${record.label}.background`;
    this.#grain.enqueue(makeTurn(Mode.interleave, { label, isMoot, run: () => undefined }));
  }

  onSave(): void {
    if (this.#copies.size === 0) return;
    this.#freshSaveCount += 1;
    queueMicrotask(() => {
      this.#freshSaveCount -= 1;
    });
  }

  onUndo(): void {
    this.close();
    const delayMs = backoffMs(++this.#undoCount, 1, UNDONE_DELAY_MAX_MS);
    this.#retry = this.#grain.silo.systemClock.after(delayMs, () => this.look());
  }

  close(): void {
    this.#retry?.cancel();
    for (const { deadline } of this.#copies.values()) deadline?.cancel();
    this.#copies.clear();
  }

  #noteCall(name: string, headers: Headers | null): void {
    const copy = this.#copies.get(name);
    if (copy === undefined) return;
    const call = { headers };
    copy.freshCall = call;
    queueMicrotask(() => {
      if (copy.freshCall === call) copy.freshCall = undefined;
    });
  }

  #startDue(): void {
    const { clock } = this.#grain.silo;
    const now = clock.now();
    let nextAt = Infinity;
    for (const work of this.#book.saved) {
      const [name, , , , retryAt] = work;
      const copy = this.#copies.get(name);
      // Its end, if that is staged, will be saved or else bring an undo.
      if (this.#book.find(name) !== work || copy?.work === work) continue;
      if (copy !== undefined) copy.deadline ??= this.#limitWaitFor(name);
      else if (retryAt > now) nextAt = Math.min(nextAt, retryAt);
      else this.#launch(work);
    }
    this.#retry?.cancel();
    if (nextAt < Infinity) this.#retry = clock.after(nextAt - now, () => this.look());
  }

  #launch(work: StoredWork): void {
    const { instance } = this.#grain;
    const [name] = work;
    const copy: Copy = { work, instance };
    // Work of the function form may have the name, and then this one comes after it.
    instance.background.start(name, (scope) => this.#run(copy, scope), undefined);
    this.#copies.set(name, copy);
    void instance.background.ended(name).then(() => {
      if (this.#copies.get(name) !== copy) return;
      copy.deadline?.cancel();
      this.#copies.delete(name);
      this.look();
    });
  }

  #run(copy: Copy, scope: Turn): Promise<void> {
    const { type, silo } = this.#grain;
    const { work, instance } = copy;
    const [name, bytes, headers] = work;
    copy.scope = scope;
    scope.headers = headers ?? undefined;
    scope.note().onSave = (): void => {
      if (work[3] > 0) this.#book.setThrows(work, 0, 0);
    };
    let result: unknown;
    try {
      const body = type.backgroundBodies.get(name);
      if (body === undefined) {
        throw new NotFoundError(`The grain "${type.name}" has no @background method "${name}".`);
      }
      result = body.apply(instance.object, silo.caller.roomyCodec.decode(bytes, instance) as never);
    } catch (error) {
      result = Promise.reject(error);
    }
    // On its very promise, so that what is fresh at its end came after its return.
    return Promise.resolve(result).then(
      () => this.#onEnded(copy, scope, undefined),
      (error: unknown) => this.#onEnded(copy, scope, { error }),
    );
  }

  #onEnded({ work, instance, freshCall }: Copy, scope: Turn, thrown: Failure | undefined): void {
    const [name] = work;
    const { isAborted, isHeard } = scope.aborter;
    if (isAborted && thrown !== undefined) throw thrown.error;
    if (!instance.isAlive || this.#book.find(name) !== work) return;
    const failure = thrown ?? this.#whyUnstorable();
    if (failure !== undefined) this.#onThrow(work, scope, normalizeThrown(failure.error));
    else if (isAborted && isHeard) this.#dropLastChanges(scope);
    else if (freshCall !== undefined) this.#book.renew(work, freshCall.headers);
    // Its last changes are in the next commit already, and a turn may since have made more.
    else if (this.#freshSaveCount > 0) this.#book.end(name);
    else this.stageEnd(name);
  }

  #whyUnstorable(): Failure | undefined {
    try {
      return void this.#grain.state.fields.read();
    } catch (error) {
      return { error };
    }
  }

  #onThrow(work: StoredWork, { label }: Turn, err: unknown): void {
    const { record, silo } = this.#grain;
    const [method, args, headers, earlierCount] = work;
    const attempt = earlierCount + 1;
    if (attempt < ATTEMPTS_MAX) {
      silo.log.error({ err, grain: record.id, attempt }, `${label} threw, and will start again.`);
      this.#book.setThrows(work, attempt, Math.ceil(silo.clock.now() + retryDelayMs(attempt)));
      return;
    }
    const { typeName: type, key } = record;
    record.outbox.bury({ type, key, method, args, headers: headers ?? undefined }, err);
    this.#book.end(method);
  }

  /**
   * It may have returned because of its signal, so it will be started again. But it may have been
   * done, and then it would make its last changes twice. They stay only where the undo would fail
   * a call, which a deactivation must not.
   */
  #dropLastChanges(scope: Turn): void {
    const { runner, state } = this.#grain;
    const { isSaveWaiting, suspended = [] } = runner.mailbox;
    if (isSaveWaiting || [...suspended].some(isLostByUndo) || state.isSaved()) return;
    runner.abandon([], new InterruptedError(`${scope.label} was stopped with its grain.`));
  }

  /** Two copies never run on one instance, so one that ignores its stop takes the instance along. */
  #limitWaitFor(name: string): Timer {
    const { record, silo } = this.#grain;
    return silo.systemClock.after(silo.settings.deactivationTimeoutMs, () => {
      const message = `${record.label}.${name} ignored its signal, so its instance is replaced.`;
      silo.log.warn({ grain: record.id }, message);
      this.#grain.runner.abandon([], new InterruptedError(message));
    });
  }
}

/** Reads, keyed calls, messages and ticks run again, and background work starts again. */
function isLostByUndo({ isWriter, isOnce, mode }: Turn): boolean {
  return isWriter && !isOnce && mode !== Mode.background;
}
