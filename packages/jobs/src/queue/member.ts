// One job in a queue: its waiting runs, in a line for each set of keys, and its permits that are out.

import { boundAfter, type Row, unpackRecord } from '#core';
import { keyingOfLine, keysOfLine } from '../line-id.js';
import { FOREVER, sortable } from '../names.js';
import type { Limits } from '../protocol.js';
import { Keys, type QueueHost } from './keys.js';
import { arrivalOf, END, Lane, type Waiter } from './lane.js';
import { type Kind, Line } from './rotation.js';
import type { JobState } from './state.js';

const PAGE_SIZE = 512;
/** There may be very many such lines. */
const KEYED_PAGE_SIZE = 64;
const LOAD_PAGE_SIZE = 4096;
const KIND_LETTERS = 'sr';

export class Member {
  running = 0;
  /** Permits for a start that has not been reported. */
  unstarted = 0;
  /** Runs that are being told to apply again. */
  recalls = 0;
  readonly keys: Keys;
  /** By kind: the runs that have no key. */
  readonly plain: [Line, Line];
  /** Lines whose next run is not known. */
  readonly unread = new Set<Line>();
  /** Lines that no deployed code would choose: the job has left the queue, or has other keys now. */
  readonly outdated = new Set<Line>();
  private readonly keyed = [new Map<string, Line>(), new Map<string, Line>()] as const;
  private readonly number: string;
  /** Unset while no silo hosts the job. */
  private keyings?: string[];

  constructor(
    private readonly queue: QueueHost,
    readonly index: number,
    readonly state: JobState,
    isNew: boolean,
  ) {
    this.number = sortable(index, 3);
    this.keys = new Keys(queue, this.number, state);
    const plain = (kind: Kind): Line => {
      const prefix = `w/${this.number}${KIND_LETTERS[kind]}/`;
      return new Line('', kind, new Lane(queue.rows, prefix, PAGE_SIZE, isNew), []);
    };
    this.plain = [plain(0), plain(1)];
    for (const line of this.plain) this.file(line);
  }

  get isHosted(): boolean {
    return this.keyings !== undefined;
  }

  get lineCount(): number {
    return this.keyed[0].size + this.keyed[1].size;
  }

  get isAtLimit(): boolean {
    return this.running >= (this.state.limits.concurrency ?? FOREVER);
  }

  hasWaiters(kind: Kind): boolean {
    return this.keyed[kind].size > 0 || !this.plain[kind].lane.isEmpty;
  }

  /** Finds the keyed lines. It reads the start of each, and passes over the rest. */
  async load(): Promise<void> {
    if (!this.state.hasKeyedLines) return;
    const [prefix, turns] = [`k/${this.number}`, await this.readTurns()];
    for (let [from, limit] = [prefix, 2 * KEYED_PAGE_SIZE]; ; ) {
      const page = await this.queue.rows.list({ from, to: prefix + END, limit });
      const byLine = new Map<string, Row[]>();
      for (const row of page) {
        from = row[0].slice(0, row[0].lastIndexOf('/') + 1);
        if (!byLine.get(from)?.push(row)) byLine.set(from, [row]);
      }
      for (const [name, rows] of byLine) {
        const [letter, id] = name.slice(prefix.length).split('/') as [string, string];
        const arrival = arrivalOf((rows[0] as Row)[0].slice(name.length));
        const line = this.open(KIND_LETTERS.indexOf(letter) as Kind, id, arrival, turns);
        line.lane.learn(rows, name !== from || page.length < limit);
        this.file(line);
      }
      if (page.length < limit) return;
      from += END;
      limit = Math.min(LOAD_PAGE_SIZE, 2 * KEYED_PAGE_SIZE * byLine.size);
    }
  }

  /** The job's limits, or the ways that its hosts make its keys, may have changed. */
  review(limits: Limits, keyings: string[] | undefined): void {
    const { state } = this;
    if (JSON.stringify([limits, keyings]) === JSON.stringify([state.limits, this.keyings])) return;
    state.limits = limits;
    this.keyings = keyings;
    this.keys.updateAll();
    for (const lines of [this.plain, ...this.keyed.map((it) => it.values())])
      for (const line of lines) this.file(line);
  }

  add(kind: Kind, id: string, rank: string, waiter: Waiter): void {
    const line = this.find(kind, id) ?? this.open(kind, id, arrivalOf(rank));
    this.state.waiting[kind]++;
    line.lane.add(rank, waiter);
    if (line.lane.firstRank === rank) this.file(line);
  }

  remove(kind: Kind, id: string, rank: string): void {
    const line = this.find(kind, id);
    if (line?.lane.remove(rank)) this.countOut(line);
  }

  dropFirst(line: Line): void {
    line.lane.dropFirst();
    this.countOut(line);
  }

  /** Puts a line where its first waiter belongs, or drops it if it has none. */
  file(line: Line): void {
    const { keys, unread, outdated } = this;
    const { id, kind, lane } = line;
    keys.rotation.remove(line);
    unread.delete(line);
    outdated.delete(line);
    if (lane.needsReading) unread.add(line);
    else if (lane.isEmpty) {
      if (this.keyed[kind].delete(id)) this.count(line, -1);
      if (!this.hasWaiters(kind)) this.state.waiting[kind] = 0;
    } else if (this.keyings?.includes(keyingOfLine(id)) === false) outdated.add(line);
    else if (id !== '') keys.rotation.add(line);
  }

  /** The count is only shown. A repeated withdrawal can upset it until no run waits. */
  private countOut(line: Line): void {
    this.state.waiting[line.kind] = Math.max(0, this.state.waiting[line.kind] - 1);
    this.file(line);
  }

  private find(kind: Kind, id: string): Line | undefined {
    return id === '' ? this.plain[kind] : this.keyed[kind].get(id);
  }

  private open(kind: Kind, id: string, turn: number, turns?: Map<string, number>): Line {
    const prefix = `k/${this.number}${KIND_LETTERS[kind]}/${id}/`;
    const lane = new Lane(this.queue.rows, prefix, KEYED_PAGE_SIZE, true);
    const line = new Line(id, kind, lane, this.keys.use(keysOfLine(id), turn, turns));
    this.keyed[kind].set(id, line);
    this.count(line, 1);
    return line;
  }

  private count(line: Line, change: 1 | -1): void {
    this.state.hasKeyedLines = this.lineCount > 0;
    for (const key of line.keys) {
      key.lineCount += change;
      this.keys.update(key);
    }
  }

  private async readTurns(): Promise<Map<string, number>> {
    const [prefix, turns] = [this.keys.turnRows, new Map<string, number>()];
    for (let from = prefix; ; ) {
      const page = await this.queue.rows.list({ from, to: prefix + END, limit: LOAD_PAGE_SIZE });
      for (const [row, turn] of page)
        turns.set(row.slice(prefix.length), unpackRecord(turn) as number);
      const last = page[LOAD_PAGE_SIZE - 1];
      if (!last) return turns;
      from = boundAfter(last[0]);
    }
  }
}
