// Finds cycles of turns that wait for each other. A turn that keeps others waiting sends a probe
// along its unanswered calls. If the probe reaches a call queued behind that same turn, the call
// fails. Calls carry nothing for this, and cycles between separate call chains are found too.

import { DeadlockError } from '#core';
import type { Trail } from '../transport/protocol.js';
import type { CallTurn } from './call-turn.js';
import type { Scheduler } from './scheduler.js';
import { Mode, type Turn } from './turn.js';

export const PROBE_PERIOD_MS = 250;
/** A turn may have made a call that it does not wait for, so it is given a moment to end. */
const ROUNDS_BEFORE_PROBING = 2;
const TRAIL_LENGTH_MAX = 256;

export function sendProbes(scheduler: Scheduler): void {
  for (const turn of scheduler.calling) {
    if (turn.mode === Mode.interleave || !turn.activation.mailbox?.waitingCount) continue;
    const notes = turn.note();
    notes.probeRounds = (notes.probeRounds ?? 0) + 1;
    if (notes.probeRounds > ROUNDS_BEFORE_PROBING) forward(turn, []);
  }
}

export function followProbe(call: CallTurn, trail: Trail): void {
  const { mailbox, cell } = call.activation;
  const originId = trail[0]?.[0];
  if (call.isRunning) forward(call, trail);
  if (!call.isQueued || mailbox === undefined || originId === undefined) return;
  const first = mailbox.peek();
  const blocked = mailbox.mayOverlapRunning(call) && call.mode !== Mode.interleave ? first : call;
  if (blocked === undefined || mailbox.mayOverlapRunning(blocked)) return;
  const blockers = [...(mailbox.suspended ?? [])].filter(({ mode }) => mode !== Mode.interleave);
  if (blockers.some((blocker) => idOf(blocker) === originId)) {
    const cycle = [...trail.map(([, label]) => label), call.label].join(' -> ');
    const advice = 'Use ctx.tell() or ctx.send() for one of them, or make one @interleave.';
    call.withdraw();
    cell.host.fail(
      call.incoming,
      new DeadlockError(`These calls wait in a cycle: ${cycle}. ${advice}`),
    );
    return;
  }
  // Of the turns in a cycle that block a call, only the greatest gets its probe all the way round.
  for (const blocker of blockers) if (idOf(blocker) < originId) forward(blocker, trail);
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
