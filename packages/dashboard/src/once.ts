// A request that comes again with the same `Idempotency-Key` gets the first answer, and does nothing.
// Only a success is remembered, so a repeat of a refusal is tried anew.

import type { Context, MiddlewareHandler } from 'hono';
import { ConflictError, digest } from '#core';

const REMEMBERED_MAX = 1_000;

interface Asked {
  request: string;
  /** `undefined` if it was refused. */
  answer: Promise<string | undefined>;
}

/** What also makes the cluster drop a repeat, if it was the cluster's answer that was lost. */
export function keyOf({ req }: Context): string | undefined {
  const key = req.header('Idempotency-Key');
  return key ? digest(key) : undefined;
}

export function answerOnce(): MiddlewareHandler {
  const asked = new Map<string, Asked>();
  return async (context, next) => {
    const key = keyOf(context);
    if (key === undefined) return next();
    const request = digest(`${context.req.path} ${await context.req.text()}`);
    for (let first = asked.get(key); first !== undefined; first = asked.get(key)) {
      const answer = await first.answer;
      if (answer === undefined) continue;
      if (first.request === request) return context.json(JSON.parse(answer));
      throw new ConflictError('This was done at an earlier try, with other values.');
    }
    const answer = next().then(() => {
      if (context.res.ok) return context.res.clone().text();
      asked.delete(key);
      return undefined;
    });
    asked.set(key, { request, answer });
    if (asked.size > REMEMBERED_MAX) asked.delete(asked.keys().next().value as string);
    await answer;
    return undefined;
  };
}
