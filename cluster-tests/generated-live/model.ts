// What the store has held for one grain, commit by commit, and what its subscribers may therefore
// have been shown.

import { Codec, type CommitOperation, type ReferenceBinder } from '#core';
import { unpackEnvelope } from '../../packages/runtime/src/commit/envelope.js';
import {
  EMPTY_HEADS,
  type Head,
  logRowKey,
} from '../../packages/runtime/src/state/collection-rows.js';
import { mapFields, unpackStoredGrain } from '../../packages/runtime/src/state/stored-grain.js';
import type { Sight } from './grains.js';

interface State {
  stamp: number;
  /** Of the earlier saves that shared its commit. */
  passed: unknown[];
  head: Head;
  /** Logs that were begun and cleared again by those saves, as they began. */
  passedHeads: Head[];
  done: number[];
  /** The id of the work that is running. */
  work: number | undefined;
}

const codec = new Codec({ messageBytes: 1e6, nesting: 10 });
const decode = (value: unknown): unknown =>
  value instanceof Uint8Array ? codec.decode(value, {} as ReferenceBinder) : value;

const headsOf = (states: State[]): Head[] => states.flatMap((it) => [...it.passedHeads, it.head]);

/** The id of the log whose first entry this row is, if it is one. */
function logBegunBy(key: string): string | undefined {
  const id = key.slice('c/'.length, 'c/'.length + key.length - logRowKey('', 0).length);
  return key === logRowKey(id, 0) ? id : undefined;
}

export class Model {
  readonly faults: string[] = [];
  readonly states: State[] = [
    { stamp: 0, passed: [], head: EMPTY_HEADS.log, passedHeads: [], done: [], work: undefined },
  ];
  /** Set once a turn may have stopped work, or cleared the record of its end. */
  mayLoseWork = false;
  readonly #rows = new Map<string, Uint8Array>();

  get last(): State {
    return this.states.at(-1) as State;
  }

  onCommit({ body, newRows = [], putRows = [] }: CommitOperation): void {
    for (const [key, bytes] of [...newRows, ...putRows]) this.#rows.set(key, bytes);
    if (body === undefined) return;
    const { content } = unpackEnvelope(body);
    const stored = content && unpackStoredGrain(content);
    const fields = mapFields(stored?.[1] ?? [], decode);
    const state: State = {
      stamp: (fields.get('stamp') ?? 0) as number,
      passed: [],
      head: (fields.get('entries') ?? EMPTY_HEADS.log) as Head,
      passedHeads: [],
      done: (fields.get('done') ?? []) as number[],
      work: (decode(stored?.[4]?.works?.[0]?.[1]) as number[] | undefined)?.[0],
    };
    const { work, head } = this.last;
    const logRows = newRows.filter(([key]) => key.startsWith('c/'));
    state.passed = logRows.map(([, bytes]) => decode(bytes));
    const begun = logRows.flatMap(([key]) => logBegunBy(key) ?? []);
    state.passedHeads = begun.filter((id) => id !== state.head[1]).map((id) => ['log', id, 0, 0]);
    const isSameLog = logRows.every(([key]) => key.includes(state.head[1]));
    if (!isSameLog || head[1] !== state.head[1]) state.passed.push(0);
    this.states.push(state);
    this.check(
      !state.done.includes(state.work ?? -1),
      `Work ${work} saved its last change apart from its end.`,
    );
    const isDropped = work !== undefined && work !== state.work && !state.done.includes(work);
    this.check(!isDropped || this.mayLoseWork, `Work ${work} ended without its last change.`);
  }

  check(holds: boolean, fault: string): void {
    if (!holds) this.faults.push(fault);
  }

  /** Judges each value of one watch as it is read. */
  watcher(name: string): { see(sight: Sight): void; isUpToDate(): boolean } {
    let at = this.states.length - 1;
    let seen: number | undefined;
    return {
      see: (sight) => {
        const [stamp] = sight;
        this.check(new Set(sight).size === 1, `${name} saw parts of several states: ${sight}.`);
        this.check(stamp !== seen, `${name} was given ${stamp} twice.`);
        const found = this.states.findIndex(
          (it, index) => index >= at && [it.stamp, ...it.passed].includes(stamp),
        );
        this.check(found >= 0, `${name} saw ${stamp}, which is not durable, or is out of date.`);
        [at, seen] = [Math.max(at, found), stamp];
      },
      isUpToDate: () => seen === this.last.stamp,
    };
  }

  /** Judges the entries of one follow, and its error. */
  follower(name: string) {
    const since = this.states.length - 1;
    let id: string | undefined;
    let next: number | undefined;
    return {
      see: ([position, value]: [number, number]): void => {
        const holds = (log: string) => decode(this.#rows.get(logRowKey(log, position))) === value;
        const heads = headsOf(this.states);
        id ??= heads.find(([, log]) => holds(log))?.[1];
        this.check(holds(id ?? ''), `${name} got ${value}, which its log lacks at ${position}.`);
        const isStart = heads.some(([, log, first]) => log === id && first >= position);
        this.check(
          next === undefined ? isStart : position === next,
          `${name} skipped to ${position}.`,
        );
        next = position + 1;
      },
      isUpToDate: (): boolean => {
        const [, log, first, end] = this.last.head;
        return (id ?? log) === log && (next ?? first) === end;
      },
      onGap: (): void => {
        const heads = headsOf(this.states.slice(Math.max(0, since - 1)));
        const wasCleared = heads.some(
          ([, log], at) => ![log, ''].includes(heads[at - 1]?.[1] ?? ''),
        );
        const wasTrimmed = heads.some(([, , first]) => first > (next ?? 0));
        this.check(wasCleared || wasTrimmed, `${name} was told of a gap that is not there.`);
      },
    };
  }
}
