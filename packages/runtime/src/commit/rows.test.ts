import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { CommitOperation, RowQuery, Store } from '#core';
import { emptyCommit } from './gate.js';
import { Rows } from './rows.js';

const KEYS = [...'abcdefgh'];
const key = fc.constantFrom(...KEYS);
const step = fc.oneof(
  fc.tuple(fc.constantFrom('put', 'put', 'delete', 'stage', 'unstage', 'get', 'list'), key),
  fc.tuple(fc.constantFrom('keep', 'drop', 'send', 'land', 'confirm', 'look', 'reply'), key),
);

const inRange = (map: Map<string, Uint8Array>, { from, to, limit }: RowQuery) =>
  [...map]
    .filter(([name]) => name >= from && name < to)
    .sort()
    .slice(0, limit);

// The store looks at one moment and replies at another, and commits land between the two.
test('a read gives the rows as they are when it ends, wherever each write has got to', async () => {
  const check = async (steps: [string, string][]) => {
    const [stored, kept] = [new Map<string, Uint8Array>(), new Map<string, Uint8Array>()];
    const staged = new Map<string, Uint8Array | null>();
    const seen = () =>
      new Map(
        [...new Map([...kept, ...staged])].filter((it): it is [string, Uint8Array] => !!it[1]),
      );
    const [looks, replies, reads] = [[], [], []] as unknown as [Task[], Task[], Promise<void>[]];
    const later = (look: () => unknown) =>
      new Promise((resolve) => looks.push(() => replies.push(resolve.bind(undefined, look()))));
    const store = {
      getRows: (_: unknown, keys: string[]) => later(() => keys.map((it) => stored.get(it))),
      readRows: (_: unknown, query: RowQuery) => later(() => inRange(stored, query)),
    } as unknown as Store;
    const record = { id: 'T/a', partition: 0, isOpen: true, changed() {} };
    const rows = new Rows({ ...record, read: (attempt) => attempt(store) });
    let [flight, hasLanded]: [CommitOperation | undefined, boolean] = [undefined, false];
    const write = (name: string, value: Uint8Array | null) =>
      value ? kept.set(name, value) : kept.delete(name);

    for (const [at, [kind, name]] of [...steps, ...DRAIN].entries()) {
      const value = Uint8Array.of(at);
      const query = { from: name < 'e' ? 'a' : 'c', to: 'h', limit: 1 + (at % 3) };
      if (kind === 'put') rows[kept.has(name) ? 'put' : 'add'](name, value);
      if (kind === 'delete') rows.delete(name);
      if (kind === 'put' || kind === 'delete') write(name, kind === 'put' ? value : null);
      if (kind === 'stage' || kind === 'unstage') {
        staged.set(name, kind === 'stage' ? value : null);
        rows.staged.put(name, kind === 'stage' ? value : null);
      }
      if (kind === 'keep') for (const entry of staged) write(...entry);
      if (kind === 'keep' || kind === 'drop') [rows.settleStaged(kind === 'keep'), staged.clear()];
      if (kind === 'get')
        reads.push(rows.get(name).then((it) => expect(it).toBe(seen().get(name))));
      if (kind === 'list') {
        reads.push(rows.list(query).then((it) => expect(it).toEqual(inRange(seen(), query))));
      }
      if (kind === 'send' && flight === undefined) {
        [flight, hasLanded] = [emptyCommit(record, 1, 1), false];
        rows.fill(flight);
      }
      if (kind === 'land' && flight !== undefined && !hasLanded) {
        for (const each of flight.deleteRows ?? []) stored.delete(each);
        for (const row of flight.putRows ?? []) stored.set(...row);
        for (const row of flight.newRows ?? []) expect(stored.has(row[0])).toBe(false);
        for (const row of flight.newRows ?? []) stored.set(...row);
        hasLanded = true;
      }
      if (kind === 'confirm' && flight !== undefined && hasLanded) {
        rows.onCommitted(flight);
        flight = undefined;
      }
      if (kind === 'look') for (const look of looks.splice(0)) look();
      if (kind === 'reply') for (const reply of replies.splice(0)) reply();
      reads.at(-1)?.catch(() => {});
      for (let tick = 0; tick < 6; tick++) await undefined;
    }
    await Promise.all(reads);
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { maxLength: 80, size: 'max' }), check), {
    numRuns: 1_500,
  });
});

type Task = () => unknown;
const DRAIN = KEYS.flatMap((name) => ['look', 'reply'].map((kind) => [kind, name] as const));
