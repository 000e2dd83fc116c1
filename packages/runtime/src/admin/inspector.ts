// Reads what grains have stored, a page at a time, without activating them.

import {
  checkOptionNames,
  countKey,
  countOfKey,
  type DueEntry,
  NotFoundError,
  queryAfter,
  type ReminderSchedule,
  splitGrainId,
  toWholeNumber,
  ValidationError,
} from '#core';
import { TICK_METHOD } from '../activation/ticks.js';
import type { ClientServices } from '../client/extension-client.js';
import { unpackEnvelope } from '../commit/envelope.js';
import { rowsAfter } from '../commit/rows.js';
import { grainLabel } from '../directory/call.js';
import { DEAD_LETTER_TYPE } from '../record/outbox.js';
import { QUARANTINE_INDEX } from '../record/quarantine.js';
import { type Head, isHead, keyOfRow, queryFor } from '../state/collection-rows.js';
import { readReminders } from '../state/reminders.js';
import {
  firesAt,
  mapFields,
  type StoredReminder,
  unpackStoredGrain,
} from '../state/stored-grain.js';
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
  ReminderState,
} from './admin-types.js';
import { ReminderWalk } from './reminder-walk.js';
import { show, showFields } from './shown.js';

const PAGE_ITEMS_MAX = 1_000;
/** A caller that pages on so soon goes on with what was read, and does not read it again. */
const WALK_KEPT_MS = 2_000;

export class Inspector {
  readonly #client: ClientServices;
  #lastWalk: { walk: ReminderWalk; cursor: string; until: number } | undefined;

  constructor(client: ClientServices) {
    this.#client = client;
  }

  async reminders(options: PageOptions = {}): Promise<Page<ReminderInfo>> {
    const limit = limitOf(options);
    const { cursor } = options;
    const { systemClock } = this.#client;
    const last = this.#lastWalk;
    this.#lastWalk = undefined;
    const goesOn = cursor && cursor === last?.cursor && systemClock.monotonic() < last.until;
    const walk = goesOn
      ? last.walk
      : new ReminderWalk(this.#client, (entries) => this.#remindersOf(entries), cursor);
    const page = await walk.page(limit);
    const until = systemClock.monotonic() + WALK_KEPT_MS;
    if (page.cursor !== undefined) this.#lastWalk = { walk, cursor: page.cursor, until };
    return page;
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
        args: method === TICK_METHOD ? this.#showTick(args) : show(this.#client, args),
        error: { name, message },
        failedAt: new Date(failedAt),
      };
    });
  }

  async describeRecord(
    { grain, key }: GrainName,
    stored: Uint8Array | undefined,
  ): Promise<Pick<GrainInfo, 'version' | 'state' | 'collections' | 'reminders' | 'background'>> {
    const [version, fields, inBody, , rare] = stored === undefined ? [] : unpackStoredGrain(stored);
    const all = [...mapFields(fields ?? [], (value) => value)];
    const reminders = await readReminders(inBody, (rows) =>
      this.#client.peekRows(grain, key, rows),
    );
    return {
      version: version || undefined,
      state: fields ? showFields(this.#client, fields) : undefined,
      collections: all.flatMap(([name, it]) => (isHead(it) ? describeCollection(name, it) : [])),
      reminders: reminders.map((reminder) => this.#describeReminder(reminder)),
      background: rare?.works?.map(([method, args, , throws, retryAt]) => ({
        method,
        args: show(this.#client, args),
        throws,
        retryAt: throws === 0 ? undefined : new Date(retryAt),
      })),
    };
  }

  #describeReminder(reminder: StoredReminder): ReminderState {
    const [attempts, name = '', message = ''] = reminder[7] ?? [];
    return {
      name: reminder[0],
      schedule: show(this.#client, reminder[1]) as ReminderSchedule,
      nextAt: new Date(firesAt(reminder)),
      failure: attempts === undefined ? undefined : { attempts, error: { name, message } },
    };
  }

  /** The last of a dead tick's arguments is its schedule, which is still encoded. */
  #showTick(encoded: Uint8Array): unknown {
    const args = show(this.#client, encoded);
    return Array.isArray(args) ? args.map((arg) => show(this.#client, arg)) : args;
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

function limitOf(options: PageOptions): number {
  checkOptionNames(options, ['limit', 'cursor'], 'a page');
  return Math.min(PAGE_ITEMS_MAX, toWholeNumber(options.limit ?? 100, 'limit'));
}

function checkPage(options: PageOptions): {
  limit: number;
  after: { score: number; id: string } | undefined;
} {
  const limit = limitOf(options);
  if (options.cursor === undefined) return { limit, after: undefined };
  const [, score, id] = /^(\d{1,16})\.([\w-]+)$/.exec(options.cursor) ?? [];
  if (id === undefined) throw new ValidationError('That cursor is not one that a page gave.');
  return { limit, after: { score: Number(score), id: Buffer.from(id, 'base64url').toString() } };
}
