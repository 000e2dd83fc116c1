// The frame around every page: signing in, navigation and the theme.

import 'uplot/dist/uPlot.min.css';
import './styles/base.css';
import './styles/parts.css';
import './styles/pages.css';
import { type ComponentType, render, type VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { keepToken, notices } from './api.js';
import { listenForShortcuts } from './keys.js';
import { DeadLettersPage } from './pages/dead-letters.js';
import { GrainPage } from './pages/grain.js';
import { GrainsPage } from './pages/grains.js';
import { OverviewPage } from './pages/overview.js';
import { QueuesPage } from './pages/queues.js';
import { RemindersPage } from './pages/reminders.js';
import { RunPage } from './pages/run.js';
import { RunsPage } from './pages/runs.js';
import { onSubmitted } from './parts/actions.js';
import { Empty } from './parts/layout.js';
import { linkTo, type Route, useRoute } from './route.js';

const THEME_KEY = 'windrow.theme';
const THEMES = ['system', 'light', 'dark'];
const SECTIONS = Object.entries({
  overview: 'Overview',
  runs: 'Runs',
  grains: 'Grains',
  reminders: 'Reminders',
  queues: 'Queues',
  'dead-letters': 'Dead letters',
});
const PAGES = new Map<string, ComponentType<Route>>([
  ['overview', OverviewPage],
  ['runs', RunsPage],
  ['run', RunPage],
  ['grains', GrainsPage],
  ['grain', GrainPage],
  ['reminders', RemindersPage],
  ['queues', QueuesPage],
  ['dead-letters', DeadLettersPage],
]);

function App(): VNode {
  const route = useRoute();
  const main = useRef<HTMLElement>(null);
  const [isRefused, setRefused] = useState(false);
  useEffect(() => notices.addEventListener('refused', () => setRefused(true)), []);
  const subject = JSON.stringify([route.page, route.query.id, route.query.grain, route.query.key]);
  useEffect(() => {
    main.current?.focus();
    scrollTo(0, 0);
  }, [subject]);

  if (isRefused) return <SignIn onDone={() => setRefused(false)} />;
  const Page = PAGES.get(route.page);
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
              aria-current={[route.page, `${route.page}s`].includes(page) ? 'page' : undefined}
            >
              {title}
            </a>
          ))}
        </nav>
        <ThemeSwitch />
      </aside>
      <main ref={main} tabIndex={-1}>
        {Page ? <Page key={subject} {...route} /> : <Empty>There is no such page.</Empty>}
      </main>
    </div>
  );
}

function Brand(): VNode {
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
    document.documentElement.dataset.theme = next;
    setTheme(next);
  };
  return (
    <button type="button" class="quiet" onClick={advance}>
      Theme: {theme}
    </button>
  );
}

function SignIn({ onDone }: { onDone: () => void }): VNode {
  const signIn = onSubmitted(({ token = '' }) => {
    keepToken(token);
    onDone();
  });
  return (
    <form class="card sign-in" onSubmit={signIn}>
      <Brand />
      <p>This browser's token is missing or out of date. Open the dashboard's link, or paste it.</p>
      <label>
        Token
        <input name="token" type="password" required autofocus />
      </label>
      <button type="submit" class="primary">
        Sign in
      </button>
    </form>
  );
}

const token = new URLSearchParams(location.search).get('token');
if (token !== null) {
  keepToken(token);
  history.replaceState(null, '', location.pathname + location.hash);
}
document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? 'system';
listenForShortcuts(SECTIONS.map(([page]) => page));
render(<App />, document.getElementById('app') as HTMLElement);
