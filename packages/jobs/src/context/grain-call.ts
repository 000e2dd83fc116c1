// A durable run's call to a grain: keyed, and repeated until its outcome is known.

import {
  backoffMs,
  type CallOptions,
  CallTimeoutError,
  ClosedError,
  type GrainIdentity,
  OutcomeUnknownError,
  OverloadedError,
  StoredThrow,
  StoreUnavailableError,
  sleep,
} from '#core';
import type { ExtensionClient } from '#runtime/extension';
import { InDoubt } from '../replay/host.js';

/** A run that was cut off in mid-call may be resumed this much later, and still not repeat it. */
const KEY_RETENTION_MS = 7 * 24 * 3600_000;
const DOUBTS_MAX = 10;
const DOUBTFUL = [OutcomeUnknownError, OverloadedError, StoreUnavailableError, ClosedError];

export async function callOnce(
  client: ExtensionClient,
  { type, key }: GrainIdentity,
  method: string,
  args: unknown[],
  options: CallOptions,
  ended: AbortSignal,
): Promise<unknown> {
  for (let failures = 1; ; failures++) {
    try {
      return await client.callGrain(type, key, method, args, {
        ...options,
        keyRetentionMs: KEY_RETENTION_MS,
      });
    } catch (error) {
      if (error instanceof StoredThrow) throw error.error;
      const isDoubtful =
        error instanceof CallTimeoutError
          ? options.timeout === undefined
          : DOUBTFUL.some((doubt) => error instanceof doubt);
      if (!isDoubtful || failures === DOUBTS_MAX || ended.aborted) throw new InDoubt(error);
    }
    await sleep(client.systemClock, backoffMs(failures, 50, 10_000));
    ended.throwIfAborted();
  }
}
