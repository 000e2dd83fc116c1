// Keeps what is on screen fresh, and knows since when it has not been.

import { type Context, createContext } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import { notices, type Query, request, withQuery } from './api.js';

export const PERIOD_MS = 1_000;
/** Slower than one thing's own page, so that rows stay still long enough to be read. */
export const LIST_PERIOD_MS = 2_000;
/** A slow answer is asked for less often, so that a page never adds much to a cluster's trouble. */
const REST_PER_WORK = 4;
const REST_MAX_MS = 15_000;
const PATIENCE_MS = 3_000;
const HOLD_MS = 3_000;

/** How often the parts below it ask, unless they say. */
export const Period: Context<number> = createContext(PERIOD_MS);

export interface Live<Data> {
  /** The last good answer, which stays through a failure. */
  data?: Data | undefined;
  /** When that came. */
  at?: number | undefined;
  error?: string | undefined;
}

/** Calls `load` again and again while the tab shows, and at once after a change. */
export function usePolled<Data>(
  key: string,
  load: (last: Data | undefined) => Promise<Data>,
  ownPeriodMs?: number,
): Live<Data> {
  const sharedPeriodMs = useContext(Period);
  const periodMs = useRef(0);
  periodMs.current = ownPeriodMs ?? sharedPeriodMs;
  const [state, setState] = useState<Live<Data> & { key: string }>({ key });
  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    let good: Live<Data> = {};
    let latest = 0;
    let timer: number | undefined;
    const poll = async (): Promise<void> => {
      clearTimeout(timer);
      if (document.hidden && latest > 0) return;
      const [turn, startedAt] = [++latest, performance.now()];
      const warn = (): void => setState({ key, ...good, error: 'The cluster is slow to answer.' });
      timer = window.setTimeout(warn, PATIENCE_MS);
      const outcome = await load(good.data).then(
        (data): Live<Data> => ({ data, at: Date.now() }),
        (error: Error): Live<Data> => ({ ...good, error: error.message }),
      );
      if (signal.aborted || turn !== latest) return;
      clearTimeout(timer);
      good = { data: outcome.data, at: outcome.at };
      setState({ key, ...outcome });
      const restMs = Math.min(REST_MAX_MS, REST_PER_WORK * (performance.now() - startedAt));
      timer = window.setTimeout(poll, Math.max(periodMs.current, restMs));
    };
    notices.addEventListener('change', poll, { signal });
    document.addEventListener('visibilitychange', poll, { signal });
    void poll();
    return () => {
      ending.abort();
      clearTimeout(timer);
    };
  }, [key]);
  return state.key === key ? state : {};
}

export function useLive<Data>(path: string, query?: Query, periodMs?: number): Live<Data> {
  const url = withQuery(path, query);
  return usePolled(url, () => request<Data>(url), periodMs);
}

let heldUntil = 0;
for (const type of ['pointermove', 'focusin']) {
  document.body.addEventListener(type, ({ target }) => {
    if ((target as Element).closest('tbody')) heldUntil = performance.now() + HOLD_MS;
  });
}
// An action shows its effect at once, though closing its dialog gives the focus back to a row.
let changeCount = 0;
notices.addEventListener('change', () => changeCount++);

/** New rows push the others down, so a list holds still while someone is choosing one. */
export function useList<Data>(path: string, query?: Query): Live<Data> {
  const url = withQuery(path, query);
  const shownChanges = useRef(changeCount);
  const load = async (last: Data | undefined): Promise<Data> => {
    const changes = changeCount;
    const fresh = await request<Data>(url);
    const isHeld = changes === shownChanges.current && performance.now() < heldUntil;
    shownChanges.current = changes;
    return isHeld ? (last ?? fresh) : fresh;
  };
  return usePolled(url, load, LIST_PERIOD_MS);
}
