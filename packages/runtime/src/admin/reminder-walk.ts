// Lists reminders in due order. The due index has each grain once, no later than its first reminder,
// so the later ones wait in a queue until the index has been read as far as they are. A cursor also
// says where the first grain is that has any left, and a walk from it reads again from there.

import TinyQueue from 'tinyqueue';
import { ALL_PARTITIONS, type DueEntry, isSystemType, ValidationError } from '#core';
import type { ClientServices } from '../client/extension-client.js';
import type { Page, ReminderInfo } from './admin-types.js';

const READ_MAX = 1_000;
/** The index also has runs, and grains with no reminder. A page passes over about so many. */
const PASSED_MAX = { runs: 100_000, grains: 10_000 };

/** A place in the order. With no name it is after all of that grain's reminders at that time. */
type Place = [at: number, id: string, name?: string];

interface Queued {
  place: Place;
  reminder: ReminderInfo;
  /** The entry of the index before its grain's. */
  from: Place;
}

const START: Place = [-1, ''];

export class ReminderWalk {
  readonly #client: ClientServices;
  readonly #remindersOf: (entries: DueEntry[]) => Promise<Map<string, ReminderInfo[]>>;
  readonly #queue = new TinyQueue<Queued>([], (a, b) => compare(a.place, b.place));
  #readTo: Place;
  #givenTo: Place;
  #isAllRead = false;

  /** `remindersOf` gives them by the grain's id. */
  constructor(
    client: ClientServices,
    remindersOf: (entries: DueEntry[]) => Promise<Map<string, ReminderInfo[]>>,
    cursor: string | undefined,
  ) {
    this.#client = client;
    this.#remindersOf = remindersOf;
    [this.#readTo, this.#givenTo] = cursor === undefined ? [START, START] : parseCursor(cursor);
  }

  async page(limit: number): Promise<Page<ReminderInfo>> {
    const items: ReminderInfo[] = [];
    const passed = { runs: 0, grains: 0 };
    for (let size = limit + 1; ; ) {
      const next = this.#queue.peek();
      if (next !== undefined && (this.#isAllRead || compare(next.place, this.#readTo) <= 0)) {
        if (items.length === limit) break;
        items.push(next.reminder);
        this.#givenTo = next.place;
        this.#queue.pop();
      } else if (this.#isAllRead) break;
      else if (passed.runs >= PASSED_MAX.runs || passed.grains >= PASSED_MAX.grains) {
        this.#givenTo = this.#readTo;
        break;
      } else {
        await this.#read(Math.min(READ_MAX, size), passed);
        size *= 2;
      }
    }
    const isOver = this.#isAllRead && this.#queue.length === 0;
    return { items, cursor: isOver ? undefined : this.#cursor() };
  }

  async #read(limit: number, passed: typeof PASSED_MAX): Promise<void> {
    const [at, id] = this.#readTo;
    const after = at < 0 ? undefined : { at, id };
    const query = { partitions: ALL_PARTITIONS, until: Number.MAX_SAFE_INTEGER, after, limit };
    const entries = await this.#client.read((store) => store.readDue(query));
    const found = await this.#remindersOf(entries.filter((entry) => !isSystemType(entry.id)));
    for (const entry of entries) {
      for (const reminder of found.get(entry.id) ?? []) {
        // The wake of one that is overdue may have been put off.
        const place: Place = [Math.max(entry.at, +reminder.nextAt), entry.id, reminder.name];
        if (compare(place, this.#givenTo) > 0)
          this.#queue.push({ place, reminder, from: this.#readTo });
      }
      this.#readTo = [entry.at, entry.id];
      if (compare(this.#readTo, this.#givenTo) > 0)
        passed[isSystemType(entry.id) ? 'runs' : 'grains']++;
    }
    this.#isAllRead = entries.length < limit;
  }

  #cursor(): string {
    const earlier = (first: Place, { from }: Queued): Place =>
      compare(from, first) < 0 ? from : first;
    const places = [this.#queue.data.reduce(earlier, this.#readTo), this.#givenTo];
    return Buffer.from(JSON.stringify(places)).toString('base64url');
  }
}

/** Ids are in the store's order, that of their UTF-8 bytes. */
function compare([at, id, name]: Place, [otherAt, otherId, otherName]: Place): number {
  if (at !== otherAt) return at - otherAt;
  if (id !== otherId) return Buffer.compare(Buffer.from(id), Buffer.from(otherId));
  if (name === otherName) return 0;
  return otherName === undefined || (name !== undefined && name < otherName) ? -1 : 1;
}

function parseCursor(cursor: string): [readTo: Place, givenTo: Place] {
  const isPlace = ([at, id]: unknown[]): boolean =>
    Number.isSafeInteger(at) && typeof id === 'string';
  try {
    const [readTo, givenTo] = JSON.parse(Buffer.from(cursor, 'base64url').toString());
    if (isPlace(readTo) && isPlace(givenTo)) return [readTo, givenTo];
  } catch {
    // It is refused below.
  }
  throw new ValidationError('That cursor is not one that a page gave.');
}
