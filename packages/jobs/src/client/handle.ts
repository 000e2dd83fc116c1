// A run's handle: the same for a client and inside a job.

import { checkKey, checkOptionNames, toWholeNumber, ValidationError } from '#core';
import { keyedToken } from '../history/events.js';
import { DEDUPE, JOB_PREFIX, QUERY } from '../names.js';
import type { CancelOrder, Encoded } from '../protocol.js';
import type {
  ForkOptions,
  HistoryEntry,
  HistoryOptions,
  RerunOptions,
  ResumeOptions,
  RunHandle,
  RunInfo,
  SendOptions,
  StreamOptions,
  WatchEvent,
  WatchOptions,
} from '../types/run.js';
import { encode } from '../values.js';
import { deleteRun } from './deletion.js';
import { dedupeKey } from './gateway.js';
import { readHistory } from './history.js';
import { readInfo } from './info.js';
import { Follower } from './items.js';
import type { Port, Work } from './port.js';
import { checkSignal } from './requests.js';
import { askForSuccessor, type Succession } from './succession.js';
import { pollEvents } from './watch.js';

function keyOf(options: SendOptions, what: string, ...otherNames: string[]): string | undefined {
  checkOptionNames(options, ['idempotencyKey', ...otherNames], what);
  const { idempotencyKey } = options;
  if (idempotencyKey !== undefined) checkKey(idempotencyKey, `"idempotencyKey" of ${what}`);
  return idempotencyKey;
}

export class Handle<Output, Item> implements RunHandle<Output, Item> {
  readonly #port: Port;
  readonly #isForeign: boolean;

  constructor(
    readonly id: string,
    port: Port,
    isForeign: boolean,
  ) {
    this.#port = port;
    this.#isForeign = isForeign;
  }

  result(options: { signal?: AbortSignal | undefined } = {}): Promise<Output> {
    return this.#port.attempt(() => {
      checkOptionNames(options, ['signal'], 'result()');
      checkSignal(options.signal, 'result()');
      return this.#port.result(this.id, this.#isForeign, options.signal) as Promise<Output>;
    });
  }

  info(): Promise<RunInfo<Output>> {
    return this.#perform('info', [], async (gateway) => {
      return (await readInfo(gateway, ...(await gateway.read(this.id)))) as RunInfo<Output>;
    });
  }

  history(options: HistoryOptions = {}): Promise<HistoryEntry[]> {
    return this.#port.attempt(() => {
      checkOptionNames(options, ['from', 'limit'], 'history()');
      const from = toWholeNumber(options.from ?? 0, '"from" of history()', 0);
      const limit = toWholeNumber(options.limit ?? 2 ** 52, '"limit" of history()');
      const work: Work<HistoryEntry[]> = (gateway) => readHistory(gateway, this.id, from, limit);
      return this.#perform('history', [from, limit], work);
    });
  }

  async *watch(options: WatchOptions = {}): AsyncIterableIterator<WatchEvent> {
    checkOptionNames(options, ['after', 'follow', 'signal'], 'watch()');
    const { follow = true, signal } = options;
    checkSignal(signal, 'watch()');
    for (let cursor = options.after; !signal?.aborted; ) {
      const page = await this.#perform('watch', [], (gateway, _token, ending) =>
        pollEvents(gateway, this.id, cursor, follow, signal ?? ending),
      );
      yield* page.events;
      if (page.isOver) return;
      cursor = page.events.at(-1)?.cursor ?? cursor;
    }
  }

  async *stream(options: StreamOptions = {}): AsyncIterableIterator<[number, Item]> {
    checkOptionNames(options, ['after', 'signal'], 'stream()');
    const { after, signal } = options;
    checkSignal(signal, 'stream()');
    const follower = new Follower(this.id);
    let next = toWholeNumber(after ?? -1, '"after" of stream()', -1) + 1;
    while (!signal?.aborted) {
      const from = next;
      const items = await this.#perform('follow', [from], (gateway, _token, ending) =>
        follower.read(gateway, from, signal ?? ending),
      );
      if (items.length === 0) return;
      for (const item of items)
        if (!signal?.aborted) yield [next++, this.#port.decode(item) as Item];
    }
  }

  query<Answer>(name: string, ...args: unknown[]): Promise<Answer> {
    return this.#port.attempt(() => {
      checkKey(name, "A query's name");
      return this.#ask(name, args) as Promise<Answer>;
    });
  }

  queries(): Promise<string[]> {
    return this.#ask(undefined, []) as Promise<string[]>;
  }

  send(event: string, payload?: unknown, options: SendOptions = {}): Promise<void> {
    return this.#port.attempt(() => {
      checkKey(event, "An event's name");
      const key = keyOf(options, 'send()');
      const bytes = encode(this.#port.codec, payload, 'payload');
      return this.#perform('send', [event, payload], async (gateway, token) => {
        await gateway.call(this.id, 'event', [key ? keyedToken(event, key) : token, event, bytes]);
      });
    });
  }

  cancel(options: { force?: boolean | undefined } = {}): Promise<void> {
    return this.#port.attempt(() => {
      checkOptionNames(options, ['force'], 'cancel()');
      const order: CancelOrder = { force: options.force === true };
      return this.#perform('cancel', [order.force], async (gateway, token) => {
        await gateway.call(this.id, 'cancel', [{ ...order, token }], {
          liftsQuarantine: order.force,
        });
      });
    });
  }

  rerun(options: RerunOptions = {}): Promise<RunHandle<Output, Item>> {
    return this.#replace('rerun', () => ({
      from: undefined,
      idempotencyKey: keyOf(options, 'rerun()'),
    }));
  }

  fork(options: ForkOptions): Promise<RunHandle<Output, Item>> {
    return this.#replace('fork', () => {
      const idempotencyKey = keyOf(options ?? {}, 'fork()', 'from');
      return { from: toWholeNumber(options?.from, '"from" of fork()', 0), idempotencyKey };
    });
  }

  delete(): Promise<void> {
    return this.#perform('delete', [], (gateway) => deleteRun(gateway, this.id));
  }

  startNow(): Promise<void> {
    return this.#perform('startNow', [], async (gateway) => {
      const [runId, { life }] = await gateway.read(this.id);
      if (life.phase.tag === 'waiting') await gateway.call(runId, 'startNow', [life.attempt]);
    });
  }

  resume(options: ResumeOptions = {}): Promise<void> {
    return this.#port.attempt(() => this.#resume(keyOf(options, 'resume()')));
  }

  #resume(key: string | undefined): Promise<void> {
    return this.#perform('resume', [], async (gateway, token) => {
      const [runId, { job, dedupe }] = await gateway.read(this.id);
      await gateway.call(runId, 'resume', [key ? keyedToken('resume', key) : token]);
      if (dedupe === undefined) return;
      // The run asks for its key too, but a trigger that follows this call could overtake that.
      await gateway.client.call(DEDUPE, dedupeKey(job, dedupe), 'retake', [runId]);
    });
  }

  #replace(method: string, check: () => Succession): Promise<RunHandle<Output, Item>> {
    const begin = (): Promise<string> => {
      const order = check();
      return this.#perform(method, order.from === undefined ? [] : [order.from], (gateway, token) =>
        askForSuccessor(gateway, this.id, order, token),
      );
    };
    return this.#port.asOne(begin, (runId) => new Handle(runId, this.#port, true));
  }

  #ask(name: string | undefined, args: unknown[]): Promise<unknown> {
    const port = this.#port;
    const ask = (): Promise<unknown> => {
      const bytes = encode(port.codec, args, 'args', 1);
      return this.#perform('query', [name, ...args], async (gateway) => {
        const [runId, { job, isDurable }] = await gateway.read(this.id);
        if (!isDurable) {
          throw new ValidationError(
            `Run "${runId}" is of the plain job "${job}", which has no queries. Make the job durable, or use ctx.progress().`,
          );
        }
        return gateway.client.call(QUERY, runId, 'ask', [job, name, bytes], {
          needs: JOB_PREFIX + job,
        });
      });
    };
    return port.asOne(ask, (answer) => port.decode(answer as Encoded));
  }

  #perform<Value>(method: string, args: unknown[], work: Work<Value>): Promise<Value> {
    return this.#port.attempt(() => this.#port.perform(method, [this.id, ...args], work));
  }
}
