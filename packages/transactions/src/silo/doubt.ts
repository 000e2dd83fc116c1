// How a grain that has prepared learns the outcome when no one tells it. The decider's record has a
// note if the attempt has committed. That it has none counts only once no such commit can still land.

import { backoffMs, ignore, sleep } from '#core';
import type { ExtensionHost } from '#runtime/extension';
import { type DecisionNote, type IntentNote, tell } from '../protocol.js';

const ASK_TIMEOUT_MS = 1_000;

/** Never rejects. What it resolves to means nothing once `isWanted` has turned false. */
export async function learnOutcome(
  host: ExtensionHost,
  [attempt, deciderId, siloId]: IntentNote,
  isWanted: () => boolean,
): Promise<boolean> {
  let stands = false;
  await untilDone(host, isWanted, async () => {
    const isClosed = await tell(host, siloId, ['close', attempt], ASK_TIMEOUT_MS).then(
      () => true,
      () => false,
    );
    // If its silo is dead, its last writes are refused from here on.
    if (!isClosed) await host.fence(deciderId);
    const [stored] = await host.readNotes([deciderId]);
    stands = stored?.notes.some((note) => (note as DecisionNote)[0] === attempt) === true;
    return isClosed || stored?.ownerId !== siloId;
  });
  return stands;
}

/** Tries, through any failure, until `attempt` gives true or is no longer wanted. */
export async function untilDone(
  host: ExtensionHost,
  isWanted: () => boolean,
  attempt: () => Promise<boolean>,
  delayMaxMs = 250,
): Promise<void> {
  for (let failures = 1; isWanted() && !host.isStopped; failures++) {
    if (await attempt().catch(ignore)) return;
    await sleep(host.systemClock, backoffMs(failures, 20, delayMaxMs));
  }
}
