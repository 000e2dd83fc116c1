// `web.jobs`, and the handles of a user's runs.

import { ask, checkNames } from './calls.js';
import { randomId } from './line.js';
import { Ask } from './protocol.js';
import type { Session } from './session.js';
import { Subscription, type SubscriptionOptions } from './subscription.js';
import type { WebCallOptions, WebJobs, WebRun } from './types.js';

// biome-ignore lint/suspicious/noExplicitAny: WebJobs and WebRun give callers the types
type Any = any;

export function jobsOf(session: Session): WebJobs {
  const trigger = async (
    job: Any,
    input?: unknown,
    options: { id?: string | undefined } = {},
  ): Promise<WebRun<Any, Any>> => {
    checkNames(options, ['id'], 'A web run');
    // The id is also what makes a repeat start no second run.
    const { id = randomId() } = options;
    await ask(session, [Ask.run, job?.name ?? job, id, 'trigger'], [input]);
    return new Handle(session, id);
  };
  return {
    trigger,
    run: async (...args: Parameters<typeof trigger>) => (await trigger(...args)).result(),
    get: (id) => new Handle(session, id),
  };
}

class Handle implements WebRun<Any, Any> {
  readonly id: string;
  readonly #session: Session;

  constructor(session: Session, id: string) {
    this.id = id;
    this.#session = session;
  }

  async result(options: SubscriptionOptions = {}): Promise<Any> {
    checkNames(options, ['signal'], 'result()');
    const feed = this.#feed('result', options);
    try {
      return ((await feed.next()).value as unknown[])[1];
    } finally {
      await feed.return();
    }
  }

  info(): Promise<Any> {
    return this.#ask('info', []);
  }

  watch(options: SubscriptionOptions = {}): AsyncIterableIterator<Any> {
    checkNames(options, ['after', 'signal'], 'watch()');
    const feed = this.#feed('watch', { ...options, endsQuietly: true });
    const events: AsyncIterableIterator<unknown> = {
      [Symbol.asyncIterator]: () => events,
      next: () =>
        feed
          .next()
          .then((it) => (it.done ? it : { done: false, value: (it.value as unknown[])[1] })),
      return: () => feed.return(),
    };
    return events;
  }

  stream(options: SubscriptionOptions = {}): AsyncIterableIterator<Any> {
    checkNames(options, ['after', 'signal'], 'stream()');
    return this.#feed('stream', { ...options, endsQuietly: true });
  }

  query(name: string, ...args: unknown[]): Promise<Any> {
    return this.#ask('query', [name, ...args]);
  }

  async send(event: string, payload?: unknown, options: WebCallOptions = {}): Promise<void> {
    checkNames(options, ['idempotencyKey'], 'send()');
    await this.#ask('send', [event, payload], options);
  }

  async cancel(options: object = {}): Promise<void> {
    checkNames(options, [], 'cancel()');
    await this.#ask('cancel', []);
  }

  #ask(name: string, args: unknown[], options?: WebCallOptions): Promise<unknown> {
    return ask(this.#session, [Ask.run, '', this.id, name], args, options);
  }

  #feed(name: string, options: SubscriptionOptions): Subscription {
    return new Subscription(this.#session, [Ask.runFeed, '', this.id, name], [], options);
  }
}
