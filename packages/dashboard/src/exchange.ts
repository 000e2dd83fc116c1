// Reads the API's requests and writes its answers. Ids and keys travel in the query or the body,
// never in the path, where one such as ".." would not survive.

import type { Context } from 'hono';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import { checkOptionNames, invalidOption, maskText, messageOf, WindrowError } from '#core';
import type { PageOptions } from '#windrow';
import { exactJson, type Parser } from '#windrow/variables';
import { type Json, toDisplayJson } from './display.js';

const PAGE_SIZE = 50;
const PREVIEW_LENGTH_MAX = 2_000;

const STATUS_OF_CODE: Record<string, ContentfulStatusCode> = {
  CONFIGURATION: 400,
  INVALID_KEY: 400,
  SERIALIZATION: 400,
  VALIDATION: 400,
  NOT_FOUND: 404,
  CONFLICT: 409,
  QUARANTINED: 409,
  LIMIT: 413,
  CLOSED: 503,
  OVERLOADED: 503,
  STORE_UNAVAILABLE: 503,
  CALL_TIMEOUT: 504,
  OUTCOME_UNKNOWN: 504,
};

export function answer(context: Context, value: unknown = {}): Response {
  return context.json(toDisplayJson(value) as object);
}

export function refuse(
  context: Context,
  status: ContentfulStatusCode,
  code: string,
  message: string,
): Response {
  return context.json({ error: { code, message: maskText(message) } }, status);
}

export function answerError(error: unknown, context: Context): Response {
  const code = codeOf(error);
  return refuse(context, STATUS_OF_CODE[code] ?? 500, code, messageOf(error));
}

/** Whether it shows that the cluster is not answering. */
export function isUnanswered(error: unknown): boolean {
  return (STATUS_OF_CODE[codeOf(error)] ?? 500) > 500;
}

function codeOf(error: unknown): string {
  return error instanceof WindrowError ? error.code : 'INTERNAL';
}

export function clipped(text: string, lengthMax: number): string {
  return text.length <= lengthMax ? text : `${text.slice(0, lengthMax).toWellFormed()}…`;
}

/** A user's value, in which `undefined` and `null` differ. */
export function payload(value: unknown): Json {
  return toDisplayJson(value, { $undefined: true });
}

/** A payload in a list: whole if it is small, and otherwise the start of its text. */
export function preview(value: unknown): Json {
  const shown = payload(value);
  const text = JSON.stringify(shown);
  if (text.length <= PREVIEW_LENGTH_MAX) return shown;
  return { $clipped: text.slice(0, PREVIEW_LENGTH_MAX), length: text.length };
}

/** The named parts of a request: its query for GET, and otherwise its JSON body. */
export class Fields {
  readonly #values: Record<string, unknown>;

  private constructor(values: Record<string, unknown>) {
    this.#values = values;
  }

  static async of({ req }: Context, names: string[]): Promise<Fields> {
    const isPost = req.method === 'POST';
    const values = isPost ? exactJson(await req.text(), "The request's body") : req.query();
    checkOptionNames(values, names, req.path);
    return new Fields(values as Record<string, unknown>);
  }

  value(name: string): unknown {
    return this.#values[name];
  }

  text(name: string): string {
    const value = this.value(name);
    if (typeof value === 'string' && value !== '') return value;
    throw invalidOption(`"${name}"`, 'text that is not empty', value);
  }

  optionalText(name: string): string | undefined {
    return this.value(name) === undefined ? undefined : this.text(name);
  }

  parsed<Value>(name: string, parse: Parser<Value>): Value | undefined {
    const text = this.optionalText(name);
    return text === undefined ? undefined : parse(text.trim(), `"${name}"`);
  }

  /** A value, or its text in the field `NAMEJson`, which a browser could not parse exactly. */
  json(name: string): unknown {
    const text = this.optionalText(`${name}Json`);
    return text === undefined ? this.value(name) : exactJson(text, `The ${name}`);
  }

  flag(name: string): boolean {
    const value = this.value(name) ?? false;
    if (typeof value === 'boolean') return value;
    throw invalidOption(`"${name}"`, 'true or false', value);
  }

  position(name: string): number {
    const text = this.optionalText(name) ?? '0';
    if (/^\d{1,15}$/.test(text)) return Number(text);
    throw invalidOption(`"${name}"`, 'a whole number', text);
  }
}

export function pageOf(fields: Fields): PageOptions {
  return { limit: PAGE_SIZE, cursor: fields.optionalText('cursor') };
}
