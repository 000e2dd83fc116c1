// Whether a finished run must stay for another that may still ask for its outcome.

import { isRevivable } from '../history/earlier.js';
import type { Asker } from '../protocol.js';
import { endOf, isAtRest, mayAwait, type RunRecord } from '../stored/record.js';

export function askersOf(run: RunRecord | undefined): Asker[] {
  return (run?.parent ? [run.parent] : []).concat(run?.subscribers ?? []);
}

export function mayAsk(parent: RunRecord | undefined, asker: Asker, run: RunRecord): boolean {
  const [, nonce, step] = asker;
  if (parent?.nonce !== nonce) return false;
  if (isAtRest(parent)) return isRevivable(parent);
  const mayGoOn = asker === run.parent && (!!run.isTriggered || endOf(run.life) !== 'succeeded');
  // A record from an earlier version lists no steps while it has failed.
  return mayGoOn || parent.earlier !== undefined || mayAwait(parent, nonce, step);
}
