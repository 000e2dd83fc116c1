// A subscription's turns are calls like any other. This is who makes them, and hears their answers.

import { type Codec, packRecord, unpackRecord } from '#core';
import { Incoming, type Origin } from '../record/incoming.js';
import type { CallExtras } from '../transport/protocol.js';
import type { Receiver } from './parts.js';

/** All that a method and the interceptors can know of a call. */
export function packRequest({ method, args, extras }: Incoming): Uint8Array {
  return packRecord([method, args, extras]);
}

export abstract class StandIn implements Origin {
  readonly isLocal = false;
  readonly isFarBehind = false;
  readonly closeListeners = new Set<() => void>();
  protected readonly grain: Receiver;
  readonly #request: Uint8Array;

  constructor(grain: Receiver, request: Uint8Array) {
    this.grain = grain;
    this.#request = request;
  }

  get codec(): Codec {
    return this.grain.silo.caller.codec;
  }

  /** Called once all that the answer rests on is durable. */
  abstract answer(call: Incoming): void;

  /** The activation is lost, and will turn the listeners away itself. */
  refuse(): void {}

  protected makeCall(): Incoming {
    const { typeName, key } = this.grain.record;
    const [method, args, extras] = unpackRecord(this.#request) as [string, unknown, CallExtras];
    return new Incoming(this, undefined, typeName, key, method, args, extras, 0, 0, 0);
  }
}
