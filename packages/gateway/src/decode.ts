// Reads what strangers send. Nothing gets past this file unless it has exactly the expected shape.

import { LimitError, ValidationError } from '#core';
import {
  Ask,
  CREDIT_MAX,
  NESTING_MAX,
  type Notes,
  type RequestTag,
  TOKEN_LENGTH_MAX,
  WEB_PROTOCOL,
} from '#web/protocol';
import { Refusal } from './failures.js';

/** No client of ours would have sent it, so the connection ends. The message is the reason. */
export class Malformed {
  constructor(readonly message: string) {}
}

export interface WebRequest {
  tag: RequestTag;
  id: number;
  /** The grain's type, or the job. */
  type: string;
  /** The grain's key, or the run's id. */
  key: string;
  name: string;
  args: unknown[];
  notes: Notes;
  /** Of its text. */
  length: number;
  /** About how much of the heap it takes. */
  weight: number;
  /** Set if its arguments are not what a web caller may send. */
  refusal: Refusal | undefined;
}

export type Control =
  | { tag: typeof Ask.credit; id: number; credit: number }
  | { tag: typeof Ask.leave; id: number }
  | { tag: typeof Ask.pulse };

const CONTROL_LENGTH_MAX = 64;
const NOTE_LENGTH_MAX = 1_024;
const REQUEST_BYTES = 1_000;
/** With the copy that a call makes. */
const CONTAINER_BYTES = 160;
const FIELD_BYTES = 48;
const NO_NOTES: Notes = Object.freeze({});

const isCount = (value: unknown): value is number =>
  Number.isSafeInteger(value) && (value as number) >= 0;
const isText = (value: unknown, most: number): value is string =>
  typeof value === 'string' && value.length > 0 && value.length <= most;

const NOTE_CHECKS = new Map<string, (value: unknown, args: unknown[]) => boolean>([
  ['key', (value) => typeof value === 'string'],
  ['isRepeat', (value) => value === true],
  [
    'absent',
    (value, args) =>
      Array.isArray(value) &&
      value.length <= args.length &&
      value.every((at) => isCount(at) && at < args.length),
  ],
  ['after', (value) => value === -1 || isCount(value) || isText(value, NOTE_LENGTH_MAX)],
  ['log', (value) => isText(value, NOTE_LENGTH_MAX)],
  ['credit', (value) => Number.isSafeInteger(value) && (value as number) <= CREDIT_MAX],
]);

export function decodeHello(line: string): { token: string; session: string } {
  const [tag, protocol, token, session] = parse(line);
  if (tag !== Ask.hello) throw new Malformed('The first message must be a hello.');
  if (protocol !== WEB_PROTOCOL) throw new Malformed(`It speaks protocol ${WEB_PROTOCOL}.`);
  if (isText(token, TOKEN_LENGTH_MAX) && isText(session, 64) && /^\w+$/.test(session))
    return { token, session };
  throw new Malformed('The hello lacks a token or a session.');
}

export function decodeLine(line: string): WebRequest | Control {
  const message = parse(line);
  const [tag, id, type, key, name, args, notes = NO_NOTES] = message;
  if (line.length <= CONTROL_LENGTH_MAX) {
    if (tag === Ask.pulse && message.length === 1) return { tag };
    if (tag === Ask.leave && message.length === 2 && isCount(id)) return { tag, id };
    if (tag === Ask.credit && message.length === 3 && isCount(id) && isCount(type)) {
      return { tag, id, credit: type };
    }
  }
  const isRequest = isCount(tag) && tag >= Ask.call && tag <= Ask.runFeed && message.length <= 7;
  const hasNames = typeof type === 'string' && typeof key === 'string' && typeof name === 'string';
  if (!isRequest || !isCount(id) || !hasNames || !Array.isArray(args) || !areNotes(notes, args)) {
    throw new Malformed('A message has the wrong shape.');
  }
  const request = requestOf(tag as RequestTag, type, key, name, args, notes, line.length);
  request.id = id;
  if (notes.absent !== undefined) for (const at of notes.absent) args[at] = undefined;
  return request;
}

/** The body of an HTTP call. An empty one has no arguments. */
export function decodeCall(
  [type, key, name]: [string, string, string],
  body: string,
  notes: Notes,
): WebRequest {
  try {
    return requestOf(Ask.call, type, key, name, body === '' ? [] : parse(body), notes, body.length);
  } catch {
    throw new Refusal(ValidationError, 'The body must be a JSON array of the arguments.');
  }
}

function requestOf(
  tag: RequestTag,
  type: string,
  key: string,
  name: string,
  args: unknown[],
  notes: Notes,
  length: number,
): WebRequest {
  const weight = REQUEST_BYTES + 2 * length;
  const request: WebRequest = {
    tag,
    id: 0,
    type,
    key,
    name,
    args,
    notes,
    length,
    weight,
    refusal: undefined,
  };
  try {
    request.weight += weigh(args, NESTING_MAX);
  } catch (refusal) {
    request.refusal = refusal as Refusal;
    request.args = [];
  }
  return request;
}

function parse(text: string): unknown[] {
  try {
    const message: unknown = JSON.parse(text);
    if (Array.isArray(message)) return message;
  } catch {
    // Told below.
  }
  throw new Malformed('A message is not a JSON array.');
}

function areNotes(notes: unknown, args: unknown[]): notes is Notes {
  if (notes === NO_NOTES) return true;
  if (typeof notes !== 'object' || notes === null || Array.isArray(notes)) return false;
  return Object.entries(notes).every(([name, value]) => NOTE_CHECKS.get(name)?.(value, args));
}

/** Also refuses the names by which a careless merge would change a prototype. */
function weigh(value: unknown, levels: number): number {
  if (value === Infinity || value === -Infinity)
    throw new Refusal(ValidationError, 'A number is too large.');
  if (typeof value !== 'object' || value === null) return 0;
  if (levels === 0)
    throw new Refusal(LimitError, `A value is nested over ${NESTING_MAX} levels deep.`);
  let weight = CONTAINER_BYTES;
  if (Array.isArray(value)) {
    for (const item of value) weight += 16 + weigh(item, levels - 1);
    return weight;
  }
  for (const name of Object.keys(value)) {
    const field = (value as Record<string, unknown>)[name];
    if (
      name === '__proto__' ||
      (name === 'constructor' && Object.hasOwn(field ?? {}, 'prototype'))
    ) {
      throw new Refusal(
        ValidationError,
        'No field may be named __proto__ or constructor.prototype.',
      );
    }
    weight += FIELD_BYTES + weigh(field, levels - 1);
  }
  return weight;
}
