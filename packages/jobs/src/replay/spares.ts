// Steps that a failed attempt took after the failure that ended it. The next attempt may take
// another path from there, so they are found by what they ask for, and not by their place.

import type { StepKind } from '../types/run.js';
import type { Step } from './ledger.js';

type Shelves = Map<string, Set<Step>>;

export class Spares {
  private readonly byId = new Map<number, { step: Step; keys: string[] }>();
  private readonly byKey: Shelves = new Map();

  /** `behind` is the step whose result led to this one. */
  add(step: Step, behind: number): void {
    const { id, kind, name, input } = step.entry;
    const keys = keysOf(kind, name, input, behind);
    this.byId.set(id, { step, keys });
    for (const key of keys) this.byKey.set(key, (this.byKey.get(key) ?? new Set()).add(step));
  }

  find(
    kind: StepKind,
    name: string,
    input: Uint8Array | undefined,
    behind: number,
  ): Step | undefined {
    if (this.byId.size === 0) return undefined;
    for (const key of keysOf(kind, name, input, behind)) {
      for (const step of this.byKey.get(key) ?? []) return step;
    }
    return undefined;
  }

  take(id: number): Step | undefined {
    const spare = this.byId.get(id);
    this.byId.delete(id);
    for (const key of spare?.keys ?? []) this.byKey.get(key)?.delete(spare?.step as Step);
    return spare?.step;
  }
}

/** Best match first. One `uuid()` looks like any other, so a value needs the same place too. */
function keysOf(
  kind: StepKind,
  name: string,
  input: Uint8Array | undefined,
  behind: number,
): string[] {
  const request = JSON.stringify([kind, name, input && Buffer.from(input).toString('latin1')]);
  return kind === 'value' ? [behind + request] : [behind + request, request];
}
