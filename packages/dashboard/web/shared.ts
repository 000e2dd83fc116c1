// A value that parts all over the page can set and show.

import { useEffect, useState } from 'preact/hooks';

export interface Shared<Value> {
  get(): Value;
  set(value: Value): void;
  /** A hook: the part is drawn again when the value changes. */
  use(): Value;
}

export function shared<Value>(value: Value): Shared<Value> {
  const listeners = new Set<() => void>();
  const useValue = (): Value => {
    const [, show] = useState(value);
    useEffect(() => {
      const listener = (): void => show(value);
      listeners.add(listener);
      listener();
      return () => void listeners.delete(listener);
    }, []);
    return value;
  };
  const set = (next: Value): void => {
    value = next;
    for (const listener of listeners) listener();
  };
  return { get: () => value, set, use: useValue };
}
