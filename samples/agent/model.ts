// A stand-in for a language model: it gives a made-up answer, a word at a time.

import { setTimeout as delay } from 'node:timers/promises';

const WORD_MS = 50;

/** The word that follows those so far, or `undefined` at the end of the answer. */
export async function nextWord(
  question: string,
  soFar: readonly string[],
): Promise<string | undefined> {
  const answer =
    `You asked: “${question}”. I am a stand-in, so I can only tell you about myself. Each word ` +
    'that you see was stored before it was sent. Kill my silo now, and I go on from this very ' +
    'word. Reload the page, and all of it comes back. Or cut in with another question.';
  await delay(WORD_MS);
  return answer.split(' ')[soFar.length];
}
