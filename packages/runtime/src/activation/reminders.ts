// A grain's reminders. They live in its record, so a tick's effect and the reminder's step forward
// are one commit: that is why a tick takes effect once.

import {
  checkKey,
  LimitError,
  latestDue,
  nextAfter,
  planSchedule,
  type Reminder,
  type ReminderSchedule,
  type Reminders,
  type Tick,
} from '#core';
import { ATTEMPTS_MAX, retryDelayMs } from '../cell/outbox.js';
import { LOOK_AHEAD_MS } from '../wake/poller.js';
import type { Activation } from './activation.js';
import type { StoredReminder } from './record.js';
import { type Failure, TaskTurn } from './turn.js';

/** The method of a message that brings a dead tick back. No class can have it. */
export const TICK_METHOD = 'onReminder';

const OVERHEAD_BYTES = 64;

type Changes = Map<string, StoredReminder | null>;

export function firesAt([, , , dueAt, attempts, retryAt]: StoredReminder): number {
  return attempts > 0 ? retryAt : dueAt;
}

export class ReminderBook {
  readonly #activation: Activation;
  readonly #saved = new Map<string, StoredReminder>();
  #tickingCount = 0;
  #sizeBytes = 0;

  constructor(activation: Activation, stored: StoredReminder[]) {
    this.#activation = activation;
    for (const reminder of stored) this.#put(reminder[0], reminder);
  }

  /** The face that the grain sees. `change` throws if the current turn may not write. */
  static facade(activation: Activation, change: () => Changes): Reminders {
    const book = (): ReminderBook => {
      // While the grain is constructed its reminders are not loaded, and this throws.
      if (activation.journal === undefined) change();
      activation.use().reminders ??= new ReminderBook(activation, []);
      return activation.use().reminders as ReminderBook;
    };
    return {
      set(name: string, schedule: ReminderSchedule): void {
        const reminder = book().#plan(name, schedule);
        const changes = change();
        if (!book().#wokeGrain(reminder)) changes.set(name, reminder);
      },
      delete(name: string): boolean {
        const exists = book().#find(name) !== undefined;
        if (exists) change().set(name, null);
        return exists;
      },
      get: (name) => book().#show(name),
      list(): Reminder[] {
        const names = [
          ...book().#saved.keys(),
          ...(activation.journal.staged?.reminders.keys() ?? []),
        ];
        return [...new Set(names)].flatMap((name) => book().#show(name) ?? []);
      },
    };
  }

  save(): StoredReminder[] | null {
    return this.#saved.size === 0 ? null : [...this.#saved.values()];
  }

  nextAt(): number {
    let earliest = Infinity;
    for (const reminder of this.#saved.values()) earliest = Math.min(earliest, firesAt(reminder));
    return earliest;
  }

  checkSize(changes: Changes): void {
    const { cell } = this.#activation;
    let sizeBytes = this.#sizeBytes;
    for (const [name, next] of changes) sizeBytes += sizeOf(next) - sizeOf(this.#saved.get(name));
    const limit = cell.host.settings.limits.messageBytes;
    if (sizeBytes <= limit || sizeBytes <= this.#sizeBytes) return;
    throw new LimitError(
      `The reminders of ${cell.label} take more than ${limit} bytes (limits.messageBytes). ` +
        'Spread them over more grains.',
    );
  }

  adopt(changes: Changes): void {
    for (const [name, reminder] of changes) this.#put(name, reminder);
    this.#activation.cell.changed();
    if (this.#tickingCount === 0) this.#activation.reschedule();
  }

  /** Returns whether ticks are under way. The wake time stays due until the last has ended. */
  fireDue(): boolean {
    if (this.#tickingCount > 0) return true;
    const now = this.#activation.cell.host.clock.now();
    const due = [...this.#saved.values()].filter((reminder) => firesAt(reminder) <= now);
    this.#tickingCount = due.length;
    for (const reminder of due.sort((a, b) => firesAt(a) - firesAt(b))) this.#fire(reminder);
    return due.length > 0;
  }

  #plan(name: string, schedule: ReminderSchedule): StoredReminder {
    const { clock, settings, codec } = this.#activation.cell.host;
    checkKey(name, "A reminder's name");
    const what = `the reminder ${JSON.stringify(name)}`;
    const plan = planSchedule(schedule, clock.now(), settings.reminderPeriodMinMs, what);
    return [name, codec.encode(schedule, 'schedule', 1), plan.recurrence, plan.firstAt, 0, 0, 0];
  }

  /** If `onActivate` could set afresh the reminder that woke the grain, it would never tick. */
  #wokeGrain([name, schedule]: StoredReminder): boolean {
    const { hasActivated, cell } = this.#activation;
    const known = hasActivated ? undefined : this.#find(name);
    if (known === undefined || Buffer.compare(known[1], schedule) !== 0) return false;
    return firesAt(known) <= cell.host.clock.now() + 2 * LOOK_AHEAD_MS;
  }

  #find(name: string): StoredReminder | undefined {
    const staged = this.#activation.journal.staged?.reminders.get(name);
    return staged === undefined ? this.#saved.get(name) : (staged ?? undefined);
  }

  #show(name: string): Reminder | undefined {
    const reminder = this.#find(name);
    return (
      reminder && {
        name,
        schedule: this.#scheduleOf(reminder),
        nextAt: new Date(firesAt(reminder)),
      }
    );
  }

  #scheduleOf(reminder: StoredReminder): ReminderSchedule {
    const activation = this.#activation;
    return activation.cell.host.caller.roomyCodec.decode(
      reminder[1],
      activation,
    ) as ReminderSchedule;
  }

  #put(name: string, reminder: StoredReminder | null): void {
    this.#sizeBytes += sizeOf(reminder) - sizeOf(this.#saved.get(name));
    if (reminder === null) this.#saved.delete(name);
    else this.#saved.set(name, reminder);
  }

  #fire(reminder: StoredReminder): void {
    const activation = this.#activation;
    const { host } = activation.cell;
    const [name] = reminder;
    let tick: Tick | undefined;
    const turn = new TaskTurn(activation, activation.type.mode, {
      label: `onReminder(${JSON.stringify(name)})`,
      isMoot: () => {
        // An earlier turn may have replaced it, or the clock may have been set back.
        const isMoot = this.#find(name) !== reminder || firesAt(reminder) > host.clock.now();
        if (isMoot) this.#onTickEnded();
        else tick = tickOf(reminder, host.clock.now());
        return isMoot;
      },
      run: () => {
        const { dueAt, firedAt, missed, attempt } = tick as Tick;
        host.counters.onTick(firedAt.getTime() - Math.max(dueAt.getTime(), firesAt(reminder)));
        const { data } = this.#scheduleOf(reminder);
        const own = { dueAt: new Date(dueAt), firedAt: new Date(firedAt), missed, attempt, data };
        return activation.instance.onReminder?.(name, own);
      },
      complete: (failure) => {
        // If the handler has set or deleted its own reminder, what it did stands.
        if (this.#saved.get(name) === reminder) this.#advance(reminder, tick as Tick, failure);
        this.#onTickEnded();
      },
    });
    activation.enqueue(turn.exactlyOnce());
  }

  #advance(reminder: StoredReminder, tick: Tick, failure: Failure | undefined): void {
    const { cell } = this.#activation;
    const [name, schedule, recurrence] = reminder;
    const dueAt = tick.dueAt.getTime();
    const nextAt = recurrence && nextAfter(recurrence, dueAt);
    cell.changed();
    if (failure === undefined) {
      this.#put(name, nextAt === undefined ? null : [name, schedule, recurrence, nextAt, 0, 0, 0]);
    } else if (nextAt === undefined && tick.attempt >= ATTEMPTS_MAX) {
      this.#put(name, null);
      this.#bury(reminder, tick, failure.error);
    } else {
      const details = { err: failure.error, grain: cell.id, reminder: name, attempt: tick.attempt };
      cell.host.log.error(details, 'A tick threw. It was undone, and will be tried again.');
      const backOffUntil = Math.ceil(cell.host.clock.now() + retryDelayMs(tick.attempt));
      const retryAt = Math.min(backOffUntil, nextAt ?? Infinity);
      this.#put(name, [name, schedule, recurrence, dueAt, tick.attempt, retryAt, tick.missed]);
    }
  }

  #bury([name, schedule]: StoredReminder, { dueAt }: Tick, error: unknown): void {
    const { cell } = this.#activation;
    const args = cell.host.caller.roomyCodec.encode([name, dueAt, schedule], 'args');
    const to = { type: cell.type.name, key: cell.key, method: TICK_METHOD };
    cell.openOutbox().bury({ ...to, args, headers: undefined, placing: undefined }, error);
  }

  #onTickEnded(): void {
    if (--this.#tickingCount === 0) this.#activation.reschedule();
  }
}

/** Runs a tick that had become a dead letter. */
export function redriveTick(activation: Activation, args: unknown[]): unknown {
  const [name, dueAt, schedule] = args as [string, Date, Uint8Array];
  const { clock, caller } = activation.cell.host;
  const { data } = caller.roomyCodec.decode(schedule, activation) as ReminderSchedule;
  const tick: Tick = { dueAt, firedAt: new Date(clock.now()), missed: 0, attempt: 1, data };
  return activation.instance.onReminder?.(name, tick);
}

function tickOf([, , recurrence, firstAt, attempts, , missed]: StoredReminder, now: number): Tick {
  const latest = recurrence ? latestDue(recurrence, firstAt, now) : { dueAt: firstAt, missed: 0 };
  return {
    dueAt: new Date(latest.dueAt),
    firedAt: new Date(now),
    missed: missed + latest.missed,
    attempt: latest.dueAt === firstAt ? attempts + 1 : 1,
    data: undefined,
  };
}

function sizeOf(reminder: StoredReminder | null | undefined): number {
  return reminder ? reminder[0].length + reminder[1].length + OVERHEAD_BYTES : 0;
}
