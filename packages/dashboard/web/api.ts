// Talks to the JSON API.

import { shared } from './shared.js';

export type Query = Record<string, string | null | undefined>;

const TOKEN_KEY = 'windrow.token';
const UNANSWERED_KEY = 'windrow.unanswered';
const UNANSWERED_MS = 10 * 60_000;
const ASKED_LENGTH_MAX = 100_000;

/** Whether the token is missing or wrong. */
export const isRefused = shared(false);

/** Has a `'change'` when an action has ended. */
export const notices = new EventTarget();

/** No answer came, from the dashboard's server or to it. An action may have been done. */
export class Unanswered extends Error {}

export function withQuery(path: string, query: Query = {}): string {
  const pairs = Object.entries(query).filter((pair): pair is [string, string] => !!pair[1]);
  return pairs.length === 0 ? path : `${path}?${new URLSearchParams(pairs)}`;
}

/** Keeps a token only if the server takes it, since every tab of this origin shares the one kept. */
export async function signIn(token: string): Promise<boolean> {
  if (!/^[!-~]+$/.test(token) || (await send('health', token)).status === 401) return false;
  localStorage.setItem(TOKEN_KEY, token);
  isRefused.set(false);
  return true;
}

/** With a `key`, the server does it once however often it is sent. */
export async function request<Answer>(path: string, body?: object, key = ''): Promise<Answer> {
  const post = body && { method: 'POST', body: JSON.stringify(body) };
  const response = await send(path, localStorage.getItem(TOKEN_KEY) ?? '', post, key);
  if (response.status === 401) isRefused.set(true);
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer !== undefined) return answer;
  const message = answer?.error?.message ?? `The server answered ${response.status}.`;
  throw response.status > 500 || response.ok ? new Unanswered(message) : new Error(message);
}

/**
 * If the last such request got no answer, and this one is the same, it takes that one's key,
 * though its dialog was closed or the page reloaded.
 */
export async function requestOnce<Answer>(
  path: string,
  body: object,
  ownKey: string,
): Promise<Answer> {
  const asked = JSON.stringify([path, body]).slice(0, ASKED_LENGTH_MAX);
  const last = JSON.parse(sessionStorage.getItem(UNANSWERED_KEY) ?? '{}');
  const key = last.asked === asked && Date.now() < last.until ? last.key : ownKey;
  const until = Date.now() + UNANSWERED_MS;
  sessionStorage.setItem(UNANSWERED_KEY, JSON.stringify({ asked, key, until }));
  const answer = request<Answer>(path, body, key);
  const failure = await answer.catch((error: unknown) => error);
  if (!(failure instanceof Unanswered)) sessionStorage.removeItem(UNANSWERED_KEY);
  return answer;
}

function send(path: string, token: string, init?: RequestInit, key = ''): Promise<Response> {
  const headers = {
    Authorization: `Bearer ${token}`,
    'Content-Type': 'application/json',
    ...(key && { 'Idempotency-Key': key }),
  };
  return fetch(`api/${path}`, { headers, ...init }).catch(() => {
    throw new Unanswered("The dashboard's server does not answer.");
  });
}

// Another tab has signed in.
addEventListener('storage', ({ key }) => key === TOKEN_KEY && isRefused.set(false));
