// Takes a grain's followers in. Each passes the interceptors, as a read of its log's name would, and
// is then handed to that log's feed.

import { NotFoundError, suggest, ValidationError } from '#core';
import type { Incoming } from '../record/incoming.js';
import { type Head, isHead } from '../state/collection-rows.js';
import type { FollowStart } from '../transport/log-page.js';
import { Answer } from '../transport/protocol.js';
import { Mode, type Turn } from '../turns/turn.js';
import { CallTurn } from './call-turn.js';
import { Feed } from './feed.js';
import type { Method } from './grain-type.js';
import { Listener } from './listener.js';
import type { Receiver } from './parts.js';
import { packRequest, StandIn } from './stand-in.js';

export class Follows {
  readonly #grain: Receiver;
  /** By the field's place. */
  readonly #logs = new Map<number, { feed: Feed; listeners: Set<Listener> }>();

  constructor(grain: Receiver) {
    this.#grain = grain;
  }

  get count(): number {
    return this.#logs.size;
  }

  open(incoming: Incoming): void {
    const { record, state, type } = this.#grain;
    const at = type.fields.findIndex(({ name, access }) => name === incoming.method && !access);
    if (!this.#isLog(at)) {
      incoming.fail(this.#noLogError(incoming, at));
      return;
    }
    const log = this.#logs.get(at) ?? {
      feed: new Feed(record, () => state.fields.snapshot[at] as Head),
      listeners: new Set(),
    };
    const listener = new Listener(incoming, {
      onRoom: () => log.feed.serve(listener),
      onGone: (): void => {
        applicant.call.cancel();
        log.feed.remove(listener);
        log.listeners.delete(listener);
        if (log.listeners.size === 0) this.#logs.delete(at);
      },
    });
    const applicant = new Applicant(this.#grain, listener, log.feed);
    log.listeners.add(listener);
    this.#logs.set(at, log);
    this.#grain.enqueue(applicant.makeTurn());
  }

  onChange(): void {
    for (const { feed } of this.#logs.values()) feed.onSave();
  }

  close(finish: (incoming: Incoming) => void): void {
    for (const { listeners } of this.#logs.values()) for (const each of listeners) each.end(finish);
  }

  #isLog(at: number): boolean {
    const saved = this.#grain.state.fields.snapshot[at];
    return isHead(saved) && saved[0] === 'log';
  }

  #noLogError({ method, label }: Incoming, at: number): Error {
    const { fields, methods, name } = this.#grain.type;
    if (at >= 0 || methods.has(method)) {
      return new ValidationError(`${label} is not a StoredLog, so it cannot be followed.`);
    }
    const logs = fields.flatMap((it, place) => (this.#isLog(place) && !it.access ? it.name : []));
    return new NotFoundError(
      `The grain "${name}" has no @persistent StoredLog "${method}".${suggest(method, logs)}`,
    );
  }
}

/** A follower that has yet to pass the interceptors. */
class Applicant extends StandIn {
  readonly call: Incoming;
  readonly #listener: Listener;
  readonly #feed: Feed;

  constructor(grain: Receiver, listener: Listener, feed: Feed) {
    super(grain, packRequest(listener.incoming));
    this.call = this.makeCall();
    this.#listener = listener;
    this.#feed = feed;
  }

  makeTurn(): Turn {
    // It runs none of the grain's code, so it need wait for no turn.
    const [name, mode, reads] = [this.call.method, Mode.interleave, { deepChecksLeft: 0 }];
    const method: Method = { name, mode, reads, traits: {}, schemas: undefined };
    const turn = new CallTurn(this.grain, this.call, method, undefined);
    return Object.assign(turn, { run: () => undefined, again: () => this.makeTurn() });
  }

  answer(call: Incoming): void {
    if (call.verdict !== Answer.value) this.#listener.failAs(call);
    else {
      const { incoming } = this.#listener;
      const [start] = this.codec.restore(incoming.args, this.grain.instance) as [FollowStart];
      this.#feed.add(this.#listener, start);
    }
  }
}
