// Reaches runs: by a call to change one or wait for it, and through the store to read one.

import { createHash } from 'node:crypto';
import { NotFoundError, suggest } from '#core';
import type { ExtensionClient, SystemCallOptions } from '#runtime/extension';
import { unpackRun } from '../history/earlier.js';
import { Step } from '../history/step.js';
import { Ids } from '../ids.js';
import { DEBOUNCE, DEDUPE, FOREVER, JOB_PREFIX, namesWithPrefix, RUN } from '../names.js';
import { isFoundByKey, type RunSpec, type Wait } from '../protocol.js';
import { type Entry, Tag } from '../stored/entries.js';
import { HISTORY_ROWS, type RowReader, readLog } from '../stored/log.js';
import { hasValuesInRows, type RunRecord, readValues, unreadable } from '../stored/record.js';

/** How long an operation waits for a run that is about to be ready for it. */
const PATIENCE_MS = 5000;

type Call = [type: string, key: string, method: string, args: unknown[]];

export function noSuchRun(runId: string): NotFoundError {
  return new NotFoundError(
    `There is no run "${runId}". It was never started, or its job's retention has removed it.`,
  );
}

export function deletedRun(runId: string): NotFoundError {
  return new NotFoundError(
    `Run "${runId}" was deleted. Its id stays taken for its job's "retention.age", so that a late start does not run it again.`,
  );
}

export function neverHosted(what: string, name: string, names: string[]): NotFoundError {
  const hint = suggest(name, names) || ` Pass it to startSilo() in "${what}s".`;
  return new NotFoundError(
    `No silo of this cluster has ever hosted a ${what} named "${name}".${hint}`,
  );
}

export function dedupeKey(job: string, key: string): string {
  return `${job}/${createHash('sha256').update(key).digest('base64url')}`;
}

/** The call that starts a run. It gives the outcome if it waits, and otherwise `Started`. */
export function startCall(runId: string, spec: RunSpec, wait: Wait): Call {
  if (spec.debounce)
    return [DEBOUNCE, dedupeKey(spec.job, spec.debounce[0]), 'claim', [runId, spec]];
  if (spec.dedupe === undefined) return [RUN, runId, 'start', [spec, wait]];
  return [DEDUPE, dedupeKey(spec.job, spec.dedupe), 'claim', [runId, spec]];
}

export class Gateway {
  readonly ids: Ids;
  private refreshing?: Promise<void>;

  constructor(readonly client: ExtensionClient) {
    this.ids = new Ids(client.clock, client.random);
  }

  start(runId: string, spec: RunSpec, wait: Wait, options: SystemCallOptions): Promise<unknown> {
    options.needs = JOB_PREFIX + spec.job;
    options.fresh &&= !isFoundByKey(spec);
    const call = (): Promise<unknown> => this.client.call(...startCall(runId, spec, wait), options);
    if (this.client.catalog().has(options.needs)) return call();
    return this.checkKnown(JOB_PREFIX, spec.job, 'job').then(call);
  }

  call(
    runId: string,
    method: string,
    args: unknown[],
    options?: SystemCallOptions,
  ): Promise<unknown> {
    return this.client.call(RUN, runId, method, args, options);
  }

  /** A call with no timeout. */
  hold(runId: string, method: string, args: unknown[], signal?: AbortSignal): Promise<unknown> {
    return this.call(runId, method, args, { timeoutMs: FOREVER, signal });
  }

  async checkKnown(prefix: string, name: string, what: string): Promise<void> {
    if (this.client.catalog().has(prefix + name)) return;
    const names = await this.names(prefix);
    if (!names.includes(name)) throw neverHosted(what, name, names);
  }

  /** From the catalog, read anew. Those who ask together share the read. */
  async names(prefix: string): Promise<string[]> {
    this.refreshing ??= this.client.refresh().finally(() => {
      this.refreshing = undefined;
    });
    await this.refreshing;
    return namesWithPrefix(this.client.catalog(), prefix);
  }

  /** Large inputs and outcomes are not read. */
  async peek(runIds: string[]): Promise<(RunRecord | undefined)[]> {
    if (runIds.length === 0) return [];
    return (await this.client.peek(RUN, runIds)).map((bytes) => bytes && unpackRun(bytes));
  }

  /** Gives a run that is on its way a moment to arrive. An alias leads to its run. */
  async find(runId: string): Promise<[runId: string, record: RunRecord]> {
    let [record] = await this.peek([runId]);
    if (!record && this.client.silos().length > 0) {
      await this.call(runId, 'exists', []);
      [record] = await this.peek([runId]);
    }
    if (!record) throw noSuchRun(runId);
    return record.aliasOf === undefined ? [runId, record] : this.find(record.aliasOf);
  }

  /** The same, but the marker of a deleted run counts as no run. */
  async read(givenId: string, withValues = false): Promise<[runId: string, record: RunRecord]> {
    const [runId, record] = await this.find(givenId);
    if (record.deletion) throw deletedRun(runId);
    if (withValues) await readValues(record, this.rowsOf(runId));
    return [runId, record];
  }

  /** The record once it is ready, or as it is after a few seconds. */
  async awaitRecord(givenId: string, isReady: (run: RunRecord) => boolean): Promise<RunRecord> {
    const patience = new AbortController();
    const timer = this.client.systemClock.after(PATIENCE_MS, () => patience.abort());
    try {
      for (;;) {
        const [runId, run] = await this.read(givenId);
        if (isReady(run) || patience.signal.aborted) return run;
        await this.hold(runId, 'change', [run.revision], patience.signal).catch((error) => {
          if (!patience.signal.aborted) throw error;
        });
      }
    } finally {
      timer.cancel();
    }
  }

  /** The record, with its values, and the history that it had at that moment. */
  async readWhole(givenId: string): Promise<[RunRecord, Entry[]]> {
    for (;;) {
      const [runId, run] = await this.read(givenId);
      const hasRows = hasValuesInRows(run);
      await readValues(run, this.rowsOf(runId));
      const entries = await this.entriesOf(runId, run);
      // A new generation replaces the input's row.
      const [later] = hasRows ? await this.peek([runId]) : [run];
      if (entries && later && later.nonce === run.nonce)
        return [run, entries.map(([entry]) => entry)];
    }
  }

  /** The steps between these positions of its history, each with its own. */
  async stepsOf(
    id: string,
    run: RunRecord,
    from?: number,
    to?: number,
  ): Promise<[Step, number][] | undefined> {
    const entries = await this.entriesOf(id, run, from, to);
    return entries?.flatMap(([it, at]) => (it[0] === Tag.step ? [[new Step(it), at]] : []));
  }

  /** Nothing, if that history has been dropped since the record was read. */
  private async entriesOf(
    id: string,
    run: RunRecord,
    from = run.history?.[0] ?? 0,
    to = run.history?.[1] ?? 0,
  ): Promise<[Entry, number][] | undefined> {
    const entries = await readLog(run.history, HISTORY_ROWS, this.rowsOf(id), from, to);
    if (entries.length >= to - from) return entries;
    const [later] = await this.peek([id]);
    if (later?.revision === run.revision) throw unreadable('run');
    return undefined;
  }

  rowsOf(runId: string): RowReader {
    return (query) => this.client.peekRows(RUN, runId, query);
  }
}
