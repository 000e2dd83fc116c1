// Reads what grains have stored, a page at a time, without activating them.

import {
  checkOptionNames,
  type DueEntry,
  messageOf,
  PARTITION_COUNT,
  type ReminderSchedule,
  splitGrainId,
  toWholeNumber,
  ValidationError,
} from '#core';
import { thawFields } from '../activation/fields.js';
import { unpackGrainRecord } from '../activation/record.js';
import { firesAt } from '../activation/reminders.js';
import { QUARANTINE_INDEX } from '../cell/claim.js';
import { DEAD_LETTER_TYPE } from '../cell/outbox.js';
import { unpackEnvelope } from '../commit/envelope.js';
import { DEAD_LETTER_INDEX, unpackLetter } from '../silo/dead-letter.js';
import type {
  DeadLetter,
  GrainInfo,
  GrainName,
  Page,
  PageOptions,
  ReminderInfo,
} from './admin-types.js';
import type { ClientServices } from './extension-client.js';

const PAGE_ITEMS_MAX = 1_000;
/** The due index also has runs. So many of its pages are searched for one page of reminders. */
const DUE_PAGES_MAX = 5;

export class Inspector {
  protected readonly client: ClientServices;

  constructor(client: ClientServices) {
    this.client = client;
  }

  async reminders(options: PageOptions = {}): Promise<Page<ReminderInfo>> {
    const { limit, after: start } = checkPage(options);
    const partitions = Array.from({ length: PARTITION_COUNT }, (_, partition) => partition);
    const items: ReminderInfo[] = [];
    let after = start && { at: start.score, id: start.id };
    for (let pages = 0; pages < DUE_PAGES_MAX && items.length === 0; pages++) {
      const query = { partitions, until: Number.MAX_SAFE_INTEGER, after, limit };
      const entries = await this.client.read((store) => store.readDue(query));
      items.push(...(await this.#remindersOf(entries.filter(({ id }) => !id.startsWith('$')))));
      after = entries.length === limit ? entries.at(-1) : undefined;
      if (after === undefined) break;
    }
    items.sort((a, b) => a.nextAt.getTime() - b.nextAt.getTime());
    return { items, cursor: after && cursorOf(after.at, after.id) };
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
      this.client.readIndex({ names, after, limit, descending: true }),
      this.client.countIndex(names),
    ]);
    const items = await this.readLetters(hits.map(({ id }) => splitGrainId(id).key));
    const last = hits.length === limit ? hits.at(-1) : undefined;
    return { items, total, cursor: last && cursorOf(last.score, last.id) };
  }

  async quarantined(): Promise<GrainName[]> {
    const hits = await this.client.readIndex({ names: [QUARANTINE_INDEX], limit: PAGE_ITEMS_MAX });
    return hits.map(({ id }) => nameOf(id));
  }

  protected async readLetters(ids: string[]): Promise<DeadLetter[]> {
    const records = await this.client.peek(DEAD_LETTER_TYPE, ids);
    return records.flatMap((stored, at) => {
      const letter = unpackLetter(stored);
      if (letter === undefined) return [];
      const [senderId, grain, key, method, args, , , [name, message], failedAt] = letter;
      const facts = { id: ids[at] as string, from: nameOf(senderId), grain, key, method };
      return {
        ...facts,
        args: this.#show(args),
        error: { name, message },
        failedAt: new Date(failedAt),
      };
    });
  }

  protected describeRecord(
    stored: Uint8Array | undefined,
  ): Pick<GrainInfo, 'version' | 'state' | 'reminders'> {
    const [version, fields, reminders] = stored === undefined ? [] : unpackGrainRecord(stored);
    return {
      version,
      state: fields ? thawFields(fields, (value) => this.#show(value)) : undefined,
      reminders: (reminders ?? []).map((reminder) => ({
        name: reminder[0],
        schedule: this.#show(reminder[1]) as ReminderSchedule,
        nextAt: new Date(firesAt(reminder)),
      })),
    };
  }

  async #remindersOf(entries: DueEntry[]): Promise<ReminderInfo[]> {
    const records = await this.client.read((store) => store.readRecords(entries));
    return entries.flatMap(({ id }, at) => {
      const { reminders } = this.describeRecord(unpackEnvelope(records[at]?.body).content);
      return reminders.map((reminder) => ({ ...nameOf(id), ...reminder }));
    });
  }

  #show(value: unknown): unknown {
    try {
      return value instanceof Uint8Array
        ? this.client.caller.roomyCodec.decode(value, this.client)
        : value;
    } catch (error) {
      return `(${messageOf(error)})`;
    }
  }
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
