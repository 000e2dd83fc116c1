// What a web client and a gateway say to each other. A frame is text, with one message on each
// line: a JSON array that is led by its tag.

export const WEB_PROTOCOL = 1;

/** Client to gateway. */
export const Ask = {
  /** protocol, token, session. It comes first, and nothing follows until the welcome. */
  hello: 0,
  /** Each request is: id, grain or job, key or run id, name, args, and perhaps `Notes`. */
  call: 1,
  run: 2,
  /** The requests from here on open subscriptions. */
  watch: 3,
  follow: 4,
  runFeed: 5,
  /** id, characters */
  credit: 6,
  /** id */
  leave: 7,
  pulse: 8,
} as const;

export type RequestTag = (typeof Ask)['call' | 'run' | 'watch' | 'follow' | 'runFeed'];

/** Gateway to client. Each request gets one `answer` or `failure`. */
export const Say = {
  /** Welcome */
  welcome: 0,
  /** id, and a value unless it is `undefined`. For a subscription: it is open. */
  answer: 1,
  /** id, WireError. It also ends an open subscription. */
  failure: 2,
  /** id, items, and for a log the name of its life */
  items: 3,
  /** id */
  end: 4,
  /** id, and the `after` and `log` that a follow has started from. */
  start: 5,
  pulse: 8,
} as const;

export interface Notes {
  /** The caller's own idempotency key. */
  key?: string | undefined;
  /** It was sent before, on a connection that was lost. */
  isRepeat?: true | undefined;
  /** Which arguments are `undefined`. */
  absent?: number[] | undefined;
  /** Where a subscription goes on from. */
  after?: number | string | undefined;
  log?: string | undefined;
  /** How many characters of items may be sent before more are asked for. */
  credit?: number | undefined;
}

/** A client keeps within these, so one that does not is flooding. */
export interface Welcome {
  /** The same for all of one user's connections. */
  userTag: string;
  /** Of a frame. */
  messageBytes: number;
  /** How many may be unanswered, and how long their lines may be in all. */
  requests: number;
  requestsLength: number;
}

export interface WireError {
  name: string;
  message: string;
  data?: unknown;
  cause?: WireError | undefined;
  runId?: string;
  status?: string;
}

/** WebSocket close codes. After any other, a client connects again. */
export const Close = {
  restarting: 1012,
  busy: 1013,
  malformed: 4400,
  unauthenticated: 4401,
  flooding: 4408,
  tooManyConnections: 4429,
} as const;

export const TOKEN_LENGTH_MAX = 8_192;
export const CREDIT_MIN = 8 * 1024;
export const CREDIT_MAX = 256 * 1024;
export const FRAME_LINES_MAX = 64;
export const NESTING_MAX = 64;

export const PULSE_SECONDS = 8;
export const SILENCE_SECONDS = 25;
/** A call is sent again for this long, and its grain remembers it for much longer. */
export const REPEAT_WITHIN_MS = 10 * 60_000;

/** What JSON lacks travels to a client as `{ $: kind, v: form }`. */
export type Kind =
  | 'undefined'
  | 'number'
  | 'bigint'
  | 'date'
  | 'bytes'
  | 'map'
  | 'set'
  | 'regExp'
  | 'error'
  | 'object';
