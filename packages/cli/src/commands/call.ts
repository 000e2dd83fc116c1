// `windrow call`: one call to a grain.

import type { Command } from 'commander';
import { NotFoundError } from '#core';
import { type ClientFlags, defineClientCommand, jsonFlag } from '../connection.js';
import { flag } from '../flags.js';
import { printStream, printValue } from '../output.js';
import * as parse from '../parse.js';

interface CallFlags extends ClientFlags {
  timeout?: number;
  idempotencyKey?: string;
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

/** A reference answers these itself. */
const isLocal = (method: string): boolean =>
  method in Object.prototype || method === 'then' || method === 'toJSON';

export function addCall(program: Command): void {
  const command = program
    .command('call')
    .description("call a grain's method, and print its result or each item of its stream")
    .argument('<grain>', "the grain's type")
    .argument('<key>', "the grain's key")
    .argument('<method>', 'the method')
    .argument('[json...]', 'its arguments: each is JSON, @FILE, or - for standard input')
    .addHelpText('after', `\nExample:\n  windrow call Account alice transfer '"bob"' 5`);
  const flags = [
    flag(
      '--timeout <duration>',
      "how long to wait, in place of the method's own",
      parse.duration(1),
    ),
    flag(
      '--idempotency-key <key>',
      'a repeat with this key gets the first outcome',
      parse.someText,
    ),
    jsonFlag(),
  ];
  defineClientCommand<CallFlags>(command, flags, (given, typed) => {
    const [type, key, method, ...texts] = typed as [string, string, string, ...string[]];
    const args = texts.map((text, i) => parse.json(text, `Argument ${i + 1} of ${method}`));
    if (isLocal(method)) throw new NotFoundError(`No grain has a method "${method}" to call.`);
    return async (client) => {
      const { timeout, idempotencyKey, json } = given;
      const reference = client.grain(type, key, { timeout, idempotencyKey }) as Methods;
      const result = await reference[method]?.(...args);
      if (isStream(result)) await printStream(result, json);
      else printValue(result, json);
    };
  });
}

function isStream(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
}
