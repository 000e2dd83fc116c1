// The agent's page. The run's id is in the address, so a reload streams the conversation again.

import { connectWeb, type WebRun } from 'windrow/web';
import { byId, element, keepingToEnd, onSubmit, showError, showStatus } from '../live/page.js';
import type { agent, Item } from './agent.js';

localStorage.token ??= crypto.randomUUID();
const web = connectWeb('/windrow', { token: localStorage.token, onStatus: showStatus });
let run: Promise<WebRun<void, Item>> | undefined;

if (location.hash !== '')
  void follow(Promise.resolve(web.jobs.get<typeof agent>(location.hash.slice(1))));

onSubmit('say', async (text) => {
  if (run === undefined) void follow(web.jobs.trigger<typeof agent>('Agent', text));
  else await (await run).send('say', text);
});
byId('stop').addEventListener('click', () =>
  run?.then((it) => it.send('say', '')).catch(showError),
);
byId('new').addEventListener('click', async () => {
  await run?.then((it) => it.cancel()).catch(() => {});
  location.href = '/';
});

async function follow(starting: Promise<WebRun<void, Item>>): Promise<void> {
  run = starting;
  try {
    const started = await starting;
    history.replaceState(null, '', `#${started.id}`);
    for await (const [, item] of started.stream()) keepingToEnd(() => show(item));
  } catch (error) {
    showError(error);
  }
  run = undefined;
}

function show(item: Item): void {
  const turns = byId('turns');
  if (item.kind === 'question') {
    turns.append(
      element('li', { className: 'question' }, item.text),
      element('li', { className: 'answer' }),
    );
  }
  const answer = turns.lastElementChild as HTMLElement;
  if (item.kind === 'word') answer.append(`${item.text} `);
  answer.dataset.state = 'text' in item ? 'open' : item.kind;
  byId('stop').hidden = !('text' in item);
}
