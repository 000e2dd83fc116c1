// Fires a grain's reminders. A tick is a turn, and the reminder steps forward in the same commit.

import {
  latestDue,
  nextAfter,
  type ReferenceBinder,
  type ReminderSchedule,
  type Tick,
} from '#core';
import { ATTEMPTS_MAX, reasonOf, retryDelayMs } from '../record/outbox.js';
import { firesAt, type StoredReminder } from '../state/stored-grain.js';
import { type Failure, makeTurn, type Turn } from '../turns/turn.js';
import type { GrainParts, Receiver } from './parts.js';

/** The method of a message that brings a dead tick back. No class can have it. */
export const TICK_METHOD = 'onReminder';

const REASON_LENGTH_MAX = 500;

export function fireDue(grain: Receiver): void {
  const book = grain.state.reminders;
  if (book.tickingCount > 0) return;
  const due = book.due(grain.silo.clock.sureNow());
  book.tickingCount = due.length;
  for (const reminder of due) grain.enqueue(turnFor(grain, reminder));
}

/** Runs a tick that had become a dead letter. */
export function redriveTick(grain: Receiver, args: unknown[]): unknown {
  const [name, dueAt, schedule] = args as [string, Date, Uint8Array];
  const firedAt = new Date(grain.silo.clock.now());
  return callHook(grain, name, schedule, {
    dueAt,
    firedAt,
    missed: 0,
    attempt: 1,
    data: undefined,
  });
}

export function scheduleOf(
  grain: GrainParts,
  bytes: Uint8Array,
  binder: ReferenceBinder,
): ReminderSchedule {
  return grain.silo.caller.roomyCodec.decode(bytes, binder) as ReminderSchedule;
}

function callHook(grain: Receiver, name: string, schedule: Uint8Array, tick: Tick): unknown {
  const { instance } = grain;
  const own = {
    ...tick,
    dueAt: new Date(tick.dueAt),
    data: scheduleOf(grain, schedule, instance).data,
  };
  return instance.object.onReminder?.(name, own);
}

function turnFor(grain: Receiver, reminder: StoredReminder): Turn {
  const { silo, state, type, record } = grain;
  const book = state.reminders;
  const [name, schedule] = reminder;
  let tick: Tick;
  return makeTurn(type.mode, {
    isOnce: true,
    label: `${record.label}.onReminder(${JSON.stringify(name)})`,
    isMoot(): boolean {
      const now = silo.clock.sureNow();
      // An earlier turn may have replaced it, or the clock may have been set back.
      if (book.find(name) !== reminder || firesAt(reminder) > now) {
        book.tickingCount -= 1;
        // If that turn has yet to save, its save or its undo sets the wake time again.
        if (!book.isStaged(name)) state.reschedule();
        return true;
      }
      tick = tickOf(reminder, now);
      silo.counters.onTick(now - Math.max(tick.dueAt.getTime(), firesAt(reminder)));
      return false;
    },
    run: () => callHook(grain, name, schedule, tick),
    complete(failure): void {
      // If the handler has set or deleted its own reminder, what it did stands.
      if (book.isSaved(reminder)) advance(grain, reminder, tick, failure);
      book.tickingCount -= 1;
      state.reschedule();
    },
    again: () => turnFor(grain, reminder),
  });
}

function advance(grain: Receiver, reminder: StoredReminder, tick: Tick, failure?: Failure): void {
  const { record, silo, state } = grain;
  const [name, schedule, recurrence] = reminder;
  const dueAt = tick.dueAt.getTime();
  const nextAt = recurrence && nextAfter(recurrence, dueAt);
  let next: StoredReminder | undefined;
  if (failure === undefined) {
    if (nextAt !== undefined) next = [name, schedule, recurrence, nextAt, 0, 0, 0];
  } else if (nextAt === undefined && tick.attempt >= ATTEMPTS_MAX) {
    const args = silo.caller.roomyCodec.encode([name, tick.dueAt, schedule], 'args');
    const letter = { type: record.typeName, key: record.key, method: TICK_METHOD, args };
    record.outbox.bury(letter, failure.error);
  } else {
    const details = { err: failure.error, grain: record.id, reminder: name, attempt: tick.attempt };
    silo.log.error(details, 'A tick threw. It was undone, and will be tried again.');
    const backOffUntil = Math.ceil(silo.clock.now() + retryDelayMs(tick.attempt));
    const retryAt = Math.min(backOffUntil, nextAt ?? Infinity);
    next = [name, schedule, recurrence, dueAt, tick.attempt, retryAt, tick.missed];
    next[7] = [
      (reminder[7]?.[0] ?? reminder[4]) + 1,
      ...reasonOf(failure.error, REASON_LENGTH_MAX),
    ];
  }
  state.reminders.put(name, next);
  record.changed();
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
