// Decides one attempt: asks the other silos to prepare, and puts the decision in one commit of one
// record. Until that commit is asked for, anyone may close it, and then it has aborted. Nothing is
// stored for an abort.

import { ignore } from '#core';
import type { ExtensionHost, Notes, Waiter } from '#runtime/extension';
import {
  CONFLICT,
  type DecisionNote,
  type IntentNote,
  type Part,
  type Reply,
  Status,
  tell,
  type Vote,
} from '../protocol.js';
import { untilDone } from './doubt.js';
import { Tally } from './parts.js';

const WATCH_PERIOD_MAX_MS = 5_000;

export class Decision {
  readonly attempt: string;
  /** What its intents carry. There is none if no record is to decide, as nothing has changed. */
  readonly note: IntentNote | undefined;
  readonly #host: ExtensionHost;
  readonly #all: Map<string, Decision>;
  readonly #preparedIds: string[] = [];
  /** The silos that must be told of a commit. */
  readonly #voters: string[] = [];
  #phase: 'open' | 'storing' | 'over' = 'open';
  #onOver: (() => void)[] | undefined = undefined;
  #onClose: () => void = ignore;

  constructor(
    host: ExtensionHost,
    all: Map<string, Decision>,
    attempt: string,
    deciderId: string | undefined,
  ) {
    this.attempt = attempt;
    this.note = deciderId === undefined ? undefined : [attempt, deciderId, host.siloId];
    this.#host = host;
    this.#all = all;
    all.set(attempt, this);
  }

  /** Calls back once: with why not, or with nothing if all have prepared and it may be stored now. */
  prepare(parts: Part[], callback: (refusal: Reply | undefined) => void): void {
    let left = parts.length;
    const end = (refusal: Reply | undefined): void => {
      if (this.#phase !== 'open') return;
      this.#onClose = ignore;
      if (refusal !== undefined) this.#end();
      callback(refusal);
    };
    this.#onClose = (): void => end(CONFLICT);
    if (left === 0) end(undefined);
    for (const [siloId, stamp] of parts) {
      const onVote = ([status, error, ids]: Vote): void => {
        for (const id of ids ?? []) this.#preparedIds.push(id);
        if (ids !== undefined) this.#voters.push(siloId);
        if (status !== Status.done) end([status, error]);
        else if (--left === 0) end(undefined);
      };
      const voting = tell(this.#host, siloId, ['prepare', this.attempt, stamp, this.note]);
      voting.then(onVote, () => end(CONFLICT));
    }
  }

  /** Aborts it, if it is still open. Calls back when the decider's record has the last word. */
  close(callback: () => void = ignore): void {
    this.#onClose();
    if (this.#phase === 'open') this.#end();
    if (this.#phase === 'over') callback();
    else this.#onOver = [...(this.#onOver ?? []), callback];
  }

  /**
   * Adds the decision to the record's next commit. `ownIds` have prepared on this silo. Once that is
   * durable, `onStored` is given what their commits are to be told to. It is given nothing if the
   * record is lost first.
   */
  store(notes: Notes, ownIds: string[], onStored: (applied: Waiter | undefined) => void): void {
    const ids = this.#preparedIds.concat(ownIds);
    const note: DecisionNote = [this.attempt, ids];
    this.#phase = 'storing';
    if (ids.length > 0) notes.add(note);
    const onApplied = (areAll: boolean): void => {
      if (areAll) notes.remove(note);
      else if (ids.length > 0) void removeWhenApplied(this.#host, notes, note);
    };
    notes.gate({
      onDurable: () => this.announce(new Tally(onApplied), onStored),
      onLost: () => {
        onStored(undefined);
        void this.#endWhenFenced(notes.id);
      },
    });
  }

  /** It has committed. */
  announce(applied: Tally, onStored: (applied: Waiter) => void): void {
    this.#end();
    for (const siloId of this.#voters) {
      applied.add();
      tell(this.#host, siloId, ['apply', this.attempt]).then(
        (isApplied) => (isApplied ? applied.onDurable() : applied.onLost()),
        () => applied.onLost(),
      );
    }
    onStored(applied);
  }

  /** The commit may be on its way still. A silo with a new id is no longer asked. */
  async #endWhenFenced(id: string): Promise<void> {
    const host = this.#host;
    const isWanted = (): boolean => host.siloId === this.note?.[2];
    await untilDone(host, isWanted, () => host.fence(id));
    this.#end();
  }

  #end(): void {
    this.#phase = 'over';
    this.#all.delete(this.attempt);
    for (const callback of this.#onOver?.splice(0) ?? []) callback();
  }
}

/** A grain that has prepared has a wake time, and asks by itself. So this only has to watch. */
export async function removeWhenApplied(
  host: ExtensionHost,
  notes: Notes,
  note: DecisionNote,
): Promise<void> {
  let [attempt, ids] = note;
  const look = async (): Promise<boolean> => {
    const stored = await host.readNotes(ids);
    ids = ids.filter((_, at) => (stored[at]?.intent as IntentNote | undefined)?.[0] === attempt);
    if (ids.length === 0) notes.remove(note);
    return ids.length === 0;
  };
  await untilDone(host, () => notes.isOpen, look, WATCH_PERIOD_MAX_MS);
}
