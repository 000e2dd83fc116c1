// Reads of rows share statements, since a statement costs many times what one more range in it does.

import Denque from 'denque';
import { type Row, type RowQuery, toByteString } from '#core';
import { bigints, booleans, byteas, bytesOf, keyOf, whole } from './columns.js';
import { POOL_SIZES } from './connections.js';
import type { Routines } from './routines.js';

interface Request extends RowQuery {
  id: string;
  resolve(rows: Row[]): void;
  reject(error: unknown): void;
}

/** A statement takes no more ranges once they may give this many rows. */
const ROWS_TARGET = 4096;
const RANGES_MAX = 256;
/** One connection is left for other reads. */
const IN_FLIGHT_MAX = POOL_SIZES.read - 1;

export class RowReader {
  readonly #routines: Routines;
  readonly #waiting = new Denque<Request>();
  #inFlightCount = 0;

  constructor(routines: Routines) {
    this.#routines = routines;
  }

  read(id: string, query: RowQuery): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      if (this.#waiting.push({ ...query, id, resolve, reject }) === 1)
        process.nextTick(this.#flush);
    });
  }

  readonly #flush = (): void => {
    while (this.#inFlightCount < IN_FLIGHT_MAX && !this.#waiting.isEmpty()) {
      const requests: Request[] = [];
      for (let rowCount = 0; rowCount < ROWS_TARGET && requests.length < RANGES_MAX; ) {
        const request = this.#waiting.shift();
        if (request === undefined) break;
        requests.push(request);
        rowCount += request.limit;
      }
      void this.#send(requests);
    }
  };

  async #send(requests: Request[]): Promise<void> {
    this.#inFlightCount += 1;
    try {
      const lines = await this.#routines.read('read_rows', [
        byteas(requests.map((it) => toByteString(it.id))),
        byteas(requests.map((it) => it.from)),
        byteas(requests.map((it) => it.to)),
        booleans(requests.map((it) => it.descending === true)),
        bigints(requests.map((it) => whole(Math.max(0, it.limit)))),
        bigints(requests.map((it) => whole(Math.max(1, it.bytesMax ?? Infinity)))),
      ]);
      const pages = requests.map((): Row[] => []);
      for (const line of lines) {
        const [place, key = '', value = ''] = line.split(' ');
        pages[Number(place) - 1]?.push([keyOf(key), bytesOf(value)]);
      }
      for (const [at, { resolve }] of requests.entries()) resolve(pages[at] as Row[]);
    } catch (error) {
      // Those that wait would each take as long to fail.
      for (const { reject } of [...requests, ...this.#waiting.toArray()]) reject(error);
      this.#waiting.clear();
    }
    this.#inFlightCount -= 1;
    this.#flush();
  }
}
