// Turns a batch into the arguments of apply.sql, and its reply into outcomes.

import type {
  CommitOperation,
  IndexEntry,
  Operation,
  Outcome,
  RecordAddress,
  RecordContent,
} from '#core';
import { boundAfter, toByteString } from '#core';
import {
  bigints,
  booleans,
  byteas,
  bytesOf,
  entriesOf,
  indexStart,
  ints,
  texts,
} from './columns.js';

/** Deletes a record that has a dead owner and no body. */
export interface SweepOperation extends RecordAddress {
  kind: 'sweep';
}

export type SqlOperation = Operation | SweepOperation;

export class EncodedBatch {
  /** For each place, from the first: where its operation is in the caller's batch. */
  readonly #order: number[];
  readonly #operations: SqlOperation[];
  readonly #rows = { places: [] as number[], keys: [] as string[], values: [] as Uint8Array[] };
  readonly #ranges = { places: [] as number[], froms: [] as string[], tos: [] as string[] };

  constructor(operations: SqlOperation[]) {
    const idAt = (at: number): string => (operations[at] as SqlOperation).id;
    this.#order = operations.map((_, at) => at).sort((a, b) => (idAt(a) < idAt(b) ? -1 : 1));
    this.#operations = operations;
  }

  /** Those of `windrow.apply`, from `kinds` on. */
  arguments(): Buffer[] {
    const sorted = this.#order.map((at) => this.#operations[at] as SqlOperation);
    const commits = sorted.map((it) => (it.kind === 'commit' ? it : undefined));
    const entries: string[] = [];
    const entryStarts = sorted.map((operation) => {
      const [start, own] = [entries.length + 1, entriesIn(operation)];
      for (const { name, key } of own ?? []) entries.push(indexStart(name) + key);
      return own ? start : null;
    });
    for (const [at, commit] of commits.entries()) if (commit) this.#addRows(at + 1, commit);
    return [
      texts(sorted.map((it) => (it.kind === 'commit' && it.create ? 'create' : it.kind))),
      byteas(sorted.map((it) => toByteString(it.id))),
      sparse(
        ints,
        sorted.map((it) => (it.kind === 'commit' && !it.create ? null : it.partition)),
      ),
      bigints(sorted.map((it) => (it.kind === 'commit' || it.kind === 'claim' ? it.token : null))),
      bigints(
        sorted.map((it, at) => (it.kind === 'defer' ? it.from : (commits[at]?.number ?? null))),
      ),
      sparse(
        byteas,
        commits.map((it) => it?.body ?? null),
      ),
      sparse(
        booleans,
        commits.map((it) => it?.wakeAt !== undefined),
      ),
      sparse(
        bigints,
        sorted.map((it, at) => (it.kind === 'defer' ? it.to : (commits[at]?.wakeAt ?? null))),
      ),
      sparse(
        ints,
        commits.map((it) => it?.deaths ?? null),
      ),
      sparse(
        booleans,
        commits.map((it) => it?.release === true),
      ),
      sparse(ints, entryStarts),
      sparse(
        ints,
        commits.map((it) => it?.entries?.length ?? null),
      ),
      byteas(entries),
      ...this.#conditions(),
      ints(this.#rows.places),
      byteas(this.#rows.keys),
      byteas(this.#rows.values),
      ints(this.#ranges.places),
      byteas(this.#ranges.froms),
      byteas(this.#ranges.tos),
    ];
  }

  /** In the caller's order. A claim that the reply had no room for is `'unknown'`. */
  outcomes(verdictsText: string, claimsText: string | null): Outcome[] {
    const verdicts = verdictsText.split(' ');
    const outcomes = new Array<Outcome>(verdicts.length);
    for (let i = 0; i < verdicts.length; i++) {
      outcomes[this.#order[i] as number] = outcomeOf(verdicts[i] as string);
    }
    for (const claim of claimsText?.split(';') ?? []) {
      const [place, epoch = '', owner, number, deaths, entries = '', body] = claim.split(' ');
      const i = Number(place) - 1;
      outcomes[this.#order[i] as number] =
        verdicts[i] === 'held'
          ? { claimed: false, owner: { epoch, number: Number(owner) } }
          : { claimed: true, number: Number(number), ...contentOf(deaths, entries, body) };
    }
    return outcomes;
  }

  /** One statement cannot write a row twice, so only the last word on each key is sent. */
  #addRows(place: number, { deleteRows, putRows, newRows, deleteRanges }: CommitOperation): void {
    for (const [from, to] of deleteRanges ?? []) this.#addRange(place, from, to);
    if (!(deleteRows || putRows || newRows)) return;
    const latest = new Map<string, Uint8Array | undefined>();
    for (const key of deleteRows ?? []) latest.set(key, undefined);
    for (const rows of [putRows, newRows]) {
      for (const [key, value] of rows ?? []) latest.set(key, value);
    }
    for (const [key, value] of latest) {
      if (value === undefined) this.#addRange(place, key, boundAfter(key));
      else {
        this.#rows.places.push(place);
        this.#rows.keys.push(key);
        this.#rows.values.push(value);
      }
    }
  }

  #addRange(place: number, from: string, to: string): void {
    this.#ranges.places.push(place);
    this.#ranges.froms.push(from);
    this.#ranges.tos.push(to);
  }

  #conditions(): Buffer[] {
    const places = new Array<number>(this.#order.length);
    for (const [i, at] of this.#order.entries()) places[at] = i + 1;
    const conditionals: number[] = [];
    const conditions: number[] = [];
    for (const [at, operation] of this.#operations.entries()) {
      if (operation.kind !== 'commit' || !operation.isConditional) continue;
      conditionals.push(places[at] as number);
      conditions.push(places[at - 1] ?? 0);
    }
    return [ints(conditionals), ints(conditions)];
  }
}

export function contentOf(
  deaths: string | undefined,
  entries: string,
  body: string | undefined,
): RecordContent {
  return {
    body: body === undefined ? undefined : bytesOf(body),
    entries: entriesOf(entries),
    deaths: Number(deaths),
  };
}

/** To the server, an item beyond the end of an array is null. */
function sparse<Item>(encode: (items: Item[]) => Buffer, items: Item[]): Buffer {
  return encode(items.some((item) => item !== null && item !== false) ? items : []);
}

function entriesIn(operation: SqlOperation): readonly IndexEntry[] | undefined {
  if (operation.kind === 'purge') return [operation.entry];
  return operation.kind === 'commit' ? operation.entries : undefined;
}

function outcomeOf(verdict: string): Outcome {
  switch (verdict) {
    case 'write':
    case 'make':
    case 'repeat':
    case 'delete':
    case 'defer':
    case 'nothing':
      return 'done';
    case 'refused':
      return 'refused';
    case 'open':
      return { claimed: true, number: 0, body: undefined, entries: [], deaths: 0 };
    default:
      return 'unknown';
  }
}
