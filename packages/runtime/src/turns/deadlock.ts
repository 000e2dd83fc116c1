// Finds cycles of turns that wait for each other. A turn that keeps others waiting sends a probe
// along its unanswered calls. If the probe reaches a call that waits for that same turn, the call
// fails. Calls carry nothing for this, and cycles between separate call chains are found too.

import { type Clock, DeadlockError } from '#core';
import { TRANSACTION_PROBE, type Trail } from '../transport/protocol.js';
import type { Turn } from './turn.js';

export const PROBE_PERIOD_MS = 250;
/** A turn may have made a call that it does not wait for, so it is given a moment to end. */
const ROUNDS_BEFORE_PROBING = 2;
const TRAIL_LENGTH_MAX = 256;
const QUEUED_ADVICE = 'Use ctx.tell() or ctx.send() for one of them, or make one @interleave.';
const CALLBACK_ADVICE =
  'The last can only be saved with the first, which is a keyed call, a message or a tick, so ' +
  'both are undone. Use ctx.send() for a call that writes, and @readOnly for one that reads.';

export class Deadlocks {
  /** The running turns that have made calls, and so may be part of a cycle. */
  readonly calling = new Set<Turn>();
  readonly #clock: Clock;
  readonly #nextId: () => string;

  constructor(clock: Clock, nextId: () => string) {
    this.#clock = clock;
    this.#nextId = nextId;
  }

  sendProbes(): void {
    for (const turn of this.calling) {
      if (!turn.owner?.mailbox.keepsOthersWaiting(turn)) continue;
      const notes = turn.note();
      notes.probeRounds = (notes.probeRounds ?? 0) + 1;
      if (notes.probeRounds > ROUNDS_BEFORE_PROBING) this.#forward(turn, []);
    }
  }

  /** A probe has reached a call. `fail` is for one that has not started. */
  follow(call: Turn, trail: Trail, fail: (error: Error) => void): void {
    const originId = trail[0]?.[0] ?? '';
    if (call.isRunning) this.#forward(call, trail);
    const blockers = call.owner?.mailbox.blockersOf(call) ?? [];
    // The cycle is broken by running a transaction again, so that no call has to fail.
    if (originId.startsWith(TRANSACTION_PROBE))
      for (const { notes } of blockers) notes?.lock?.onProbe(originId.slice(1));
    const origin = blockers.find((blocker) => this.#idOf(blocker) === originId);
    if (origin === undefined) {
      // Of the turns in a cycle that block a call, only the greatest gets its probe all the way.
      for (const each of blockers) if (this.#idOf(each) < originId) this.#forward(each, trail);
      return;
    }
    const cycle = [...trail.map(([, label]) => label), call.label].join(' -> ');
    const advice = call.phase === 'queued' ? QUEUED_ADVICE : CALLBACK_ADVICE;
    const error = new DeadlockError(`These calls wait in a cycle: ${cycle}. ${advice}`);
    // A call that is told that it failed must leave no change, and its changes are the origin's.
    if (call.phase === 'queued') fail(error);
    else call.owner?.abandon([call, origin], error);
  }

  #forward(turn: Turn, trail: Trail): void {
    const id = this.#idOf(turn);
    const notes = turn.note();
    const now = this.#clock.monotonic();
    const originId = trail[0]?.[0] ?? id;
    // A probe may reach a turn by many paths. Passing each on would multiply them.
    const isRepeat =
      notes.lastProbe?.[0] === originId && now - notes.lastProbe[1] < PROBE_PERIOD_MS / 2;
    if (isRepeat || trail.length >= TRAIL_LENGTH_MAX || trail.some(([each]) => each === id)) return;
    notes.lastProbe = [originId, now];
    const longer: Trail = [...trail, [id, turn.label]];
    for (const call of [...(turn.outgoing ?? [])]) call.link?.probe(call, longer);
  }

  #idOf(turn: Turn): string {
    turn.note().id ??= this.#nextId();
    return turn.note().id as string;
  }
}
