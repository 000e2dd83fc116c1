// The frame around every page: navigation, the theme, and word of what does not answer.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Health } from '../src/wire.js';
import { notices } from './api.js';
import { clockTime, plural } from './format.js';
import { useLive } from './live.js';
import { IsCutOff, Problem } from './parts/layout.js';
import { linkTo } from './route.js';

const THEME_KEY = 'windrow.theme';
const THEMES = ['system', 'light', 'dark'];

export const SECTIONS: [page: string, title: string][] = Object.entries({
  overview: 'Overview',
  runs: 'Runs',
  grains: 'Grains',
  reminders: 'Reminders',
  queues: 'Queues',
  'dead-letters': 'Dead letters',
  schedules: 'Schedules',
});

/** `subject` changes when another thing is shown, and not with a filter. */
export function Frame(props: {
  page: string;
  subject: string;
  children: ComponentChildren;
}): VNode {
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    main.current?.focus();
    scrollTo(0, 0);
  }, [props.subject]);
  const { outage, silent } = useHealth();
  return (
    <div class="frame">
      <aside>
        <Brand />
        <nav aria-label="Pages">
          {SECTIONS.map(([page, title], index) => (
            <a
              key={page}
              href={linkTo(page)}
              aria-keyshortcuts={String(index + 1)}
              aria-current={[props.page, `${props.page}s`].includes(page) ? 'page' : undefined}
            >
              {title}
            </a>
          ))}
        </nav>
        <ThemeSwitch />
      </aside>
      <main ref={main} tabIndex={-1} class={outage ? 'cut-off' : undefined}>
        <Problem
          message={
            outage && `${outage.cause} What is shown is from ${clockTime(outage.since)} or before.`
          }
        />
        {silent.length > 0 && (
          <p class="problem mild" role="alert">
            No answer from {plural(silent.length, 'silo')}: {silent.join(', ')}. Figures of load and
            activations are partial, and work there is held up.
          </p>
        )}
        <IsCutOff.Provider value={outage !== null}>{props.children}</IsCutOff.Provider>
      </main>
    </div>
  );
}

/** Losing the dashboard's own server is an outage too. At the end of one, every part asks anew. */
function useHealth(): Health {
  const { data, at = Date.now(), error } = useLive<Health>('health');
  const health = error ? { outage: { since: at, cause: error }, silent: [] } : data;
  const isOut = Boolean(health?.outage);
  useEffect(() => () => void (isOut && notices.dispatchEvent(new Event('change'))), [isOut]);
  return health ?? { outage: null, silent: [] };
}

export function Brand(): VNode {
  return (
    <div class="brand">
      <img src="icon.svg" alt="" width={24} height={24} />
      Windrow
    </div>
  );
}

function ThemeSwitch(): VNode {
  const [theme, setTheme] = useState(localStorage.getItem(THEME_KEY) ?? 'system');
  const advance = (): void => {
    const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length] as string;
    localStorage.setItem(THEME_KEY, next);
    applyTheme();
    setTheme(next);
  };
  return (
    <button type="button" class="quiet" onClick={advance}>
      Theme: {theme}
    </button>
  );
}

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? 'system';
}
