// Fills an index that was added later, and empties one that was taken away. It goes through the
// grains that are listed under another layout than this silo's. One that is active mends itself.

import {
  type IndexEntry,
  type IndexHit,
  ignore,
  normalizeThrown,
  queryAfter,
  splitGrainId,
  type Timer,
} from '#core';
import type { GrainType } from '../activation/grain-type.js';
import { repeat } from '../base/environment.js';
import { byHash } from '../directory/placement.js';
import type { Claimed } from '../record/claim.js';
import { isQuarantineEntry } from '../record/quarantine.js';
import { Rewriter } from '../record/rewriter.js';
import type { SiloParts } from '../record/silo-parts.js';
import { layoutsIn, listName } from '../state/entries.js';
import type { RestingState } from '../state/resting-state.js';
import { listedGrainIn } from '../state/stored-grain.js';
import type { Records } from './records.js';

const PERIOD_MS = 250;
/** With no change of members, only an evicted silo's last write or a failure can leave work. */
const QUIET_PERIOD_MS = 10_000;
const PAGE_ENTRIES = 256;

export class Backfill {
  readonly #silo: SiloParts;
  readonly #records: Records;
  readonly #types: readonly GrainType[];
  #timer: Timer | undefined;
  #dueAt = 0;
  #running: Promise<void> = Promise.resolve();

  constructor(silo: SiloParts, records: Records, types: readonly GrainType[]) {
    this.#silo = silo;
    this.#records = records;
    this.#types = types;
    silo.tracker.onChange(() => {
      this.#dueAt = 0;
    });
  }

  start(): void {
    this.#timer = repeat(this.#silo.systemClock, PERIOD_MS, () => this.runIfDue());
  }

  stop(): void {
    this.#timer?.cancel();
  }

  /** Resolves when nothing is under way. */
  runIfDue(): Promise<void> {
    const now = this.#silo.systemClock.monotonic();
    if (now < this.#dueAt) return this.#running;
    this.#dueAt = now + QUIET_PERIOD_MS;
    const fillAll = async (): Promise<void> => {
      for (const type of this.#types) await this.#fill(type).catch(ignore);
    };
    this.#running = this.#running.then(fillAll);
    return this.#running;
  }

  /** The lists to empty, if that falls to this silo and every live host agrees on the layout. */
  #staleLists({ name, indexing }: GrainType): string[] {
    const { tracker, membership } = this.#silo;
    const { catalog, members } = tracker.view;
    const lists = [undefined, ...layoutsIn(catalog, name)].map((it) => listName(name, it));
    if (lists.length === 1 || this.#records.opensFor !== 'all') return [];
    const hosts = members.filter((member) => member.hostedType(name));
    const agree = hosts.every(
      (it) => listName(name, layoutsIn(it.capabilities, name)[0]) === indexing.listName,
    );
    const chosen = byHash(
      hosts.filter((it) => !it.isDraining),
      name,
    );
    return agree && chosen?.id === membership.id
      ? lists.filter((it) => it !== indexing.listName)
      : [];
  }

  async #fill(type: GrainType): Promise<void> {
    const { environment, caller, settings, log } = this.#silo;
    const isOpenHere = ({ id }: { id: string }): boolean =>
      this.#records.find(type.name, splitGrainId(id).key) !== undefined;
    const rewriter = new Rewriter(this.#silo, isOpenHere);
    let resting: RestingState | undefined;
    let [count, failureCount] = [0, 0];
    const entriesFor = (id: string, { body, entries }: Claimed): readonly IndexEntry[] => {
      try {
        const stored = listedGrainIn(body);
        if (stored === undefined) return entries;
        resting ??= type.resting(caller, settings.services);
        const fields = resting.read(splitGrainId(id).key, stored);
        return [...type.indexing.entriesOf(fields), ...entries.filter(isQuarantineEntry)];
      } catch (error) {
        const details = { err: normalizeThrown(error), grain: id };
        if (failureCount++ === 0)
          log.error(details, 'A grain cannot be indexed. Mend or delete it.');
        return entries;
      }
    };
    for (let last: IndexHit | undefined; ; ) {
      const query = queryAfter({ names: this.#staleLists(type), limit: PAGE_ENTRIES }, last);
      const hits = query.names.length > 0 ? await environment.store.readIndex(query) : [];
      if (hits.length === 0) break;
      if (count === 0) log.info({ grain: type.name }, 'The indexes of this type are being filled.');
      await rewriter.rewrite(hits, ({ id }, claimed) => ({ entries: entriesFor(id, claimed) }));
      count += hits.length;
      last = hits.at(-1);
    }
    if (count > 0)
      log.info({ grain: type.name, count, failureCount }, 'A pass over its grains has ended.');
  }
}
