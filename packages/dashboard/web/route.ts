// The page and its filters live in the address's fragment, so every view can be linked to.

import { useEffect, useState } from 'preact/hooks';
import { type Query, withQuery } from './api.js';

export interface Route {
  page: string;
  query: Record<string, string | undefined>;
}

export function linkTo(page: string, query?: Query): string {
  return withQuery(`#/${page}`, query);
}

export function goTo(page: string, query?: Query): void {
  location.hash = linkTo(page, query);
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener('hashchange', follow);
    return () => removeEventListener('hashchange', follow);
  }, []);
  const [, page, query] = /^#\/([^?]*)\??(.*)$/.exec(hash) ?? [];
  return { page: page || 'overview', query: Object.fromEntries(new URLSearchParams(query)) };
}
