// Brings a store of format 1 to this one, before any silo serves. Only index entries differ, so each
// record is claimed and given back with new ones. That can be done twice, so a kill harms nothing.

import {
  addressOf,
  countKey,
  EarlierSilosError,
  type IndexEntry,
  isSystemType,
  type RecordAddress,
  sleep,
  splitGrainId,
  UNFINISHED_MIGRATION,
} from '#core';
import { ClientServices } from '../client/extension-client.js';
import { unpackEnvelope } from '../commit/envelope.js';
import type { Claimed } from '../record/claim.js';
import { DEAD_LETTER_TYPE } from '../record/outbox.js';
import { QUARANTINE_AT_DEATHS } from '../record/probation.js';
import { isQuarantineEntry, QUARANTINE_INDEX } from '../record/quarantine.js';
import { Rewriter } from '../record/rewriter.js';
import type { SiloParts } from '../record/silo-parts.js';
import { listName } from '../state/entries.js';
import { listedGrainIn } from '../state/stored-grain.js';
import { letterEntries } from '../system/dead-letter.js';

/** A run had no room for a second entry, so a record of this type stood in the quarantine's list. */
const STAND_IN_TYPE = '$quarantined';
const PAGE_RECORDS = 1_000;
const WAIT_MS = 100;
const LOG_PERIOD_MS = 5_000;

export class Migration {
  readonly #silo: SiloParts;
  readonly #client: ClientServices;
  #logged = '';
  #loggedAt = -Infinity;

  constructor(silo: SiloParts) {
    this.#silo = silo;
    this.#client = new ClientServices(silo.caller);
  }

  get isNeeded(): boolean {
    return this.#silo.tracker.view.catalog.has(UNFINISHED_MIGRATION);
  }

  /** Joins the cluster, once no silo of an earlier release holds a lease. */
  async join(): Promise<void> {
    for (;;) {
      try {
        return await this.#silo.membership.start();
      } catch (error) {
        if (!(error instanceof EarlierSilosError)) throw error;
        await this.#wait(`This silo waits to migrate the store. ${error.message}`);
      }
    }
  }

  /** The oldest member does the work, and the others wait for it or for its eviction. */
  async finish(): Promise<void> {
    const { tracker, membership, log } = this.#silo;
    while (this.isNeeded) {
      const { id, writer } = membership;
      const isOldest = tracker.view.members[0]?.id === id;
      if (isOldest && (await this.#convertAll()) && membership.id === id) {
        await this.#client.read((store) => store.membership.forget(writer, [UNFINISHED_MIGRATION]));
      } else await this.#wait('This silo waits while the store is migrated.');
      await this.#client.refresh();
    }
    log.info('The store is migrated.');
  }

  /** Resolves to whether it has missed no record. */
  async #convertAll(): Promise<boolean> {
    const rewriter = new Rewriter(this.#silo, () => false);
    const isStandIn = ({ id }: RecordAddress): boolean => id.startsWith(`${STAND_IN_TYPE}/`);
    const standIns: RecordAddress[] = [];
    let count = 0;
    let cursor: string | undefined;
    do {
      this.#log('The store is being migrated to format 2.', { records: count });
      const page = await this.#client.read((store) => store.scan(cursor, PAGE_RECORDS));
      const records = page.records.filter((record) => !isStandIn(record));
      if (!(await rewriter.rewrite(records, (...each) => this.#convert(...each)))) return false;
      standIns.push(...page.records.filter(isStandIn));
      count += records.length;
      cursor = page.cursor;
    } while (cursor !== undefined);
    return rewriter.rewrite(standIns, () => ({ body: new Uint8Array(0) }));
  }

  async #convert(
    record: RecordAddress,
    claimed: Claimed,
  ): Promise<{ entries: IndexEntry[]; deaths: number }> {
    const entries = entriesOf(record, claimed);
    if (await this.#hasStandIn(record, claimed)) {
      entries.push({ name: QUARANTINE_INDEX, key: countKey(Math.ceil(this.#silo.clock.now())) });
    }
    // Or silos that are killed as they migrate would count against it.
    return { entries, deaths: entries.some(isQuarantineEntry) ? QUARANTINE_AT_DEATHS : 0 };
  }

  async #hasStandIn({ id }: RecordAddress, { deaths, entries }: Claimed): Promise<boolean> {
    if (deaths < QUARANTINE_AT_DEATHS || entries.some(isQuarantineEntry)) return false;
    const standIn = addressOf(STAND_IN_TYPE, id);
    return (await this.#client.read((store) => store.readRecords([standIn])))[0] !== undefined;
  }

  #wait(reason: string): Promise<void> {
    this.#log(reason, {});
    return sleep(this.#silo.systemClock, WAIT_MS);
  }

  #log(message: string, details: object): void {
    const now = this.#silo.systemClock.monotonic();
    if (message === this.#logged && now < this.#loggedAt + LOG_PERIOD_MS) return;
    [this.#logged, this.#loggedAt] = [message, now];
    this.#silo.log.info(details, message);
  }
}

/** The store gives a record's one old entry with its score as a key. */
function entriesOf({ id }: RecordAddress, { body, entries }: Claimed): IndexEntry[] {
  const { type } = splitGrainId(id);
  const kept = entries.filter(isQuarantineEntry);
  try {
    if (type === DEAD_LETTER_TYPE) return [...letterEntries(unpackEnvelope(body).content), ...kept];
    if (isSystemType(type)) return entries;
    return listedGrainIn(body) ? [{ name: listName(type, undefined), key: '' }, ...kept] : kept;
  } catch {
    // A damaged record fails its own calls, and must not keep the cluster from starting.
    return entries;
  }
}
