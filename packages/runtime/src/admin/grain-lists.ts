// `client.grains`: pages of a type's stored grains, from its lists or from one of its indexes.

import {
  AFTER_TEXT,
  checkKey,
  checkOptionNames,
  grainId,
  type IndexHit,
  IndexNotReadyError,
  type IndexQuery,
  invalidOption,
  positionOf,
  queryAfter,
  type StoredRecord,
  splitGrainId,
  splitPosition,
  suggest,
  toWholeNumber,
  ValidationError,
} from '#core';
import type { ClientServices } from '../client/extension-client.js';
import { typeNameOf } from '../client/reference.js';
import { unknownTypeError } from '../directory/router.js';
import { GRAIN_CAPABILITY, type View } from '../membership/view.js';
import { fieldIndexName, layoutsIn, listName, shortDigest } from '../state/entries.js';
import { RestingState } from '../state/resting-state.js';
import { listedGrainIn, type StoredGrain } from '../state/stored-grain.js';
import type { GrainTypeName, Page } from './admin-types.js';
import type {
  GrainListOptions,
  GrainPageOptions,
  GrainsClient,
  ListedGrain,
} from './grains-types.js';
import { showFields } from './shown.js';
import { Condition } from './where.js';

type Listed = ListedGrain<Record<string, unknown>> & { version?: number };

const LIST_OPTION_NAMES = ['prefix', 'where', 'reverse'];
const PAGE_ITEMS_MAX = 1_000;
const LIST_PAGE_ITEMS = 250;

/** What a page is asked for. */
interface Search {
  type: string;
  resting: RestingState | undefined;
  prefix: string;
  descending: boolean;
  condition: Condition | undefined;
  storedName: string;
}

export class GrainLists {
  readonly #client: ClientServices;
  readonly #resting = new WeakMap<object, RestingState>();

  constructor(client: ClientServices) {
    this.#client = client;
  }

  static of(client: ClientServices): GrainsClient {
    const lists = new GrainLists(client);
    return {
      list: lists.list.bind(lists) as GrainsClient['list'],
      page: lists.page.bind(lists) as GrainsClient['page'],
      delete: lists.delete.bind(lists),
    };
  }

  async *list(type: GrainTypeName, options: GrainListOptions = {}): AsyncGenerator<Listed> {
    checkOptionNames(options, LIST_OPTION_NAMES, 'grains.list()');
    let cursor: string | undefined;
    do {
      const page = await this.page(type, { ...options, limit: LIST_PAGE_ITEMS, cursor });
      yield* page.items;
      cursor = page.cursor;
    } while (cursor !== undefined);
  }

  async page(type: GrainTypeName, options: GrainPageOptions = {}): Promise<Page<Listed>> {
    checkOptionNames(options, [...LIST_OPTION_NAMES, 'limit', 'cursor'], 'grains.page()');
    const limit = toWholeNumber(options.limit ?? 100, 'limit');
    if (limit > PAGE_ITEMS_MAX) throw invalidOption('limit', `at most ${PAGE_ITEMS_MAX}`, limit);
    const search = this.#searchFor(type, options);
    const stamp = shortDigest([search.type, search.storedName]);
    const after = options.cursor === undefined ? undefined : fromCursor(options.cursor, stamp);
    const { tracker } = this.#client.caller;
    // Which lists there are, and whether an index is whole, goes by the members. So a page counts
    // only if they turn out to have been the same all through it.
    for (;;) {
      const { view } = tracker;
      const reading = this.#read(search, view, after, limit);
      await Promise.allSettled([reading]);
      await this.#client.refresh();
      if (tracker.view !== view) continue;
      const [items, last] = await reading;
      return { items, cursor: last && toCursor(last, stamp) };
    }
  }

  async delete(type: GrainTypeName, key: string): Promise<void> {
    const name = typeNameOf(type);
    checkKey(key, 'A grain key');
    const { caller } = this.#client;
    if (caller.tracker.view.types.get(name)?.placement === 'stateless') {
      throw new ValidationError(`The grain "${name}" is stateless, so it has nothing to delete.`);
    }
    await caller.call(name, key, 'delete', [], {}, 'delete');
  }

  #searchFor(
    type: GrainTypeName,
    { prefix = '', where, reverse = false }: GrainListOptions,
  ): Search {
    const name = typeNameOf(type);
    if (typeof prefix !== 'string' || !prefix.isWellFormed())
      throw invalidOption('prefix', 'a string', prefix);
    if (prefix !== '') checkKey(prefix, 'prefix');
    if (typeof reverse !== 'boolean') throw invalidOption('reverse', 'true or false', reverse);
    const resting = typeof type === 'string' ? undefined : this.#restingOf(type);
    const condition = where === undefined ? undefined : new Condition(where);
    const indexed = resting?.fields.filter(({ isIndexed }) => isIndexed);
    const field = indexed?.find((it) => it.name === condition?.field);
    if (condition && indexed && !field)
      throw noIndexError(
        name,
        condition.field,
        indexed.map((it) => it.name),
      );
    const storedName = field?.storedName ?? condition?.field ?? '';
    return { type: name, resting, prefix, descending: reverse, condition, storedName };
  }

  #restingOf(type: new () => object): RestingState {
    const resting = this.#resting.get(type) ?? new RestingState(type, this.#client.caller);
    this.#resting.set(type, resting);
    return resting;
  }

  /** Also gives where the next page starts, unless this is the last. */
  async #read(
    search: Search,
    view: View,
    start: Pick<IndexHit, 'key' | 'id'> | undefined,
    limit: number,
  ): Promise<[items: Listed[], last?: Pick<IndexHit, 'key' | 'id'>]> {
    const { type, prefix, condition, descending } = search;
    if (!view.catalog.has(GRAIN_CAPABILITY + type)) throw unknownTypeError(view, type);
    const lists = [undefined, ...layoutsIn(view.catalog, type)].map((it) => listName(type, it));
    const names = condition ? await this.#wholeIndex(search, view) : lists;
    const only = condition ? condition.only : '';
    const from = positionOf({ key: only ?? '', id: grainId(type, prefix) });
    const bounds = only === undefined ? condition?.bounds : { from, to: from + AFTER_TEXT };
    const items: Listed[] = [];
    for (let [after, size] = [start, limit + 1]; ; size = Math.min(2 * size, PAGE_ITEMS_MAX + 1)) {
      const query: IndexQuery = { names, ...bounds, descending, limit: size };
      const all = await this.#client.readIndex(queryAfter(query, after));
      const hits = all.filter(({ id }) => id.startsWith(grainId(type, prefix)));
      while (hits.length > 0 && items.length < limit) {
        const some = hits.splice(0, limit - items.length);
        const records = await this.#client.read((store) => store.readRecords(some));
        items.push(...some.flatMap((hit, at) => this.#itemOf(search, hit, records[at])));
        after = some.at(-1);
      }
      if (hits.length > 0) return [items, after];
      if (all.length < size) return [items];
      after = all.at(-1);
    }
  }

  /** The record may have changed since its entry was read. */
  #itemOf(search: Search, hit: IndexHit, record: StoredRecord | undefined): Listed[] {
    const stored = listedGrainIn(record?.body);
    if (stored === undefined) return [];
    const { key } = splitGrainId(hit.id);
    const [item, storedValue] = this.#show(search, key, stored);
    const entry = record?.entries.find(({ name }) => name === hit.name);
    return search.condition?.matches(entry?.key, storedValue) === false ? [] : [item];
  }

  #show(
    { resting, storedName }: Search,
    key: string,
    stored: StoredGrain,
  ): [Listed, () => unknown] {
    const fields = resting?.read(key, stored);
    if (fields) return [{ key, state: fields.whole() }, () => fields.storedValue(storedName)];
    const state = showFields(this.#client, stored[1] ?? []);
    return [{ key, state, version: stored[0] }, () => state[storedName]];
  }

  /** Every live host, and every grain that is stored, must have the field by the same rules. */
  async #wholeIndex({ type, resting, storedName }: Search, view: View): Promise<string[]> {
    const known = layoutsIn(view.catalog, type);
    const all = [undefined, ...known];
    const sizes = await this.#client.countIndex(
      all.map((it) => listName(type, it)),
      1,
    );
    const hosted = view.members
      .filter((it) => it.hostedType(type))
      .map((it) => layoutsIn(it.capabilities, type)[0]);
    const inUse = [...hosted, ...all.filter((_, at) => sizes[at] !== 0)];
    const rules = inUse.map((it) => it?.fields.find(([name]) => name === storedName)?.[1]);
    if (resting === undefined && rules.every((it) => it === undefined)) {
      throw noIndexError(
        type,
        storedName,
        inUse.flatMap((it) => it?.fields.map(([name]) => name) ?? []),
      );
    }
    const version = resting?.declaration.version ?? inUse[0]?.version ?? 0;
    const agrees = (at: number): boolean =>
      rules[at] !== undefined && rules[at] === rules[0] && inUse[at]?.version === version;
    if (inUse.every((_, at) => agrees(at))) return [fieldIndexName(type, version, storedName)];
    const cause =
      hosted.length > 0 && hosted.every((_, at) => agrees(at))
        ? 'It is being filled. If that does not end, the log of a silo names the grain in its way.'
        : `It is filled once silos are running that all declare it, at version ${version}.`;
    throw new IndexNotReadyError(`The index on ${storedName} of "${type}" is not whole. ${cause}`);
  }
}

function noIndexError(type: string, field: string, indexed: string[]): ValidationError {
  return new ValidationError(
    `The grain "${type}" has no index on ${field}. Mark that field @indexed.${suggest(field, indexed)}`,
  );
}

function toCursor(last: Pick<IndexHit, 'key' | 'id'>, stamp: string): string {
  return Buffer.from(stamp + positionOf(last), 'latin1').toString('base64url');
}

function fromCursor(cursor: unknown, stamp: string): Pick<IndexHit, 'key' | 'id'> {
  const text =
    typeof cursor === 'string' ? Buffer.from(cursor, 'base64url').toString('latin1') : '';
  if (text.startsWith(stamp) && text.includes('\0')) return splitPosition(text.slice(stamp.length));
  throw new ValidationError('That cursor is not one that a page of this list gave.');
}
