// How starters and handles get things done. A client does them at once; a job's context turns
// them into steps.

import type { Codec } from '#core';
import { asOwn } from '../replay/blame.js';
import type { Gateway } from './gateway.js';
import type { RunRequest } from './requests.js';

/** `token` is the same each time that this one operation is tried. */
export type Work<Value> = (gateway: Gateway, token: string, signal?: AbortSignal) => Promise<Value>;

export interface RunPort {
  readonly codec: Codec;
  readonly batchSizeMax: number;
  /** Throws if the caller must first hear that its own run is canceled. */
  checkCancel(): void;
  /** Whether a cancel by this signal reaches the caller's children anyway. */
  isOwnSignal(signal: AbortSignal): boolean;
  /** Every promise that the caller gets goes through here. */
  hand<Value>(promise: Promise<Value>): Promise<Value>;
  decode(bytes: Uint8Array): unknown;
  /** Gives the run's result if it `waits`, and otherwise its id. */
  start(request: RunRequest, waits: boolean): Promise<unknown>;
  startAll(requests: RunRequest[], waits: boolean, job: unknown): Promise<unknown>[];
  result(runId: string, isForeign: boolean, signal: AbortSignal | undefined): Promise<unknown>;
  perform<Value>(runId: string, method: string, args: unknown[], work: Work<Value>): Promise<Value>;
}

/** Turns a throw into a rejection, with no extra promise on the usual path. */
export function attempt<Value>(port: RunPort, action: () => Promise<Value>): Promise<Value> {
  try {
    return port.hand(action());
  } catch (error) {
    return port.hand(Promise.reject(asOwn(error)));
  }
}
