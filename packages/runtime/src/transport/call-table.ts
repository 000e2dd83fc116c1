// The unanswered calls of one connection, by id. Ids rise and most calls end soon, so they are kept
// in a ring. A Map that churns this fast makes V8 keep every call until its next full collection.

const RING_LENGTH = 1024;

export class CallTable<Entry> {
  readonly #ids = new Float64Array(RING_LENGTH);
  readonly #entries = new Array<Entry | undefined>(RING_LENGTH).fill(undefined);
  /** Those that were still here when the ring came round. */
  readonly #lapped = new Map<number, Entry>();

  set(id: number, entry: Entry): void {
    const at = id & (RING_LENGTH - 1);
    const earlier = this.#entries[at];
    if (earlier !== undefined) this.#lapped.set(this.#ids[at] as number, earlier);
    this.#ids[at] = id;
    this.#entries[at] = entry;
  }

  get(id: number): Entry | undefined {
    const at = id & (RING_LENGTH - 1);
    return (this.#ids[at] === id ? this.#entries[at] : undefined) ?? this.#lapped.get(id);
  }

  take(id: number): Entry | undefined {
    const at = id & (RING_LENGTH - 1);
    const entry = this.get(id);
    if (entry === this.#entries[at]) this.#entries[at] = undefined;
    else this.#lapped.delete(id);
    return entry;
  }

  /** Takes each in turn, in the order of their ids. One that is taken meanwhile is skipped. */
  *drain(): Iterable<Entry> {
    const recent = this.#ids.filter((_, at) => this.#entries[at] !== undefined);
    for (const id of Float64Array.from([...this.#lapped.keys(), ...recent]).sort()) {
      const entry = this.take(id);
      if (entry !== undefined) yield entry;
    }
  }
}
