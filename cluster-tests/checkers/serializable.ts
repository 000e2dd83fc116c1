// Strict serializability of transactions and plain calls on lists that only grow. Each list's final
// order gives the order of its versions. So who wrote what each operation saw, and who wrote over it,
// are known, and one serial order exists exactly if those and the order of real time make no cycle.

import { labelOf, type Operation } from './history.js';
import { echoes, type PurseState, type Script, type Sight } from './purses.js';
import { checkOnce } from './rules.js';

type Violations = Generator<string>;
/** An operation, or a moment between operations. */
type Vertex = Operation | number;
type Purses = ReadonlyMap<string, PurseState>;

export function* checkSerializable(all: readonly Operation[], purses: Purses): Violations {
  const operations = all.filter(({ script }) => script !== undefined);
  const byId = new Map(operations.map((operation) => [operation.id, operation]));
  const places = new Map<string, number>();
  const graph = new Graph();
  for (const [key, { list }] of purses) {
    for (const [at, id] of list.entries()) {
      places.set(`${id} ${key}`, at);
      graph.add(byId.get(list[at - 1] as number), byId.get(id), `wrote ${key} before`);
    }
  }
  yield* checkPurses(byId, purses);
  for (const operation of operations) {
    const placeIn = (key: string): number | undefined => places.get(`${operation.id} ${key}`);
    yield* checkAtomic(operation, placeIn);
    if (operation.outcome !== 'ok') continue;
    const sights = operation.value as Sight[];
    for (const [at, { key }] of (operation.script as Script).steps.entries()) {
      const [length, last] = sights[at] as Sight;
      const { list } = purses.get(key) as PurseState;
      if (length > list.length || list[length - 1] !== last || (placeIn(key) ?? length) !== length)
        yield `serializable: ${labelOf(operation)} saw ${key} end in ${last} at ${length}, in [${list}]`;
      graph.add(byId.get(list[length - 1] as number), operation, `was seen in ${key} by`);
      graph.add(operation, byId.get(list[length] as number), `did not see in ${key}`);
    }
    const total = sights.reduce((sum, [, , cents]) => sum + cents, 0);
    if (operation.kind === 'audit' && total !== 0)
      yield `audit: ${labelOf(operation)} found a total of ${total}`;
  }
  addRealTime(graph, operations);
  const cycle = graph.findCycle();
  if (cycle !== undefined) yield `serializable: there is a cycle: ${cycle}`;
}

function* checkPurses(byId: ReadonlyMap<number, Operation>, purses: Purses): Violations {
  const sorted = (ids: number[]): string => `${ids.toSorted((a, b) => a - b)}`;
  for (const [key, purse] of purses) {
    yield* checkOnce(key, purse.list);
    let cents = 0;
    for (const id of purse.list) {
      const amount = byId.get(id)?.script?.steps.find((step) => step.key === key)?.amount;
      if (amount === undefined) yield `serializable: no one appended ${id} to ${key}`;
      cents += amount ?? 0;
    }
    if (cents !== purse.cents) yield `atomic: ${key} holds ${purse.cents}, and not ${cents}`;
    const [due, come] = [sorted(purse.list.filter(echoes)), sorted(purse.echoes)];
    if (due !== come) yield `messages: ${key} was to hear of [${due}], and has heard of [${come}]`;
  }
}

function* checkAtomic(
  operation: Operation,
  placeIn: (key: string) => number | undefined,
): Violations {
  const { steps, isDoomed } = operation.script as Script;
  const keys = steps.filter(({ amount }) => amount !== undefined).map(({ key }) => key);
  const count = keys.filter((key) => placeIn(key) !== undefined).length;
  const label = labelOf(operation);
  // With a key, its repeat may have committed.
  const hasTimedOut = /and is undone/.test(`${(operation.error as Error)?.message}`);
  const isUndone = isDoomed || (hasTimedOut && !operation.isRetried);
  if (count > 0 && isUndone) yield `atomic: ${label} was undone, and has left a change`;
  else if (count > 0 && count < keys.length) yield `atomic: ${label} is in only some of ${keys}`;
  else if (count < keys.length && operation.outcome === 'ok' && !isDoomed)
    yield `durable: ${label} succeeded, and is lost`;
}

/** A chain of moments takes one edge for each operation's end, and not one for each pair. */
function addRealTime(graph: Graph, operations: Operation[]): void {
  const moments: number[] = [];
  for (const operation of operations) {
    graph.add(operation.beganAt, operation, 'ended before');
    moments.push(operation.beganAt);
    // One that failed may take effect at any later time.
    if (operation.outcome !== 'ok') continue;
    graph.add(operation, operation.endedAt, 'ended before');
    moments.push(operation.endedAt);
  }
  moments.sort((a, b) => a - b);
  for (const [at, moment] of moments.entries()) graph.add(moments[at - 1], moment, '');
}

class Graph {
  readonly #edges = new Map<Vertex, [to: Vertex, why: string][]>();

  add(from: Vertex | undefined, to: Vertex | undefined, why: string): void {
    if (from === undefined || to === undefined || from === to) return;
    this.#edges.get(from)?.push([to, why]) ?? this.#edges.set(from, [[to, why]]);
  }

  /** A search in depth, with a stack of its own, as the chain of moments is long. */
  findCycle(): string | undefined {
    const isOnPath = new Map<Vertex, boolean>();
    for (const start of this.#edges.keys()) {
      const path: [vertex: Vertex, next: number][] = isOnPath.has(start) ? [] : [[start, 0]];
      for (let top = path.at(-1); top !== undefined; top = path.at(-1)) {
        const [to] = this.#edges.get(top[0])?.[top[1]++] ?? [];
        isOnPath.set(top[0], to !== undefined);
        if (to === undefined) path.pop();
        else if (isOnPath.get(to))
          return this.#tell(path.slice(path.findIndex(([it]) => it === to)));
        else if (!isOnPath.has(to)) path.push([to, 0]);
      }
    }
    return undefined;
  }

  #tell(cycle: [Vertex, number][]): string {
    const steps = cycle.flatMap(([vertex, next]) =>
      typeof vertex === 'number'
        ? []
        : `${labelOf(vertex)} ${this.#edges.get(vertex)?.[next - 1]?.[1]}`,
    );
    return `${steps.join(' ')} the first`;
  }
}
