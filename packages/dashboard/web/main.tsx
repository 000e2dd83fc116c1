// The pages, and the start.

import 'uplot/dist/uPlot.min.css';
import './styles/base.css';
import './styles/parts.css';
import './styles/pages.css';
import './styles/narrow.css';
import { type ComponentType, render, type VNode } from 'preact';
import { isRefused } from './api.js';
import { applyTheme, Frame, SECTIONS } from './frame.js';
import { listenForShortcuts } from './keys.js';
import { DeadLettersPage } from './pages/dead-letters.js';
import { GrainPage } from './pages/grain.js';
import { GrainsPage } from './pages/grains.js';
import { OverviewPage } from './pages/overview.js';
import { QueuesPage } from './pages/queues.js';
import { RemindersPage } from './pages/reminders.js';
import { RunPage } from './pages/run.js';
import { RunsPage } from './pages/runs.js';
import { SchedulesPage } from './pages/schedules.js';
import { Dialogs, dropRepeatedPresses } from './parts/actions.js';
import { Empty } from './parts/layout.js';
import { type Route, route } from './route.js';
import { SignIn, signInByLink } from './sign-in.js';

const PAGES = new Map<string, ComponentType<Route>>([
  ['overview', OverviewPage],
  ['runs', RunsPage],
  ['run', RunPage],
  ['grains', GrainsPage],
  ['grain', GrainPage],
  ['reminders', RemindersPage],
  ['queues', QueuesPage],
  ['schedules', SchedulesPage],
  ['dead-letters', DeadLettersPage],
]);

function App(): VNode {
  const { page, query } = route.use();
  if (isRefused.use()) return <SignIn />;
  const subject = JSON.stringify([page, query.id, query.grain, query.key]);
  const Page = PAGES.get(page);
  return (
    <>
      <Frame page={page} subject={subject}>
        {Page ? (
          <Page key={subject} page={page} query={query} />
        ) : (
          <Empty>There is no such page.</Empty>
        )}
      </Frame>
      <Dialogs />
    </>
  );
}

applyTheme();
dropRepeatedPresses();
listenForShortcuts(SECTIONS.map(([page]) => page));
await signInByLink();
render(<App />, document.getElementById('app') as HTMLElement);
