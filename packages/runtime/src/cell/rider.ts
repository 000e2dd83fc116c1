// The first call to a new record, made before its caller's changes are durable. The new record's
// first commit depends on them, so nothing of it can be seen unless they land. It is never retried.

import { AsyncResource } from 'node:async_hooks';
import { Answer } from '../transport/protocol.js';
import type { Cell } from './cell.js';
import { Incoming, type Origin } from './incoming.js';

interface Promised {
  readonly leader: Cell;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** So that the new record's code does not inherit its caller's async context. */
const OUTSIDE = new AsyncResource('Rider');

const origin: Origin = {
  isLocal: true,
  isFarBehind: false,
  closeListeners: new Set(),
  answer({ ticket, verdict, payload }: Incoming): void {
    const { leader, resolve, reject } = ticket as Promised;
    const { caller } = leader.host;
    try {
      (verdict === Answer.error ? reject : resolve)(caller.roomyCodec.restore(payload, caller));
    } catch (error) {
      reject(error);
    }
  },
  refuse({ ticket, label }: Incoming): void {
    (ticket as Promised).reject(new Error(`${label} lost its ride, and must be called again.`));
  },
};

export function callRider(
  leader: Cell,
  key: string,
  method: string,
  args: unknown[],
  isWanted: () => boolean,
): Promise<unknown> | undefined {
  const { type, host } = leader;
  const rider = leader.takesRider ? host.openRider(leader, key) : undefined;
  if (rider === undefined) return undefined;
  rider.rideWith(leader, isWanted);
  return new Promise((resolve, reject) => {
    const ticket: Promised = { leader, resolve, reject };
    const first = new Incoming(origin, ticket, type.name, key, method, args, undefined, 0, 0, 0);
    OUTSIDE.runInAsyncScope(() => rider.open(first, true));
  });
}
