// Asks a run for a rerun or a fork of itself.

import { digest, NotFoundError } from '#core';
import type { SuccessionOrder } from '../protocol.js';
import { endOf, isWindingDown, specToRepeat } from '../stored/record.js';
import type { Gateway } from './gateway.js';

const LOOKS_MAX = 10;

export interface Succession {
  /** For a fork. */
  from: number | undefined;
  idempotencyKey: string | undefined;
}

/** Gives the new run's id, which is `token` unless there is a key. */
export async function askForSuccessor(
  gateway: Gateway,
  givenId: string,
  { from, idempotencyKey }: Succession,
  token: string,
): Promise<string> {
  const [oldId, old] = await gateway.read(givenId, true);
  const runId = idempotencyKey
    ? `r${digest(JSON.stringify([oldId, from, idempotencyKey]))}`
    : token;
  const order: SuccessionOrder = { runId, from };
  if (endOf(old.life) === 'failed' && old.life.attempt > 0) order.failedAttempt = old.life.attempt;
  if (from !== undefined && isWindingDown(old))
    await gateway.awaitRecord(oldId, (run) => !isWindingDown(run));
  // The caller must hear if the schema refuses its input again. Such a run is never resumed.
  const spec = specToRepeat(old);
  if (!spec.isValidated && from === undefined)
    await gateway.start(runId, { ...spec, origin: [oldId, from] }, 'no', {});
  await gateway.call(oldId, 'replace', [order]);
  // Its start is stored, so with no host of the job it only comes later.
  for (let looks = 0; looks < LOOKS_MAX; looks++) {
    try {
      await gateway.call(runId, 'exists', []);
      break;
    } catch (error) {
      if (!(error instanceof NotFoundError)) break;
    }
  }
  return runId;
}
