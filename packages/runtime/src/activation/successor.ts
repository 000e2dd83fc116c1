// Hands a grain to another silo: in a rolling deploy to one that has the method or the version that
// this one lacks, and otherwise to even out the load.

import { IncompatibleError, NotFoundError, OutcomeUnknownError, suggest } from '#core';
import { byHash, hostsFor } from '../directory/placement.js';
import type { HostedType } from '../membership/view.js';
import type { Incoming } from '../record/incoming.js';
import { Answer } from '../transport/protocol.js';
import { Mode, makeTurn } from '../turns/turn.js';
import type { GrainType } from './grain-type.js';
import type { GrainParts, Receiver } from './parts.js';

/** How long a grain's calls may be held while its running turns end. */
const QUIET_WAIT_MS = 250;

export function unknownMethodError(type: GrainType, name: string): NotFoundError {
  const hint = suggest(name, [...type.methods.keys()]);
  return new NotFoundError(`The grain "${type.name}" has no method "${name}".${hint}`);
}

export function receiveUnknown(grain: Receiver, incoming: Incoming): void {
  const successorId = findHostOf(grain, incoming.method);
  if (successorId === undefined) incoming.fail(unknownMethodError(grain.type, incoming.method));
  else if (grain.type.isStateless) incoming.refuse(Answer.redirect, successorId);
  else {
    // The move may wait for the lock of this call's own transaction, which must then be run again.
    const { runningCount, waitingCount } = grain.runner.mailbox;
    const mayBlock = incoming.extras?.within !== undefined && runningCount + waitingCount > 0;
    moveToHostOf(grain, incoming.method);
    if (!mayBlock) grain.held.add(incoming);
    else incoming.fail(new OutcomeUnknownError(`${grain.record.label} is moving to newer code.`));
  }
}

/** Moves the grain once the turns so far have been served. Returns false if no silo can have it. */
export function moveToHostOf(grain: GrainParts, method: string): boolean {
  const successorId = findHostOf(grain, method);
  if (successorId === undefined) return false;
  const label = `${grain.record.label}.${method}`;
  const run = (): void => grain.record.stop('migration', successorId);
  grain.enqueue(makeTurn(Mode.exclusive, { label, run }));
  // Never ready, so that no later call gets ahead of the one that waits for the move.
  grain.enqueue(makeTurn(Mode.exclusive, { label, run, isReady: false }));
  return true;
}

/** A plain stop would hold new calls behind a long turn until they timed out. This gives up. */
export function moveIfQuiet(grain: GrainParts, successorId: string): Promise<boolean> {
  const { record, silo } = grain;
  return new Promise((resolve) => {
    const run = (): void => {
      resolve(record.isMovable);
      if (record.isMovable) record.stop('migration', successorId);
    };
    const turn = makeTurn(Mode.hook, { label: `${record.label}.move`, run, isWriter: false });
    grain.enqueue(turn);
    silo.systemClock.after(QUIET_WAIT_MS, () => {
      if (turn.phase === 'queued') turn.owner?.withdraw(turn);
      resolve(false);
    });
  });
}

/** Throws if the record is newer than the class, having named a successor if there is one. */
export function checkVersion(grain: GrainParts, stored: number): void {
  const { record, type } = grain;
  const { version } = type.declaration;
  if (stored <= version) return;
  const successorId = findHost(grain, (hosted) => hosted.version >= stored);
  record.stop('migration', successorId);
  throw new IncompatibleError(
    `${record.label} is stored at version ${stored}, and no running silo has a class newer ` +
      `than version ${version}. Start one that has.`,
  );
}

/** A record that this code cannot read may be of newer code, which a later silo would have. */
export function passToLaterSilo(grain: GrainParts): void {
  const { tracker, membership } = grain.silo;
  const latest = hostsFor(tracker.view, grain.type.name).at(-1);
  const own = tracker.view.member(membership.id);
  if (latest && own && latest.number > own.number) grain.record.stop('migration', latest.id);
}

function findHostOf(grain: GrainParts, method: string): string | undefined {
  const { version } = grain.type.declaration;
  const has = ({ methods }: HostedType): boolean => methods.some(([name]) => name === method);
  return findHost(grain, (type) => type.version >= version && has(type));
}

function findHost(grain: GrainParts, test: (type: HostedType) => boolean): string | undefined {
  const { tracker, membership } = grain.silo;
  const able = hostsFor(tracker.view, grain.type.name).filter((member) => {
    const type = member.hostedType(grain.type.name);
    return member.id !== membership.id && type !== undefined && test(type);
  });
  return byHash(able, grain.record.key)?.id;
}
