// A conversation as one durable run. It streams what is said, and the user can cut in at any word.

import { type DurableContext, durable } from 'windrow';
import { z } from 'zod';
import { nextWord } from './model.js';

export type Item =
  { kind: 'question' | 'word'; text: string } | { kind: 'answered' | 'interrupted' };

const Question = z.string().trim().min(1).max(500);

export const agent = durable(
  'Agent',
  async function* (ctx, first): AsyncGenerator<Item, void> {
    for (let said: unknown = first; said !== undefined; ) {
      // An event's payload comes from the web unchecked. One that is no question only interrupts.
      const { data: question } = Question.safeParse(said);
      const interruption = question === undefined ? undefined : yield* answer(ctx, question);
      said = interruption ?? (await ctx.waitFor('say', { timeout: '1d' }));
    }
  },
  { input: Question },
);

/** Returns what the user has cut in with, if anything. */
async function* answer(ctx: DurableContext, question: string): AsyncGenerator<Item, unknown> {
  yield { kind: 'question', text: question };
  for (const words: string[] = []; ; ) {
    const word = await ctx.record('word', () => nextWord(question, words));
    if (word === undefined) return void (yield { kind: 'answered' });
    words.push(word);
    yield { kind: 'word', text: word };
    const interruption = await ctx.waitFor('say', { timeout: 0 });
    if (interruption === undefined) continue;
    yield { kind: 'interrupted' };
    return interruption;
  }
}
