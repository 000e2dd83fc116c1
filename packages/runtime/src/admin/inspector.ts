// Reads what grains have stored, a page at a time, without activating them.

import {
  ALL_PARTITIONS,
  checkOptionNames,
  countKey,
  countOfKey,
  type DueEntry,
  isSystemType,
  NotFoundError,
  queryAfter,
  type ReminderSchedule,
  splitGrainId,
  toWholeNumber,
  ValidationError,
} from '#core';
import type { ClientServices } from '../client/extension-client.js';
import { unpackEnvelope } from '../commit/envelope.js';
import { rowsAfter } from '../commit/rows.js';
import { grainLabel } from '../directory/call.js';
import { DEAD_LETTER_TYPE } from '../record/outbox.js';
import { QUARANTINE_INDEX } from '../record/quarantine.js';
import { type Head, isHead, keyOfRow, queryFor } from '../state/collection-rows.js';
import { readReminders } from '../state/reminders.js';
import { firesAt, mapFields, unpackStoredGrain } from '../state/stored-grain.js';
import { DEAD_LETTER_INDEX, unpackLetter } from '../system/dead-letter.js';
import type {
  CollectionInfo,
  CollectionPageOptions,
  DeadLetter,
  GrainInfo,
  GrainName,
  Page,
  PageOptions,
  ReminderInfo,
} from './admin-types.js';
import { show, showFields } from './shown.js';

const PAGE_ITEMS_MAX = 1_000;
/** The due index also has runs, and grains with no reminder. A page passes over about so many. */
const DUE_ENTRIES_MAX = 10_000;

export class Inspector {
  readonly #client: ClientServices;

  constructor(client: ClientServices) {
    this.#client = client;
  }

  async reminders(options: PageOptions = {}): Promise<Page<ReminderInfo>> {
    const { limit, after: start } = checkPage(options);
    const grains: ReminderInfo[][] = [];
    const pageUpTo = (last?: Pick<DueEntry, 'at' | 'id'>): Page<ReminderInfo> => ({
      items: grains.flat().sort((a, b) => a.nextAt.getTime() - b.nextAt.getTime()),
      cursor: last && cursorOf(last.at, last.id),
    });
    let after = start && { at: start.score, id: start.id };
    for (let readCount = 0; readCount < DUE_ENTRIES_MAX; ) {
      const size = Math.min(PAGE_ITEMS_MAX, limit + 1 + readCount);
      const until = Number.MAX_SAFE_INTEGER;
      const query = { partitions: ALL_PARTITIONS, until, after, limit: size };
      const entries = await this.#client.read((store) => store.readDue(query));
      const found = await this.#remindersOf(entries.filter(({ id }) => !isSystemType(id)));
      for (const entry of entries) {
        const reminders = found.get(entry.id) ?? [];
        if (reminders.length > 0 && grains.length === limit) return pageUpTo(after);
        if (reminders.length > 0) grains.push(reminders);
        after = entry;
      }
      if (entries.length < size) return pageUpTo();
      readCount += size;
    }
    return pageUpTo(after);
  }

  async deadLetters(): Promise<DeadLetter[]> {
    const letters: DeadLetter[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.deadLetterPage({ limit: PAGE_ITEMS_MAX, cursor });
      letters.push(...page.items);
      cursor = page.cursor;
    } while (cursor !== undefined);
    return letters;
  }

  async deadLetterPage(options: PageOptions = {}): Promise<Page<DeadLetter> & { total: number }> {
    const { limit, after } = checkPage(options);
    const names = [DEAD_LETTER_INDEX];
    const [hits, [total = 0]] = await Promise.all([
      this.#client.readIndex(
        queryAfter(
          { names, limit, descending: true },
          after && { key: countKey(after.score), id: after.id },
        ),
      ),
      this.#client.countIndex(names),
    ]);
    const items = await this.readLetters(hits.map(({ id }) => splitGrainId(id).key));
    const last = hits.length === limit ? hits.at(-1) : undefined;
    return { items, total, cursor: last && cursorOf(countOfKey(last.key), last.id) };
  }

  async quarantined(): Promise<GrainName[]> {
    const hits = await this.#client.readIndex({ names: [QUARANTINE_INDEX], limit: PAGE_ITEMS_MAX });
    return hits.map(({ id }) => nameOf(id));
  }

  async collectionPage(
    { grain, key }: GrainName,
    name: string,
    options: CollectionPageOptions,
  ): Promise<Page<[key: string | number, value: unknown]>> {
    checkOptionNames(options, ['prefix', 'from', 'to', 'reverse', 'limit', 'cursor'], 'a page');
    const { cursor, limit: given = 100, ...range } = options;
    const limit = Math.min(PAGE_ITEMS_MAX, toWholeNumber(given, 'limit'));
    const [stored] = await this.#client.peek(grain, [key]);
    const head = mapFields((stored && unpackStoredGrain(stored)[1]) ?? [], (it) => it).get(name);
    if (!isHead(head)) {
      throw new NotFoundError(`${grainLabel(grain, key)} has no stored collection "${name}".`);
    }
    const all = { ...queryFor(head, range), limit: limit + 1 };
    const after = cursor && Buffer.from(cursor, 'base64url').toString('latin1');
    if (after && !(after >= all.from && after < all.to)) return { items: [], cursor: undefined };
    const query = after ? rowsAfter(all, [[after, new Uint8Array()]]) : all;
    const rows = head[1] === '' ? [] : await this.#client.peekRows(grain, key, query);
    const last = rows.length > limit ? rows[limit - 1]?.[0] : undefined;
    return {
      items: rows
        .slice(0, limit)
        .map(([row, it]) => [keyOfRow(head[0], row), show(this.#client, it)]),
      cursor: last && Buffer.from(last, 'latin1').toString('base64url'),
    };
  }

  async readLetters(ids: string[]): Promise<DeadLetter[]> {
    const records = await this.#client.peek(DEAD_LETTER_TYPE, ids);
    return records.flatMap((stored, at) => {
      const letter = unpackLetter(stored);
      if (letter === undefined) return [];
      const [senderId, grain, key, method, args, , , [name, message], failedAt] = letter;
      const facts = { id: ids[at] as string, from: nameOf(senderId), grain, key, method };
      return {
        ...facts,
        args: show(this.#client, args),
        error: { name, message },
        failedAt: new Date(failedAt),
      };
    });
  }

  async describeRecord(
    { grain, key }: GrainName,
    stored: Uint8Array | undefined,
  ): Promise<Pick<GrainInfo, 'version' | 'state' | 'collections' | 'reminders'>> {
    const [version, fields, inBody] = stored === undefined ? [] : unpackStoredGrain(stored);
    const all = [...mapFields(fields ?? [], (value) => value)];
    const reminders = await readReminders(inBody, (rows) =>
      this.#client.peekRows(grain, key, rows),
    );
    return {
      version: version || undefined,
      state: fields ? showFields(this.#client, fields) : undefined,
      collections: all.flatMap(([name, it]) => (isHead(it) ? describeCollection(name, it) : [])),
      reminders: reminders.map((reminder) => ({
        name: reminder[0],
        schedule: show(this.#client, reminder[1]) as ReminderSchedule,
        nextAt: new Date(firesAt(reminder)),
      })),
    };
  }

  /** By the grain's id. */
  async #remindersOf(entries: DueEntry[]): Promise<Map<string, ReminderInfo[]>> {
    const records = await this.#client.read((store) => store.readRecords(entries));
    const described = entries.map(async ({ id }, at): Promise<[string, ReminderInfo[]]> => {
      const { content } = unpackEnvelope(records[at]?.body);
      const { reminders } = await this.describeRecord(nameOf(id), content);
      return [id, reminders.map((reminder) => ({ ...nameOf(id), ...reminder }))];
    });
    return new Map(await Promise.all(described));
  }
}

function describeCollection(name: string, [kind, , first, length]: Head): CollectionInfo {
  return kind === 'log' ? { name, kind, first, length } : { name, kind };
}

function nameOf(id: string): GrainName {
  const { type, key } = splitGrainId(id);
  return { grain: type, key };
}

function cursorOf(score: number, id: string): string {
  return `${score}.${Buffer.from(id).toString('base64url')}`;
}

function checkPage(options: PageOptions): {
  limit: number;
  after: { score: number; id: string } | undefined;
} {
  checkOptionNames(options, ['limit', 'cursor'], 'a page');
  const limit = Math.min(PAGE_ITEMS_MAX, toWholeNumber(options.limit ?? 100, 'limit'));
  if (options.cursor === undefined) return { limit, after: undefined };
  const [, score, id] = /^(\d{1,16})\.([\w-]+)$/.exec(options.cursor) ?? [];
  if (id === undefined) throw new ValidationError('That cursor is not one that a page gave.');
  return { limit, after: { score: Number(score), id: Buffer.from(id, 'base64url').toString() } };
}
