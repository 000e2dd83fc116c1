import { Grain, grain, indexed, persistent, readOnly, StoredLog, StoredMap } from 'windrow';

export interface Entry {
  id: string;
  cents: number;
}

@grain('Ledger')
export class Ledger extends Grain {
  @persistent @indexed cents = 0;
  @persistent entries = new StoredLog<Entry>();
  @persistent positions = new StoredMap<string, number>();

  /** Gives the entry's position. The id is kept for good, so a repeat years later is harmless too. */
  async post(entry: Entry): Promise<number> {
    if (!Number.isSafeInteger(entry.cents)) throw new RangeError(`${entry.cents} is no amount.`);
    const known = await this.positions.get(entry.id);
    if (known !== undefined) return known;
    const position = this.entries.append(entry);
    this.positions.set(entry.id, position);
    this.cents += entry.cents;
    return position;
  }

  @readOnly latest(limit: number): Promise<[position: number, entry: Entry][]> {
    return this.entries.list({ reverse: true, limit });
  }

  /** Reads the whole log, a page at a time. */
  @readOnly async addsUp(): Promise<boolean> {
    let sum = 0;
    for await (const [, { cents }] of this.entries) sum += cents;
    return sum === this.cents;
  }
}
