// Who is calling, and how much each user is using.

import { getHeapStatistics } from 'node:v8';
import {
  AuthenticationError,
  CallTimeoutError,
  ClosedError,
  digest,
  OutcomeUnknownError,
  OverloadedError,
  StoreUnavailableError,
  type User,
} from '#core';
import { type ClientServices, WebCaller } from '#runtime';
import { Bucket } from './bucket.js';
import { Refusal } from './failures.js';
import type { GatewayLimits, Settings } from './options.js';
import { type Pulse, TookTooLong } from './pulse.js';

export const HEAP_BYTES = getHeapStatistics().heap_size_limit;
/** Of one user's requests that run at once. */
const USER_WEIGHT_MAX = 8 * 1024 * 1024;
/** Past this much for all users, only light users get more in. Past twice as much, none. */
const CROWDED_WEIGHT = HEAP_BYTES / 8;
const LIGHT_WEIGHT = 256 * 1024;

export const BAD_TOKEN = new Refusal(AuthenticationError, 'The gateway refused the token.');
export const BUSY = new Refusal(OverloadedError, 'The gateway is too busy. Try again later.');
/** These say nothing of the token, and a refusal would sign its user out. */
const OUTAGES = [
  TookTooLong,
  CallTimeoutError,
  ClosedError,
  OutcomeUnknownError,
  OverloadedError,
  StoreUnavailableError,
];

/** One answer of `authenticate`. */
export interface Visitor {
  readonly user: User;
  /** Of fixed length, so no choice of ids or keys can pass for another user's. */
  readonly tag: string;
  readonly caller: WebCaller;
}

/** A connection, as its user's others see it. */
export interface Sibling {
  readonly bufferedBytes: number;
  close(code: number, reason: string): void;
  recheck(): Promise<void>;
}

export function tagOf(userId: string): string {
  // As JSON, since hashing would give half a surrogate pair the bytes of another character.
  return digest(JSON.stringify(userId));
}

/** What all of one user's connections and HTTP requests share. */
export class Allowance {
  /** By session. */
  readonly connections = new Map<string, Sibling>();
  subscriptionCount = 0;
  /** Of its unanswered requests, running or not, and its subscriptions. */
  weight = 0;
  #runningCount = 0;
  #runningWeight = 0;
  readonly #bucket: Bucket;
  readonly #runningMax: number;

  constructor({ userRate, userRequests }: GatewayLimits) {
    this.#bucket = new Bucket(userRate);
    this.#runningMax = userRequests;
  }

  get isIdle(): boolean {
    return this.connections.size + this.weight === 0 && this.#bucket.isFull;
  }

  /** Returns false if the request has to wait. */
  begin(weight: number): boolean {
    const isFull = this.#runningCount >= this.#runningMax || this.#runningWeight >= USER_WEIGHT_MAX;
    if (isFull || !this.#bucket.take()) return false;
    this.#runningCount += 1;
    this.#runningWeight += weight;
    return true;
  }

  end(weight: number): void {
    this.#runningCount -= 1;
    this.#runningWeight -= weight;
  }
}

export class Users {
  /** How many calls of `authenticate` are under way for those who have not signed in. */
  #signingInCount = 0;
  #weight = 0;
  readonly #warnings = new Bucket(0.1, 10);
  readonly #allowances = new Map<string, Allowance>();

  constructor(
    private readonly settings: Settings,
    private readonly services: ClientServices,
    private readonly pulse: Pulse,
  ) {}

  /** Rejects with `BAD_TOKEN` or `BUSY`. */
  async signIn(token: string): Promise<Visitor> {
    if (this.#signingInCount >= this.settings.limits.strangers) throw BUSY;
    this.#signingInCount += 1;
    try {
      return await this.identify(token);
    } finally {
      this.#signingInCount -= 1;
    }
  }

  /** The same, for one who has signed in before. */
  async identify(token: string): Promise<Visitor> {
    const { caller, log } = this.services;
    const { authenticate } = this.settings;
    if (caller.isClosed) throw BUSY;
    let user: User | undefined | null;
    try {
      user = await this.pulse.bound(Promise.resolve(authenticate(token)), 'authenticate');
    } catch (thrown) {
      // Its message or its fields may well quote the token.
      const { name, message } = thrown instanceof Error ? thrown : new Error('It is no Error.');
      const cause = `${name}: ${String(message).replaceAll(token, '[token]')}`;
      this.warn({ cause }, "The gateway's authenticate failed, so a token was not accepted.");
      throw OUTAGES.some((type) => thrown instanceof type) ? BUSY : BAD_TOKEN;
    }
    if (!user) throw BAD_TOKEN;
    try {
      const { id } = user;
      if (
        typeof id !== 'string' ||
        id === '' ||
        !id.isWellFormed() ||
        id.charCodeAt(0) === 0xfeff
      ) {
        throw new TypeError('Its "id" is not a non-empty, well-formed string.');
      }
      return { user, tag: tagOf(id), caller: new WebCaller(caller, user) };
    } catch (err) {
      log.error({ err }, "The gateway's authenticate must give plain data with a string id.");
      throw BAD_TOKEN;
    }
  }

  /** For what any stranger can cause, and so could fill the log with. */
  warn(details: object, message: string): void {
    if (this.#warnings.take()) this.services.log.warn(details, message);
  }

  /** It is forgotten once idle, so ask for it when it is about to be used. */
  allowanceOf({ tag }: Visitor): Allowance {
    const allowance = this.#allowances.get(tag) ?? new Allowance(this.settings.limits);
    this.#allowances.set(tag, allowance);
    return allowance;
  }

  /** Returns false if the heap has no room for a request of this user. */
  hold(allowance: Allowance, weight: number): boolean {
    const mostWeight =
      allowance.weight + weight > LIGHT_WEIGHT ? CROWDED_WEIGHT : 2 * CROWDED_WEIGHT;
    if (this.#weight > mostWeight || allowance.weight > CROWDED_WEIGHT / 2) return false;
    this.#weight += weight;
    allowance.weight += weight;
    return true;
  }

  release(allowance: Allowance, weight: number): void {
    this.#weight -= weight;
    allowance.weight -= weight;
  }

  connectionsOf(userId: string | undefined): Sibling[] {
    const chosen =
      userId === undefined ? [...this.#allowances.values()] : [this.#allowances.get(tagOf(userId))];
    return chosen.flatMap((allowance) => [...(allowance?.connections.values() ?? [])]);
  }

  sweep(): void {
    for (const [tag, allowance] of this.#allowances)
      if (allowance.isIdle) this.#allowances.delete(tag);
  }
}
