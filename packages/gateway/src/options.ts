// The options of `startGateway`, checked and with their defaults filled in.

import type { Server as HttpServer } from 'node:http';
import type { Server as HttpsServer } from 'node:https';
import { Server } from 'node:net';
import {
  ConfigurationError,
  checkOptionNames,
  type Grain,
  invalidOption,
  toWholeNumber,
  type User,
} from '#core';
import type { Job } from '#jobs';

export interface GrainAccess {
  action: 'call' | 'watch' | 'follow';
  /** The grain type's name. */
  grain: string;
  key: string;
  /** For `'follow'`, the log's field. */
  method: string;
  job?: undefined;
  runId?: undefined;
  name?: undefined;
}

/** Always of one of this user's own runs. */
export interface RunAccess {
  action: 'trigger' | 'result' | 'info' | 'watch' | 'stream' | 'query' | 'send' | 'cancel';
  job: string;
  /** As the cluster knows it. */
  runId: string;
  /** Of the event or the query. */
  name: string | undefined;
  grain?: undefined;
  /** There is none, so a rule that is written for grains refuses runs. */
  key: never;
  method?: undefined;
}

/** What a web caller asks for. */
export type Access = GrainAccess | RunAccess;

export interface GatewayLimits {
  /** Of one request. Default 256 KiB. */
  messageBytes: number;
  /** Requests a second, of one connection. Default 1,000. */
  rate: number;
  /** Unanswered requests of one connection. Default 256. */
  requests: number;
  /** Of one connection. Default 256. */
  subscriptions: number;
  /** Answers that one connection may leave unread. Default 16 MiB. */
  bufferedBytes: number;
  /** Requests a second, of one user. Default 2,000. */
  userRate: number;
  /** Requests of one user that run at once. Default 1,024. */
  userRequests: number;
  /** Default 2,048. */
  userSubscriptions: number;
  /** Default 128. */
  userConnections: number;
  /** Of the whole gateway. Default 20,000. */
  connections: number;
  /** Connections and HTTP requests that have not yet signed in. Default 1,024. */
  strangers: number;
}

type Maybe<Value> = Value | PromiseLike<Value>;

export interface GatewayOptions {
  /** The grain classes whose `@expose`d members are offered. */
  grains?: readonly (new () => Grain)[] | undefined;
  /** The jobs that users may start. Each needs an `input` schema. */
  jobs?: readonly Job[] | undefined;
  /**
   * Gives the token's user, which must be plain data. `undefined` refuses, and so does a throw,
   * unless it is of an outage, such as `OverloadedError`.
   */
  authenticate(token: string): Maybe<User | undefined | null>;
  /** Asked for each request, and again while a subscription is open. Only `true` allows. */
  authorize(user: User, access: Access): Maybe<boolean>;
  /** Pages that may use it, beside those of its own host: `'https://app.example.com'`, or `'*'`. */
  origins?: readonly string[] | undefined;
  /** Default `'127.0.0.1'`. */
  host?: string | undefined;
  /** Default: a free one. */
  port?: number | undefined;
  /** Your own server, in place of `host` and `port`. The gateway takes only what is under `path`. */
  server?: HttpServer | HttpsServer | undefined;
  /** Default: `'/windrow'` on your own server, and otherwise none. */
  path?: string | undefined;
  limits?: Partial<GatewayLimits> | undefined;
}

export interface Settings extends Pick<GatewayOptions, 'authenticate' | 'authorize' | 'server'> {
  origins: ReadonlySet<string>;
  host: string;
  port: number;
  /** With no slash at its end. */
  path: string;
  limits: GatewayLimits;
}

const OPTION_NAMES = 'grains jobs authenticate authorize origins host port server path limits';

const DEFAULT_LIMITS: Readonly<GatewayLimits> = {
  messageBytes: 256 * 1024,
  rate: 1_000,
  requests: 256,
  subscriptions: 256,
  bufferedBytes: 16 * 1024 * 1024,
  userRate: 2_000,
  userRequests: 1_024,
  userSubscriptions: 2_048,
  userConnections: 128,
  connections: 20_000,
  strangers: 1_024,
};

export function settingsOf(options: GatewayOptions): Settings {
  checkOptionNames(options, OPTION_NAMES.split(' '), 'startGateway()');
  const { authenticate, authorize, server, host = '127.0.0.1', port = 0, origins = [] } = options;
  const { path = server === undefined ? '' : '/windrow' } = options;
  for (const name of ['authenticate', 'authorize'] as const) {
    if (typeof options[name] !== 'function')
      throw invalidOption(its(name), 'a function', options[name]);
  }
  if (typeof host !== 'string' || host === '')
    throw invalidOption(its('host'), 'a name or an IP address', host);
  if (toWholeNumber(port, its('port'), 0) > 65_535)
    throw invalidOption(its('port'), 'at most 65535', port);
  if (server !== undefined && !(server instanceof Server)) {
    throw invalidOption(its('server'), 'a server of node:http or node:https', typeof server);
  }
  if (server !== undefined && (options.host ?? options.port) !== undefined) {
    throw new ConfigurationError(
      'A gateway takes a "server", or a "host" and "port", but not both.',
    );
  }
  if (typeof path !== 'string' || !/^(\/[\w.~-]+)*\/?$/.test(path)) {
    throw invalidOption(its('path'), "a path, such as '/windrow'", path);
  }
  if (!Array.isArray(origins)) throw invalidOption(its('origins'), 'an array', origins);
  return {
    ...{ authenticate, authorize, server, host, port },
    origins: new Set(origins.map(toOrigin)),
    path: path.replace(/\/$/, ''),
    limits: limitsOf(options.limits ?? {}),
  };
}

export function its(name: string): string {
  return `The gateway's "${name}"`;
}

function toOrigin(given: string): string {
  if (given === '*') return given;
  const url = typeof given === 'string' && URL.canParse(given) ? new URL(given) : undefined;
  if (url?.host && !url.host.includes('*') && url.pathname.length <= 1)
    return `${url.protocol}//${url.host}`;
  throw invalidOption('Each of "origins"', "an origin, such as 'https://app.example.com'", given);
}

function limitsOf(given: Partial<GatewayLimits>): GatewayLimits {
  const names = Object.keys(DEFAULT_LIMITS) as (keyof GatewayLimits)[];
  checkOptionNames(given, names, its('limits'));
  const limits = { ...DEFAULT_LIMITS };
  for (const name of names) {
    const least = name.endsWith('Bytes') ? 1024 : 1;
    limits[name] = toWholeNumber(given[name] ?? limits[name], its(`limits.${name}`), least);
  }
  return limits;
}
