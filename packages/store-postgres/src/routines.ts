// Calls the schema's routines for one cluster, and tells the witness what each has shown.

import { hash } from 'node:crypto';
import { type Sighting, Witness } from '#core';
import { type Connections, codeOf, type Purpose, type TextRow } from './connections.js';
import { isSchemaMissing } from './schema.js';

export class Routines {
  readonly witness = new Witness();
  readonly clusterName: string;
  readonly #connections: Connections;
  readonly #cluster: string;
  readonly #lives = new Set<string>();
  #hasSchema: boolean;

  constructor(connections: Connections, clusterName: string, hasSchema: boolean) {
    this.clusterName = clusterName;
    this.#connections = connections;
    this.#cluster = `${hash('sha256', clusterName, 'buffer').readBigInt64BE()}`;
    this.#hasSchema = hasSchema;
  }

  /** What the store must still have. */
  seenIn(epoch: string): Sighting[] {
    const [witnessed, sightings] = this.witness.testifySince(0);
    return witnessed === epoch ? sightings : [];
  }

  /** `checked`: what the store was found to have, before the write that this text counts. */
  note(epoch: string, text: string | null | undefined, checked?: Sighting[]): void {
    const knownCount = this.#lives.size;
    for (const sighting of text ? text.split(',') : []) {
      const [lane, life = '', count] = sighting.split(' ');
      this.witness.note(epoch, [Number(lane), life, Number(count)], checked);
      this.#lives.add(life);
    }
    // Behind a pooler, or after a restore, the server changes with no connection lost.
    if (knownCount > 0 && this.#lives.size > knownCount) this.#connections.announceReconnect();
  }

  async write(purpose: Purpose, procedure: string, values: unknown[]): Promise<TextRow> {
    const [reply = []] = await this.#run(purpose, `call windrow.${procedure}`, values);
    return reply;
  }

  /** Gives no lines to a client that has come before the first silo has made the schema. */
  async read(name: string, values: unknown[], purpose: Purpose = 'read'): Promise<string[]> {
    try {
      const rows = await this.#run(purpose, `select windrow.${name}`, values);
      this.#hasSchema = true;
      const [sightings, ...lines] = rows.map(([line]) => line as string);
      this.note(this.witness.testifySince(Infinity)[0], sightings);
      return lines;
    } catch (error) {
      if (this.#hasSchema || !isSchemaMissing(codeOf(error))) throw error;
      return [];
    }
  }

  #run(purpose: Purpose, start: string, values: unknown[]): Promise<TextRow[]> {
    const all = [this.#cluster, ...values];
    const text = `${start}(${all.map((_, at) => `$${at + 1}`).join()})`;
    return this.#connections.query(purpose, text, all);
  }
}
