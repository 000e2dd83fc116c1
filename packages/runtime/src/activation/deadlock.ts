// Finds cycles of turns that wait for each other. A turn that keeps others waiting sends a probe
// along its unanswered calls. If the probe reaches a call queued behind that same turn, the call
// fails. Calls carry nothing for this, and cycles between separate call chains are found too.

import { DeadlockError } from '#core';
import type { Incoming } from '../cell/incoming.js';
import type { Trail } from '../transport/protocol.js';
import type { Scheduler } from './scheduler.js';
import { Mode, type Turn } from './turn.js';

export const PROBE_PERIOD_MS = 250;
/** A turn may have made a call that it does not wait for, so it is given a moment to end. */
const ROUNDS_BEFORE_PROBING = 2;
const TRAIL_LENGTH_MAX = 256;
const QUEUED_ADVICE = 'Use ctx.tell() or ctx.send() for one of them, or make one @interleave.';
const HELD_BACK_ADVICE =
  'The last has run, but its changes can only be committed with those of the first, which is a ' +
  'tick, a message or a keyed call. Use ctx.send() for the last, or ctx.save() before calling out.';

export function sendProbes(scheduler: Scheduler): void {
  for (const turn of scheduler.calling) {
    const { mailbox, journal } = turn.activation;
    const blocksQueue = turn.mode !== Mode.interleave && Boolean(mailbox?.waitingCount);
    if (!blocksQueue && !(turn.isGuarded && journal.heldBack)) continue;
    const notes = turn.note();
    notes.probeRounds = (notes.probeRounds ?? 0) + 1;
    if (notes.probeRounds > ROUNDS_BEFORE_PROBING) forward(turn, []);
  }
}

export function followProbe(call: Turn, incoming: Incoming, trail: Trail): void {
  const originId = trail[0]?.[0];
  if (call.isRunning) forward(call, trail);
  if (call.isRunning || originId === undefined) return;
  const blockers = blockersOf(call);
  if (blockers.some((blocker) => idOf(blocker) === originId)) {
    const cycle = [...trail.map(([, label]) => label), call.label].join(' -> ');
    const advice = call.isQueued ? QUEUED_ADVICE : HELD_BACK_ADVICE;
    if (call.isQueued) call.withdraw();
    call.activation.cell.host.fail(
      incoming,
      new DeadlockError(`These calls wait in a cycle: ${cycle}. ${advice}`),
    );
    return;
  }
  // Of the turns in a cycle that block a call, only the greatest gets its probe all the way round.
  for (const blocker of blockers) if (idOf(blocker) < originId) forward(blocker, trail);
}

/** The running turns that keep a call from starting, or from being answered. */
function blockersOf(call: Turn): Turn[] {
  const { mailbox, journal } = call.activation;
  if (mailbox === undefined) return [];
  const running = [...(mailbox.suspended ?? [])];
  if (journal.heldBack?.includes(call)) return running.filter(({ isGuarded }) => isGuarded);
  const isBehindFirst = mailbox.mayOverlapRunning(call) && call.mode !== Mode.interleave;
  const blocked = isBehindFirst ? mailbox.peek() : call;
  if (!call.isQueued || blocked === undefined || mailbox.mayOverlapRunning(blocked)) return [];
  return running.filter(({ mode }) => mode !== Mode.interleave);
}

function forward(turn: Turn, trail: Trail): void {
  const id = idOf(turn);
  const notes = turn.note();
  const now = turn.activation.cell.host.systemClock.monotonic();
  const originId = trail[0]?.[0] ?? id;
  // A probe may reach a turn by many paths. Passing each on would multiply them.
  const isRepeat =
    notes.lastProbe?.[0] === originId && now - notes.lastProbe[1] < PROBE_PERIOD_MS / 2;
  if (isRepeat || trail.length >= TRAIL_LENGTH_MAX || trail.some(([each]) => each === id)) return;
  notes.lastProbe = [originId, now];
  const longer: Trail = [...trail, [id, turn.label]];
  for (const call of [...(turn.outgoing ?? [])]) call.link?.probe(call, longer);
}

function idOf(turn: Turn): string {
  const { host } = turn.activation.cell;
  turn.note().id ??= `${host.siloId}:${host.nextToken()}`;
  return turn.note().id as string;
}
