// Steps that a failed attempt took after the failure that ended it. The next attempt may take
// another path from there, so they are found by what they ask for, and not by their place.

import type { StepKind } from '../types/run.js';
import type { Delivery, Step } from './ledger.js';

type Shelves = Map<string, Set<Step>>;

export class Spares {
  private readonly byId = new Map<number, { step: Step; behind: number; keys: string[] }>();
  private readonly byKey: Shelves = new Map();
  /** The order in which earlier attempts had the deliveries that are given again. */
  private readonly ranks = new Map<Delivery, number>();
  private nextRank = 0;
  /** The blamed steps that have no new result yet, and the one whose result came last. */
  private redoing = new Set<number>();
  private lastRedone: number | undefined;

  noteFailure(blamed: number[], rewound: Delivery[]): void {
    for (const delivery of rewound) this.ranks.set(delivery, this.nextRank++);
    this.redoing = new Set(blamed);
    this.lastRedone = undefined;
  }

  noteResult(id: number): void {
    if (this.redoing.delete(id) && this.redoing.size === 0) this.lastRedone = id;
  }

  /** `behind` is the step whose result led to this one. */
  add(step: Step, behind: number): void {
    const { id, kind, name, input } = step.entry;
    const keys = keysOf(kind, name, input, behind);
    this.byId.set(id, { step, behind, keys });
    for (const key of keys) this.byKey.set(key, (this.byKey.get(key) ?? new Set()).add(step));
  }

  find(
    kind: StepKind,
    name: string,
    input: Uint8Array | undefined,
    behind: number,
  ): Step | undefined {
    if (this.byId.size === 0) return undefined;
    const [samePlace, anyPlace] = keysOf(kind, name, input, behind);
    for (const step of this.byKey.get(samePlace) ?? []) return step;
    // One `uuid()` looks like any other, so a value needs the same place too. But a step that is
    // done again ends later than it did, and a value that waited for it and others moves behind it.
    if (kind === 'value' && behind !== this.lastRedone) return undefined;
    for (const step of this.byKey.get(anyPlace) ?? []) {
      if (kind !== 'value' || this.isPassedOver(step)) return step;
    }
    return undefined;
  }

  take(id: number): Step | undefined {
    const spare = this.byId.get(id);
    this.byId.delete(id);
    for (const key of spare?.keys ?? []) this.byKey.get(key)?.delete(spare?.step as Step);
    return spare?.step;
  }

  /** Puts a result where it stood among those from `from` on, so that a race keeps its winner. */
  putInOrder(result: Delivery, deliveries: Delivery[], from: number): void {
    const rankOf = (delivery: Delivery): number => this.ranks.get(delivery) ?? Infinity;
    let [low, high] = [from, deliveries.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (rankOf(deliveries[middle] as Delivery) < rankOf(result)) low = middle + 1;
      else high = middle;
    }
    deliveries.splice(low, 0, result);
  }

  /** The handler has had the result that once led to this step, and did not ask for it then. */
  private isPassedOver({ entry }: Step): boolean {
    return !this.byId.has(this.byId.get(entry.id)?.behind as number);
  }
}

function keysOf(
  kind: StepKind,
  name: string,
  input: Uint8Array | undefined,
  behind: number,
): [samePlace: string, anyPlace: string] {
  const request = JSON.stringify([kind, name, input && Buffer.from(input).toString('latin1')]);
  return [behind + request, request];
}
