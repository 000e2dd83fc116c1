// Before any call, each side proves that it knows the cluster's secret, without sending it:
//   caller: hello, protocol, the silo it wants, nonce     silo: challenge, nonce
//   caller: proof, signature                              silo: show
//   caller: lease, when the silo's ends                   silo: welcome, signature
// A copy of the store has the secret too. So the silo renews its lease before it says "show", and the
// caller must find that renewal in its own store.

import { createHmac, timingSafeEqual } from 'node:crypto';
import {
  AuthenticationError,
  IncompatibleError,
  NotFoundError,
  packFrame,
  type Socket,
  type SocketListener,
  unpackFrame,
} from '#core';
import type { Environment } from '../base/environment.js';
import { PROTOCOL_VERSION } from './protocol.js';

/** Longer than the grace before an eviction, so that a blocked event loop fails no handshake. */
const HANDSHAKE_TIMEOUT_MS = 15_000;

interface Credentials {
  siloId: string;
  secret: string;
}

export interface CallerCredentials extends Credentials {
  /** When the silo's lease ends, as this side's store has it now. */
  readLease(): Promise<number>;
}

export interface SiloCredentials extends Credentials {
  /** Gives a test of whether the end of a lease was written since this call. */
  renewLease(): Promise<(expiresAt: unknown) => boolean>;
}

/** The port answers, but as another incarnation. */
export class WrongSiloError extends NotFoundError {}

/** The port answers as that incarnation, but it runs on another store. */
export class OtherStoreError extends AuthenticationError {}

/** Takes over the socket in the same tick as the last frame of the handshake. */
type Adopt = (socket: Socket) => SocketListener;

export function greet(
  environment: Environment,
  socket: Socket,
  { siloId, secret, readLease }: CallerCredentials,
  adopt: Adopt,
): Promise<void> {
  const nonce = environment.random.token(24);
  let transcript: string | undefined;
  const done = converse(environment, socket, adopt, ([tag, field], sendLater) => {
    if (tag === 'rejected') throw rejection(field, siloId);
    if (tag === 'challenge' && transcript === undefined) {
      transcript = `${siloId} ${nonce} ${String(field)}`;
      socket.send(packFrame(['proof', sign(secret, 'caller', transcript)]));
      return false;
    }
    if (tag === 'show' && transcript !== undefined) {
      sendLater(readLease().then((expiresAt) => ['lease', expiresAt]));
      return false;
    }
    if (tag === 'welcome' && transcript && isSigned(field, secret, 'silo', transcript)) return true;
    throw new AuthenticationError(`Silo ${siloId} did not prove that it is of this cluster.`);
  });
  socket.send(packFrame(['hello', PROTOCOL_VERSION, siloId, nonce]));
  return done;
}

export function admit(
  environment: Environment,
  socket: Socket,
  credentials: () => SiloCredentials,
  adopt: Adopt,
): Promise<void> {
  let transcript: string | undefined;
  let wantedId: unknown;
  let isProven = false;
  const shown: unknown[] = [];
  let isFresh: ((expiresAt: unknown) => boolean) | undefined;
  return converse(environment, socket, adopt, ([tag, ...fields], sendLater) => {
    const { siloId, secret, renewLease } = credentials();
    const reject = (reason: string): never => {
      socket.send(packFrame(['rejected', reason]));
      throw rejection(reason, siloId);
    };
    if (transcript === undefined) {
      if (tag !== 'hello' || fields[0] !== PROTOCOL_VERSION) reject('protocol');
      wantedId = fields[1];
    }
    if (wantedId !== siloId) reject('incarnation');
    if (transcript === undefined) {
      const nonce = environment.random.token(24);
      transcript = `${siloId} ${String(fields[2])} ${nonce}`;
      socket.send(packFrame(['challenge', nonce]));
      return false;
    }
    if (!isProven) {
      if (tag !== 'proof' || !isSigned(fields[0], secret, 'caller', transcript)) reject('secret');
      isProven = true;
      sendLater(
        renewLease().then((test) => {
          isFresh = test;
          return ['show'];
        }),
      );
      return false;
    }
    if (tag !== 'lease' || isFresh === undefined) return reject('store');
    shown.push(fields[0]);
    if (!shown.some(isFresh)) {
      if (shown.length > 1) reject('store');
      // It may have read a renewal whose reply is still on its way here.
      sendLater(renewLease().then(() => ['show']));
      return false;
    }
    socket.send(packFrame(['welcome', sign(secret, 'silo', transcript)]));
    return true;
  });
}

/** Feeds frames to `step` until it returns true or throws. */
function converse(
  { systemClock }: Environment,
  socket: Socket,
  adopt: Adopt,
  step: (message: unknown[], sendLater: (reply: Promise<unknown[]>) => void) => boolean,
): Promise<void> {
  return new Promise((resolve, reject) => {
    let adopter: SocketListener | undefined;
    let hasFailed = false;
    const timer = systemClock.after(HANDSHAKE_TIMEOUT_MS, () => socket.destroy());
    socket.attach({
      onFrame(frame: Uint8Array): void {
        if (adopter !== undefined) adopter.onFrame(frame);
        else if (!hasFailed) advance(frame);
      },
      onClose(): void {
        timer.cancel();
        if (adopter !== undefined) adopter.onClose();
        else reject(new Error('The connection closed during the handshake.'));
      },
    });
    function advance(frame: Uint8Array): void {
      try {
        if (!step(unpackFrame(frame), sendLater)) return;
        timer.cancel();
        socket.trust();
        adopter = adopt(socket);
        resolve();
      } catch (error) {
        fail(error);
      }
    }
    function sendLater(reply: Promise<unknown[]>): void {
      reply.then((message) => hasFailed || socket.send(packFrame(message))).catch(fail);
    }
    function fail(error: unknown): void {
      hasFailed = true;
      socket.end();
      reject(error);
    }
  });
}

function rejection(reason: unknown, siloId: string): Error {
  if (reason === 'incarnation') return new WrongSiloError('Another silo now has that address.');
  if (reason === 'store') {
    return new OtherStoreError(
      `Silo ${siloId} refused a peer that is on another store. One is a copy of the other, and ` +
        'each needs silos of its own.',
    );
  }
  if (reason === 'secret') {
    return new AuthenticationError(
      `Silo ${siloId} refused a peer that does not know the cluster's secret. ` +
        'Peers must use the same store and cluster name.',
    );
  }
  return new IncompatibleError(
    `Silo ${siloId} and its peer do not speak the same protocol. Run the same release on both.`,
  );
}

function sign(secret: string, role: string, transcript: string): Buffer {
  return createHmac('sha256', secret).update(`${role} ${transcript}`).digest();
}

function isSigned(given: unknown, secret: string, role: string, transcript: string): boolean {
  const expected = sign(secret, role, transcript);
  return (
    secret !== '' &&
    given instanceof Uint8Array &&
    given.length === expected.length &&
    timingSafeEqual(given, expected)
  );
}
