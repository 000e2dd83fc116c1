// The words for each way in which code can leave its history.

import { inspect } from 'node:util';
import { DurableReplayMismatchError } from '#core';
import type { StepKind } from '../types/run.js';

export interface Asked {
  kind: StepKind;
  name: string;
  input: Uint8Array | undefined;
}

const ADVICE =
  'Its children go on: deploy code that follows the history, with ctx.patched() around the ' +
  'change, and resume() the run.';

export function describeStep(
  { kind, name, input }: Asked,
  decode: (bytes: Uint8Array) => unknown,
): string {
  const shown = input && inspect(decode(input), { breakLength: Infinity }).slice(0, 200);
  return `${kind}${name && ` "${name}"`}${shown ? ` with ${shown}` : ''}`;
}

export function leftHistory(job: string, step: number, what: string): DurableReplayMismatchError {
  return new DurableReplayMismatchError(
    `The durable job "${job}" left its history at step ${step}: ${what}. ${ADVICE}`,
  );
}

export function awaitedUnrecorded(job: string, where: string): DurableReplayMismatchError {
  return new DurableReplayMismatchError(
    `The durable job "${job}" awaited something unrecorded ${where}. Put timers and I/O in ` +
      'ctx.sleep(), ctx.record() or a child job, take no step inside a record, and then ' +
      'resume() the run.',
  );
}
