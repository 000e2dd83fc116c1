// Whose turn it is among one job's keys. It does no I/O, and knows of limits only that a key is open
// or closed. A step costs the logarithm of the number of keys, however many of them are closed.
//
// A line may have two keys, one for each limit, and is filed under one. When it comes up, and the
// other is closed or was served later, it moves to that one. So either key can hold it back, and a
// tenant gets one turn in a round however many lines it has.

import { Heap, type Placed } from './heap.js';
import { type Lane, levelOf } from './lane.js';
import type { Starts } from './rate.js';

/** Runs that start an attempt, and runs that go on with one. No rate limit holds the latter. */
export type Kind = 0 | 1;
export const KINDS = [0, 1] as const;

export class Key implements Placed {
  /** Among the keys that wait for a time. */
  heapIndex = -1;
  lineCount = 0;
  /** Of a concurrency key, all that are out. Of a rate key, those whose start is not yet counted. */
  permits = 0;
  isOpen = false;
  opensAt = 0;
  /** Of a rate key, once read. */
  starts?: Starts;
  /** The time in the name of its window's row, if it has one. */
  storedAt?: number;
  isTurnStored = false;
  readonly groups: [Group?, Group?] = [undefined, undefined];

  constructor(
    readonly id: string,
    /** When it was last served, or came. The lowest is next. */
    public turn: number,
  ) {}

  get isRate(): boolean {
    return this.id[0] === 'r';
  }
}

export class Line implements Placed {
  heapIndex = -1;
  group?: Group;
  /** These three order it, and are set when it is filed. */
  level = 0;
  turn = 0;
  rank = '';

  constructor(
    readonly id: string,
    readonly kind: Kind,
    readonly lane: Lane,
    readonly keys: Key[],
  ) {}

  /** Notes its first waiter. */
  order(turn: number): this {
    const rank = this.lane.firstRank as string;
    if (rank !== this.rank) this.level = levelOf(rank);
    this.rank = rank;
    this.turn = turn;
    return this;
  }
}

/** The lines of one kind that are filed under one key. */
class Group implements Placed {
  heapIndex = -1;
  readonly lines = new Heap<Line>(isAhead);

  constructor(readonly key: Key) {}
}

function isAhead(a: Line, b: Line): boolean {
  return precedes(a, a.turn, b, b.turn);
}

function isGroupAhead(a: Group, b: Group): boolean {
  return precedes(a.lines.first as Line, a.key.turn, b.lines.first as Line, b.key.turn);
}

/** Priority comes before turns, and turns before arrival. */
export function precedes(a: Line, aTurn: number, b: Line, bTurn: number): boolean {
  if (a.level !== b.level) return a.level < b.level;
  return aTurn === bTurn ? a.rank < b.rank : aTurn < bTurn;
}

function admits(key: Key, kind: Kind): boolean {
  return key.isOpen || (kind === 1 && key.isRate);
}

export class Rotation {
  /** By kind: the groups whose keys are open. */
  private readonly ready = [new Heap(isGroupAhead), new Heap(isGroupAhead)] as const;

  /** The line must have a first waiter. */
  add(line: Line): void {
    const [first, second = first] = line.keys as [Key, Key?];
    line.order(Math.min(first.turn, second.turn));
    // The key that more lines share is the more likely to hold it back.
    this.file(line, second.lineCount > first.lineCount ? second : first);
  }

  remove(line: Line): void {
    const { group } = line;
    if (!group) return;
    group.lines.delete(line);
    line.group = undefined;
    this.place(group, line.kind);
  }

  /** The key has opened or closed, or been served. */
  update(key: Key): void {
    for (const kind of KINDS) {
      const group = key.groups[kind];
      if (group) this.place(group, kind);
    }
  }

  /** The line that is next, of those whose keys are all open. Its group's key has its turn. */
  next(kind: Kind): Line | undefined {
    for (let group = this.ready[kind].first; group; group = this.ready[kind].first) {
      const { key, lines } = group;
      const line = lines.first as Line;
      const other = line.keys.find((it) => it !== key);
      if (!other || (admits(other, kind) && other.turn <= key.turn)) return line;
      this.remove(line);
      this.file(line, other);
    }
    return undefined;
  }

  private file(line: Line, key: Key): void {
    const group = key.groups[line.kind] ?? new Group(key);
    key.groups[line.kind] = line.group = group;
    group.lines.place(line);
    this.place(group, line.kind);
  }

  private place(group: Group, kind: Kind): void {
    if (group.lines.first && admits(group.key, kind)) this.ready[kind].place(group);
    else this.ready[kind].delete(group);
  }
}
