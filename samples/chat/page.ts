// The chat's page. It has no code for reconnecting: each loop simply goes on.

import { connectWeb, type WebClient } from 'windrow/web';
import { byId, element, keepingToEnd, onSubmit, showError, showStatus } from '../live/page.js';
import type { Lobby, Message, Room } from './room.js';

const SHOWN_AT_FIRST = 30;
const PRESENCE_MS = 10_000;

const session: { name: string; token: string } | null = JSON.parse(
  sessionStorage.session ?? 'null',
);
if (session === null) askToSignIn();
else chat(session.token);

function askToSignIn(): void {
  const form = byId<HTMLFormElement>('sign-in');
  form.hidden = false;
  form.addEventListener('submit', async (event) => {
    event.preventDefault();
    const body = JSON.stringify(Object.fromEntries(new FormData(form)));
    const response = await fetch('/sign-in', { method: 'POST', body });
    if (response.ok) {
      sessionStorage.session = await response.text();
      location.reload();
    } else byId('refusal').textContent = 'That name has another password.';
  });
}

function signOut(): void {
  sessionStorage.clear();
  location.reload();
}

function chat(token: string): void {
  const web = connectWeb('/windrow', {
    token,
    onStatus: (status) => (status === 'refused' ? signOut() : showStatus(status)),
  });
  let visit = new AbortController();
  const enter = (): void => {
    visit.abort();
    visit = new AbortController();
    visitRoom(web, visit.signal).catch(showError);
  };
  byId('chat').hidden = false;
  byId('sign-out').addEventListener('click', signOut);
  addEventListener('hashchange', enter);
  addEventListener('pagehide', () => visit.abort());
  onSubmit('say', (text) => web.grain<Room>('Room', roomName()).post(text));
  onSubmit('add-room', async (text) => {
    location.hash = await web.grain<Lobby>('Lobby', 'main').add(text);
  });
  enter();
}

async function visitRoom(web: WebClient, signal: AbortSignal): Promise<void> {
  const name = roomName();
  const room = web.grain<Room>('Room', name, { signal });
  const stay = (): unknown => room.stay().catch(() => {});
  const presence = setInterval(stay, PRESENCE_MS);
  signal.addEventListener('abort', () => {
    clearInterval(presence);
    web
      .grain<Room>('Room', name)
      .leave()
      .catch(() => {});
  });
  byId('title').textContent = `# ${name}`;
  byId('messages').replaceChildren();
  showError(undefined);
  stay();

  const showRooms = async (): Promise<void> => {
    for await (const names of web.watch<Lobby>('Lobby', 'main', { signal }).rooms()) {
      const links = names.map((it) =>
        element('a', { href: `#${it}`, ariaCurrent: it === name ? 'page' : null }, `# ${it}`),
      );
      byId('rooms').replaceChildren(...links.map((link) => element('li', {}, link)));
    }
  };
  const showMembers = async (): Promise<void> => {
    for await (const names of web.watch<Room>('Room', name, { signal }).members()) {
      byId('members').textContent = `Here: ${names.join(', ')}`;
    }
  };
  const showMessages = async (): Promise<void> => {
    let first = Math.max(0, (await room.count()) - SHOWN_AT_FIRST);
    const showEarlier = async (): Promise<void> => {
      byId('earlier').hidden = true;
      const earlier = await room.before(first);
      first -= earlier.length;
      byId('messages').prepend(...earlier.map(messageItem));
      byId('earlier').hidden = first === 0;
    };
    byId('earlier').hidden = first === 0;
    byId('earlier').onclick = () => showEarlier().catch(showError);
    const log = web.follow<Room>('Room', name, { signal }).messages({ after: first - 1 });
    for await (const [, message] of log)
      keepingToEnd(() => byId('messages').append(messageItem(message)));
  };
  await Promise.all([showRooms(), showMembers(), showMessages()]);
}

function roomName(): string {
  return location.hash.slice(1) || 'general';
}

function messageItem({ from, text, at }: Message): HTMLElement {
  const time = at.toLocaleTimeString([], { timeStyle: 'short' });
  return element(
    'li',
    { className: from === session?.name ? 'own' : '' },
    element('div', { className: 'soft' }, element('b', {}, from), ` ${time}`),
    element('p', {}, text),
  );
}
