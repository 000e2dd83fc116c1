// Three small pools, so that a lease waits for no batch and a read for no flush. A statement is
// never sent again, and leaves nothing in its session: a rejection means "outcome unknown".

import type { Socket } from 'node:net';
import pg from 'pg';
import type { Logger } from 'pino';
import { ClosedError, ignore, messageOf, StoreUnavailableError } from '#core';
import type { Endpoint } from './target.js';

export type Purpose = 'membership' | 'write' | 'read';
/** A row of a reply, as the server wrote it. */
export type TextRow = (string | null)[];

export const POOL_SIZES: Record<Purpose, number> = { membership: 1, write: 4, read: 3 };
/** How long a connection may be silent. A silo must replace its lease's before it is evicted. */
const SILENCE_MS: Record<Purpose, number> = { membership: 4000, write: 8000, read: 8000 };
const IDLE_MS = 60_000;
/** The application may have given pg parsers of its own. */
const AS_TEXT = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig;
/** Connection errors, a server that is shutting down, and one that is not the primary. */
const LOST_SERVER = /^(08|57P|25006)/;

/** `code` is the server's SQLSTATE, if it answered. */
export function codeOf(error: unknown): string | undefined {
  return (error as { cause?: { code?: string } }).cause?.code;
}

export class Connections {
  readonly label: string;
  readonly reconnectListeners = new Set<() => void>();
  readonly #pools: Record<Purpose, pg.Pool>;
  readonly #log: Logger;
  readonly #clients = new Set<pg.Client>();
  /** Each with the warning that its statement has drawn, if any. */
  readonly #busy = new Map<pg.Client, string | undefined>();
  #state: 'opening' | 'up' | 'down' | 'closed' = 'opening';

  constructor({ label, options }: Endpoint, log: Logger) {
    this.label = label;
    this.#log = log;
    const poolFor = (purpose: Purpose): pg.Pool =>
      new pg.Pool({
        ...options,
        max: POOL_SIZES[purpose],
        connectionTimeoutMillis: SILENCE_MS[purpose],
        idleTimeoutMillis: IDLE_MS,
        fallback_application_name: 'windrow',
        keepAlive: true,
        types: AS_TEXT,
      })
        .on('connect', (client) => this.#watch(client as pg.PoolClient & pg.Client, purpose))
        .on('error', ignore);
    this.#pools = {
      membership: poolFor('membership'),
      write: poolFor('write'),
      read: poolFor('read'),
    };
  }

  async query(purpose: Purpose, text: string, values?: unknown[]): Promise<TextRow[]> {
    if (this.#state === 'closed') throw new ClosedError('The store is closed.');
    let client: (pg.PoolClient & pg.Client) | undefined;
    try {
      client = (await this.#pools[purpose].connect()) as pg.PoolClient & pg.Client;
      this.#busy.set(client, undefined);
      const { rows } = await client.query({ text, values: values ?? [], rowMode: 'array' });
      const warning = this.#busy.get(client);
      if (warning !== undefined) throw new Error(warning);
      this.#markUp();
      client.release();
      return rows;
    } catch (error) {
      const code = error instanceof pg.DatabaseError ? error.code : undefined;
      const isLost = code === undefined || LOST_SERVER.test(code);
      client?.release(isLost);
      if (isLost) this.#markDown();
      throw this.#failure(messageOf(error), code);
    } finally {
      if (client) this.#busy.delete(client);
    }
  }

  announceReconnect(): void {
    for (const listener of this.reconnectListeners) listener();
  }

  /** It waits for no server, which may be frozen. */
  close(): void {
    if (this.#state === 'closed') return;
    this.#state = 'closed';
    this.reconnectListeners.clear();
    for (const pool of Object.values(this.#pools)) pool.end().catch(ignore);
    for (const client of this.#clients) socketOf(client).destroy();
  }

  #watch(client: pg.Client, purpose: Purpose): void {
    const socket = socketOf(client);
    if (this.#state === 'closed') socket.destroy();
    this.#clients.add(client);
    client.on('end', () => this.#clients.delete(client));
    // TLS can raise a second error, which would end the process.
    for (const emitter of [client, socket]) emitter.on('error', ignore);
    // A commit that stops waiting for its standby succeeds all the same, with only this warning.
    client.on('notice', ({ routine, message }) => {
      if (routine === 'SyncRepWaitForLSN') this.#busy.set(client, message);
    });
    socket.setTimeout(SILENCE_MS[purpose]).on('timeout', () => {
      if (!this.#busy.has(client)) return;
      socket.destroy(new Error(`no answer in ${SILENCE_MS[purpose] / 1000} s`));
    });
  }

  #markUp(): void {
    const isBack = this.#state === 'down';
    if (this.#state !== 'closed') this.#state = 'up';
    if (!isBack) return;
    this.#log.info(`Connected to ${this.label} again.`);
    this.announceReconnect();
  }

  #markDown(): void {
    if (this.#state !== 'up') return;
    this.#state = 'down';
    this.#log.warn(`Lost a connection to ${this.label}. Reconnecting.`);
    // They may be as dead, and each would take as long to show it.
    for (const client of this.#clients) if (!this.#busy.has(client)) socketOf(client).destroy();
  }

  /** The cause is only the code and the text: pg hangs users' data on its errors. */
  #failure(message: string, code: string | undefined): Error {
    const text =
      code === undefined
        ? `Cannot reach ${this.label} (${message}). Check that it is running, and its address.`
        : `${this.label} answered: ${message}`;
    return new StoreUnavailableError(text, { cause: { code, message } });
  }
}

function socketOf(client: pg.Client): Socket {
  return client.connection.stream as Socket;
}
