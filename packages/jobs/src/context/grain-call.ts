// A durable run's call to a grain: keyed, and repeated until its outcome is known.

import {
  backoffMs,
  type CallOptions,
  CallTimeoutError,
  ClosedError,
  type GrainIdentity,
  OutcomeUnknownError,
  OverloadedError,
  StoreUnavailableError,
  sleep,
} from '#core';
import type { ExtensionClient } from '#runtime/extension';

/** A run that was cut off in mid-call may be resumed this much later, and still not repeat it. */
const KEY_RETENTION_MS = 7 * 24 * 3600_000;
/** A grain can also throw these itself, and its key then gives the same error for ever. */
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
      const isDoubtful =
        error instanceof CallTimeoutError
          ? options.timeout === undefined
          : DOUBTFUL.some((doubt) => error instanceof doubt);
      if (!isDoubtful || failures === DOUBTS_MAX || ended.aborted) throw error;
    }
    await sleep(client.systemClock, backoffMs(failures, 50, 10_000));
    ended.throwIfAborted();
  }
}
