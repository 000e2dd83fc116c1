// The `@background` methods that a grain has running, as it stores them. While there is one the
// record is at work, and so is activated again whenever it is not.

import { type Headers, LimitError } from '#core';
import type { OpenRecord } from '../record/open-record.js';

export type StoredWork = [
  method: string,
  args: Uint8Array,
  headers: Headers | null,
  /** Since its last save. */
  throwCount: number,
  /** 0 unless it has thrown. */
  retryAt: number,
];

type WorkRecord = Pick<OpenRecord, 'label' | 'changed' | 'setWorking'>;

export class WorkBook {
  /** Hears that a start or an end has been saved. */
  onSettled: (() => void) | undefined;
  #saved: Map<string, StoredWork>;
  /** All of them, as turns see it. Set only if that differs from the last save. */
  #staged: Map<string, StoredWork> | undefined;
  readonly #record: WorkRecord;

  constructor(record: WorkRecord, stored: StoredWork[]) {
    this.#record = record;
    this.#saved = new Map(stored.map((work) => [work[0], work]));
    record.setWorking(stored.length > 0);
  }

  get saved(): StoredWork[] {
    return [...this.#saved.values()];
  }

  /** As turns see it. */
  find(method: string): StoredWork | undefined {
    return (this.#staged ?? this.#saved).get(method);
  }

  stageStart(work: StoredWork, sizeBytesMax: number): void {
    const works = [...(this.#staged ?? this.#saved).values(), work];
    if (works.reduce((sum, [, args]) => sum + args.length, 0) > sizeBytesMax) {
      throw new LimitError(
        `The arguments of the background work of ${this.#record.label} may take ` +
          `${sizeBytesMax} bytes in all (limits.messageBytes).`,
      );
    }
    this.#staged = new Map(works.map((each) => [each[0], each]));
  }

  stageEnd(method: string): void {
    this.#staged ??= new Map(this.#saved);
    this.#staged.delete(method);
  }

  settleStaged(isKept: boolean): void {
    const staged = this.#staged;
    this.#staged = undefined;
    if (staged === undefined || !isKept) return;
    this.#saved = staged;
    this.#onChanged();
  }

  /** Joins the next commit, whatever becomes of the turns that are running. */
  end(method: string): void {
    this.#saved.delete(method);
    this.#staged?.delete(method);
    this.#onChanged();
  }

  /** So does this. */
  setThrows(work: StoredWork, throwCount: number, retryAt: number): void {
    [work[3], work[4]] = [throwCount, retryAt];
    this.#record.changed();
  }

  /** And this: it has ended, and has been called anew with the same arguments. */
  renew(work: StoredWork, headers: Headers | null): void {
    work[2] = headers;
    this.setThrows(work, 0, 0);
  }

  #onChanged(): void {
    this.#record.changed();
    this.#record.setWorking(this.#saved.size > 0);
    this.onSettled?.();
  }
}
