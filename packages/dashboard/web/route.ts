// The page, its filters and its place in a list live in the address's fragment, so every view can be
// linked to, and Back and reload find it again.

import { type Query, withQuery } from './api.js';
import { shared } from './shared.js';

export interface Route {
  page: string;
  query: Record<string, string | undefined>;
}

function readRoute(): Route {
  const [, page, query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page: page || 'overview', query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = shared(readRoute());
addEventListener('hashchange', () => route.set(readRoute()));

export function linkTo(page: string, query?: Query): string {
  return withQuery(`#/${page}`, query);
}

export function goTo(page: string, query?: Query): void {
  location.hash = linkTo(page, query);
}
