// A user's grain on its open record. It turns what arrives into turns, and after an undo puts a new
// instance in place of the old.

import {
  cleanly,
  type DeactivationReason,
  IncompatibleError,
  ignore,
  normalizeThrown,
  OverloadedError,
  SerializationError,
} from '#core';
import type { Activation } from '../record/activation.js';
import type { Incoming } from '../record/incoming.js';
import type { OpenRecord, RecordType } from '../record/open-record.js';
import { Fields } from '../state/fields.js';
import { GrainState } from '../state/grain-state.js';
import { readReminders } from '../state/reminders.js';
import { type StoredGrain, type StoredReminder, unpackStoredGrain } from '../state/stored-grain.js';
import { Answer } from '../transport/protocol.js';
import { Runner, type RunnerGrain } from '../turns/runner.js';
import { type Failure, Mode, makeTurn, type Turn } from '../turns/turn.js';
import { BackgroundMethods } from './background-methods.js';
import { CallTurn } from './call-turn.js';
import { Deactivation } from './deactivation.js';
import { DeletedGrain, Erasure, isDeleted } from './erasure.js';
import { Follows } from './follows.js';
import type { GrainType } from './grain-type.js';
import { Guest } from './guest-call.js';
import { receiveDelivery } from './inbox.js';
import { Instance } from './instance.js';
import { receiveKeyedCall, receiveRevocation } from './keyed-call.js';
import type { GrainSilo, Receiver } from './parts.js';
import { streamClosedError } from './streams.js';
import { checkVersion, moveIfQuiet, passToLaterSilo, receiveUnknown } from './successor.js';
import { fireDue } from './ticks.js';
import { Watches } from './watches.js';

/** What few activations have. */
interface Extras {
  held?: Set<Incoming>;
  deactivation?: Deactivation;
  failedToActivate?: Failure;
  /** The call that it is stopping for, and then the work on that. */
  deletion?: Incoming;
  erasure?: Erasure;
  watches?: Watches;
  follows?: Follows;
  backgroundMethods?: BackgroundMethods;
}

export function grainRecordType(type: GrainType, silo: GrainSilo): RecordType {
  type.prepareIndexes(silo.caller, silo.settings.services);
  for (const { reads } of type.methods.values()) {
    if (reads && silo.environment.checksEveryRead) reads.deepChecksLeft = Infinity;
  }
  const activate: RecordType['activate'] = (record, bytes, entries) => {
    const stored = bytes && unpackStoredGrain(bytes);
    const make = (reminders?: StoredReminder[]): Activation => {
      try {
        const activation = cleanly(
          () => new GrainActivation(silo, type, record, stored, reminders),
        );
        activation.state.adoptEntries(entries);
        return activation;
      } catch (error) {
        throw normalizeThrown(error);
      }
    };
    if (!type.isStateless && isDeleted(record, stored)) return new DeletedGrain(record, stored);
    if (typeof stored?.[2] !== 'number') return make();
    return readReminders(stored[2], (query) => record.rows.list(query)).then(make);
  };
  return {
    name: type.name,
    collectAfterMs: type.declaration.collectAfterMs ?? silo.settings.collectAfterMs,
    isStateless: type.isStateless,
    runsUsersCode: true,
    activate,
  };
}

class GrainActivation implements Activation, Receiver, RunnerGrain {
  readonly silo: GrainSilo;
  readonly type: GrainType;
  readonly record: OpenRecord;
  readonly state: GrainState;
  instance: Instance;
  #runner: Runner | undefined = undefined;
  #extras: Extras | undefined = undefined;

  constructor(
    silo: GrainSilo,
    type: GrainType,
    record: OpenRecord,
    stored?: StoredGrain,
    reminders?: StoredReminder[],
  ) {
    this.silo = silo;
    this.type = type;
    this.record = record;
    if (stored !== undefined) checkVersion(this, stored[0]);
    this.instance = new Instance(this);
    try {
      this.instance.construct();
      this.state = new GrainState(record, new Fields(type, this.instance), stored, reminders);
    } catch (error) {
      this.instance.end();
      if (error instanceof IncompatibleError || error instanceof SerializationError)
        passToLaterSilo(this);
      throw error;
    }
  }

  get id(): string {
    return this.record.id;
  }

  get label(): string {
    return this.record.label;
  }

  get isStateless(): boolean {
    return this.type.isStateless;
  }

  get runner(): Runner {
    this.#runner ??= new Runner(this);
    return this.#runner;
  }

  get untrackedTurn(): Turn | undefined {
    return this.#runner?.untracked;
  }

  get held(): Set<Incoming> {
    this.#use().held ??= new Set();
    return this.#use().held as Set<Incoming>;
  }

  get backgroundMethods(): BackgroundMethods {
    this.#use().backgroundMethods ??= new BackgroundMethods(this);
    return this.#use().backgroundMethods as BackgroundMethods;
  }

  get isBusy(): boolean {
    return this.isRunning || this.instance.isKept;
  }

  get isListenedTo(): boolean {
    return Boolean(this.#extras?.watches?.count || this.#extras?.follows?.count);
  }

  get isRunning(): boolean {
    const mailbox = this.#runner?.mailbox;
    const endlessCount = this.instance.extras?.streams?.endlessCount ?? 0;
    const turnCount = mailbox ? mailbox.waitingCount + mailbox.runningCount - endlessCount : 0;
    return turnCount > 0 || Boolean(this.#extras?.held?.size) || this.state.isSweeping;
  }

  get isMovable(): boolean {
    const isPinned = this.type.isStateless || this.type.declaration.placement === 'local';
    return !isPinned && !this.instance.hasOngoingWork;
  }

  moveIfQuiet(successorId: string): Promise<boolean> {
    return moveIfQuiet(this, successorId);
  }

  enqueue(turn: Turn, isFirst?: boolean): void {
    this.record.announce('stirred');
    this.runner.enqueue(turn, isFirst);
  }

  start(): void {
    this.record.onStarted();
    if (this.type.hasHook('onActivate', this.instance.object)) this.#activate();
    else this.instance.phase = 'active';
    if (this.state.hasWork()) this.backgroundMethods.look();
  }

  receive(incoming: Incoming): void {
    const { extras } = incoming;
    const limit = this.silo.settings.limits.mailbox;
    const waitingCount =
      (this.#runner?.mailbox.waitingCount ?? 0) + (this.#extras?.held?.size ?? 0);
    if (extras?.kind === 'next' || extras?.kind === 'close') {
      if (!this.instance.extras?.streams?.serve(incoming))
        incoming.fail(streamClosedError(incoming));
    } else if (waitingCount >= limit) incoming.fail(mailboxFullError(this.record, limit));
    else if (extras?.kind === 'deliver') receiveDelivery(this, incoming);
    else if (extras?.kind === 'watch') this.#watches.open(incoming);
    else if (extras?.kind === 'delete') this.#receiveDeletion(incoming);
    else if (extras?.kind === 'follow') this.#follows.open(incoming);
    else if (extras?.kind === 'revoke') receiveRevocation(this, incoming);
    else {
      const method = this.type.methods.get(incoming.method);
      if (method === undefined) receiveUnknown(this, incoming);
      else if (extras?.within !== undefined)
        this.silo.annexes.locking?.receive(new Guest(this, incoming, method));
      else if (extras?.idempotencyKey === undefined || method.reads || this.type.isStateless) {
        this.enqueue(new CallTurn(this, incoming, method, undefined));
      } else receiveKeyedCall(this, incoming, method);
    }
  }

  pack(): Uint8Array | undefined {
    const erasure = this.#extras?.erasure;
    return erasure ? erasure.pack() : this.state.pack(this.type.declaration.version);
  }

  wake(): void {
    fireDue(this);
    if (!this.state.sweepIfDue(this.silo.clock)) this.state.reschedule();
  }

  stop(reason: DeactivationReason): void {
    const isPlain = (this.#runner ?? this.instance.extras) === undefined;
    if (isPlain && !this.type.hasHook('onDeactivate', this.instance.object)) this.record.release();
    else this.#use().deactivation = new Deactivation(this, reason);
  }

  hurry(): void {
    this.record.release();
  }

  leave(): void {
    const { record } = this;
    const { deletion } = this.#use();
    if (deletion === undefined || !record.isOpen) record.release();
    else this.#erase(deletion);
  }

  #erase(deletion: Incoming): void {
    const { record } = this;
    this.instance.end();
    this.state.discard();
    const erasure = new Erasure(record, this.state.markers);
    this.#use().erasure = erasure;
    erasure.run().then(() => {
      if (record.isOpen) record.gate.hold(deletion);
      record.release();
    }, ignore);
  }

  closed(hint: string | undefined): void {
    this.instance.end();
    const { deletion, erasure } = this.#extras ?? {};
    deletion?.refuse(erasure ? Answer.unknown : Answer.redirect, hint);
    this.#runner?.close(hint);
    for (const incoming of this.#extras?.held ?? [])
      this.turnAway(incoming, this.isStateless && incoming.extras?.within !== undefined, hint);
    for (const subscriptions of [this.#extras?.watches, this.#extras?.follows]) {
      subscriptions?.close((incoming) => this.turnAway(incoming, false, hint));
    }
    this.#extras?.backgroundMethods?.close();
    this.#extras?.deactivation?.close();
  }

  turnAway(incoming: Incoming, hasStarted: boolean, hint: string | undefined): void {
    const failure = this.#extras?.failedToActivate;
    if (failure !== undefined) incoming.fail(failure.error);
    else incoming.refuse(hasStarted ? Answer.unknown : Answer.redirect, hint);
  }

  onChange(cause: Turn | 'save' | 'undo'): void {
    if (cause === 'save') this.#extras?.backgroundMethods?.onSave();
    this.#extras?.watches?.onChange(typeof cause === 'string' ? undefined : cause);
    this.#extras?.follows?.onChange();
  }

  onIdle(runner: Runner): void {
    if (runner !== this.#runner) return;
    if (this.record.isServing) this.#runner = undefined;
    else this.#extras?.deactivation?.onQuiet();
  }

  onUndo(thrower: Turn | undefined): void {
    const old = this.instance;
    const { phase } = old;
    if (thrower?.isWriter && phase === 'active') this.#logFirstUndo(thrower.label);
    if (phase !== 'new') old.end();
    // A hook that fails ends the whole activation.
    if (phase !== 'active') return;
    this.instance = new Instance(this, old);
    this.onChange('undo');
    this.#extras?.backgroundMethods?.onUndo();
    if (this.type.hasHook('onDeactivate', old.object)) {
      const turn = makeTurn(Mode.hook, {
        label: `${this.record.label}.onDeactivate`,
        run: () => old.runLastHook('undo', new AbortController()),
        complete: (failure) => this.#logHook('onDeactivate', failure),
        isWriter: false,
        notes: { isEndless: true, isIdle: true },
      });
      this.enqueue(turn);
    }
    this.#activate();
  }

  get #watches(): Watches {
    this.#use().watches ??= new Watches(this);
    return this.#use().watches as Watches;
  }

  get #follows(): Follows {
    this.#use().follows ??= new Follows(this);
    return this.#use().follows as Follows;
  }

  /** A turn that stops the grain, so that all its work has ended before anything is erased. */
  #receiveDeletion(incoming: Incoming): void {
    const turn = makeTurn(Mode.exclusive, {
      label: incoming.label,
      caller: incoming.origin,
      isWriter: false,
      isMoot: () => incoming.isEnded,
      run: () => {
        if (this.record.isStopping) this.held.add(incoming);
        else this.#use().deletion = incoming;
        this.record.stop('requested');
      },
      drop: (hint) => this.turnAway(incoming, false, hint),
    });
    this.enqueue(turn);
  }

  #activate(): void {
    const { instance, state } = this;
    const turn = makeTurn(Mode.hook, {
      label: `${this.record.label}.onActivate`,
      run: () => {
        if (instance.object === undefined) {
          instance.construct();
          state.fields.attach(instance);
        }
        instance.phase = 'activating';
        return instance.object.onActivate?.();
      },
      complete: (failure) => {
        this.#logHook('onActivate', failure);
        if (failure === undefined) instance.phase = 'active';
        else {
          this.#use().failedToActivate = failure;
          this.record.release();
        }
      },
      notes: { isIdle: instance.object === undefined },
    });
    this.enqueue(turn);
  }

  #logHook(hook: string, failure: Failure | undefined): void {
    if (failure)
      this.silo.log.error({ err: failure.error, grain: this.record.id }, `${hook} threw.`);
  }

  #logFirstUndo(label: string): void {
    const [method = ''] = label.slice(this.record.label.length + 1).split('(');
    if (this.type.undone.has(method)) return;
    this.type.undone.add(method);
    this.silo.log.warn(
      { grain: this.record.id, method },
      `${label} threw, so its changes were undone, and its instance is replaced. To keep a change ` +
        'and throw, await ctx.save() first. This is logged once for each method.',
    );
  }

  #use(): Extras {
    this.#extras ??= {};
    return this.#extras;
  }
}

export function mailboxFullError({ label }: OpenRecord, limit: number): OverloadedError {
  return new OverloadedError(
    `${label} has ${limit} calls waiting, which is the limit (limits.mailbox). ` +
      'This call did not run. Try it again later.',
  );
}
