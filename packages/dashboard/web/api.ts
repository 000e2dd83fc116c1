// Talks to the JSON API, and keeps what is on screen fresh.

import { type Context, createContext } from 'preact';
import { useContext, useEffect, useState } from 'preact/hooks';

export type Query = Record<string, string | null | undefined>;

const TOKEN_KEY = 'windrow.token';
export const PERIOD_MS = 1_000;
/** A slow answer is asked for less often, so that a page never adds much to a cluster's trouble. */
const REST_PER_WORK = 4;
const REST_MAX_MS = 15_000;
const PATIENCE_MS = 5_000;

/** `'change'`: an action has ended. `'refused'`: the token is missing or wrong. */
export const notices = new EventTarget();

/** How often the parts below it ask, unless they say. */
export const Period: Context<number> = createContext(PERIOD_MS);

/** Storage belongs to this origin alone, port included. */
export function keepToken(token: string): void {
  localStorage.setItem(TOKEN_KEY, token);
}

export function withQuery(path: string, query: Query = {}): string {
  const pairs = Object.entries(query).filter((pair): pair is [string, string] => !!pair[1]);
  return pairs.length === 0 ? path : `${path}?${new URLSearchParams(pairs)}`;
}

export async function request<Answer>(path: string, body?: object): Promise<Answer> {
  const token = (localStorage.getItem(TOKEN_KEY) ?? '').replace(/[^!-~]/g, '');
  const response = await fetch(`api/${path}`, {
    headers: { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' },
    ...(body && { method: 'POST', body: JSON.stringify(body) }),
  }).catch(() => {
    throw new Error("The dashboard's server does not answer.");
  });
  if (response.status === 401) notices.dispatchEvent(new Event('refused'));
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => undefined);
  throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
}

export async function act<Answer>(path: string, body: object): Promise<Answer> {
  try {
    return await request<Answer>(path, body);
  } finally {
    notices.dispatchEvent(new Event('change'));
  }
}

export interface Live<Data> {
  /** The last good answer, which stays through a failure. */
  data?: Data | undefined;
  error?: string | undefined;
}

/** Calls `load` again and again while the tab shows, and at once after an action. */
export function usePolled<Data>(
  key: string,
  load: (last: Data | undefined) => Promise<Data>,
  ownPeriodMs?: number,
): Live<Data> {
  const sharedPeriodMs = useContext(Period);
  const periodMs = ownPeriodMs ?? sharedPeriodMs;
  const [state, setState] = useState<Live<Data> & { key: string }>({ key });
  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    let data = state.key === key ? state.data : undefined;
    let latest = 0;
    let timer: number | undefined;
    const poll = async (): Promise<void> => {
      clearTimeout(timer);
      if (document.hidden && latest > 0) return;
      const [turn, startedAt] = [++latest, performance.now()];
      const warn = (): void => setState({ key, data, error: 'The cluster is slow to answer.' });
      timer = window.setTimeout(warn, PATIENCE_MS);
      const outcome = await load(data).then(
        (fresh): Live<Data> => ({ data: fresh }),
        (error: Error): Live<Data> => ({ data, error: error.message }),
      );
      if (signal.aborted || turn !== latest) return;
      clearTimeout(timer);
      data = outcome.data;
      setState({ key, ...outcome });
      const restMs = Math.min(REST_MAX_MS, REST_PER_WORK * (performance.now() - startedAt));
      timer = window.setTimeout(poll, Math.max(periodMs, restMs));
    };
    notices.addEventListener('change', poll, { signal });
    document.addEventListener('visibilitychange', poll, { signal });
    void poll();
    return () => {
      ending.abort();
      clearTimeout(timer);
    };
  }, [key, periodMs]);
  return state.key === key ? state : {};
}

export function useLive<Data>(path: string, query?: Query, periodMs?: number): Live<Data> {
  const url = withQuery(path, query);
  return usePolled(url, () => request<Data>(url), periodMs);
}
