// Helpers for the pages of the chat and the agent. Users' text only ever becomes text nodes.

import type { WebStatus } from 'windrow/web';

export function byId<Type extends HTMLElement = HTMLElement>(id: string): Type {
  return document.getElementById(id) as Type;
}

export function element<Name extends keyof HTMLElementTagNameMap>(
  name: Name,
  properties: Partial<HTMLElementTagNameMap[Name]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Name] {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

/** Calls `handle` with what is in the form's input, which it then clears. */
export function onSubmit(id: string, handle: (text: string) => Promise<unknown>): void {
  byId(id).addEventListener('submit', (event) => {
    const input = byId(id).querySelector('input') as HTMLInputElement;
    const text = input.value.trim();
    event.preventDefault();
    if (text === '') return;
    input.value = '';
    showError(undefined);
    handle(text).catch((error: unknown) => {
      input.value ||= text;
      showError(error);
    });
  });
}

export function showError(error: unknown): void {
  if ((error as Error | undefined)?.name === 'AbortError') return;
  byId('error').textContent = (error as Error | undefined)?.message ?? '';
}

export function showStatus(status: WebStatus): void {
  byId('status').textContent = status === 'open' ? 'Live' : 'Connecting…';
  byId('status').dataset.status = status;
}

/** Keeps the newest in view, unless the reader has scrolled back. */
export function keepingToEnd(change: () => void): void {
  const list = byId('scroller');
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 60;
  change();
  if (isAtEnd) list.scrollTop = list.scrollHeight;
}
