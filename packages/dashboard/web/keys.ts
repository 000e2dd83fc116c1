// Keyboard shortcuts. They only speed up what Tab and Enter already reach.

import { goTo } from './route.js';

/** 1 and up open the pages, j and k walk the rows, and / goes to the page's search box. */
export function listenForShortcuts(pages: string[]): void {
  addEventListener('keydown', (event) => {
    const isTyping = (event.target as Element).closest('input, textarea, select, dialog');
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = pages[Number(event.key) - 1];
    if (page !== undefined) goTo(page);
    else if (event.key === 'j' || event.key === 'k') moveFocus(event.key === 'j' ? 1 : -1);
    else if (event.key === '/') document.querySelector<HTMLElement>('main search input')?.focus();
    else return;
    event.preventDefault();
  });
}

function moveFocus(step: number): void {
  const rows = [...document.querySelectorAll('main tbody tr:has(a, button, summary)')];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, current + step)]?.querySelector<HTMLElement>('a, button, summary')?.focus();
}
