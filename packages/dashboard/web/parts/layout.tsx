// The pieces that pages are laid out with.

import { type ComponentChildren, type Context, createContext, type VNode } from 'preact';
import { useContext, useEffect } from 'preact/hooks';
import { clockTime } from '../format.js';
import type { Live } from '../live.js';
import { Linked } from './links.js';

interface Parent {
  children?: ComponentChildren;
}

export function Header(props: Parent & { title: string; note?: ComponentChildren }): VNode {
  useEffect(() => {
    document.title = `${props.title} · Windrow`;
  }, [props.title]);
  return (
    <header>
      <div>
        <h1>{props.title}</h1>
        {props.note && <p class="note">{props.note}</p>}
      </div>
      <div class="row">{props.children}</div>
    </header>
  );
}

export function Card({ title, children }: Parent & { title?: string }): VNode {
  return (
    <section class="card" aria-label={title}>
      {title && <h2>{title}</h2>}
      {children}
    </section>
  );
}

export function Empty({ children }: Parent): VNode {
  return <p class="empty">{children}</p>;
}

export function Problem({ message }: { message: string | null | undefined }): VNode | null {
  return message ? (
    <p class="problem" role="alert">
      <Linked text={message} />
    </p>
  ) : null;
}

/** Says under a list that it is not whole. */
export function Footnote({ children }: Parent): VNode {
  return <p class="note footnote">{children}</p>;
}

/** Whether the frame already says that nothing answers, and why. */
export const IsCutOff: Context<boolean> = createContext(false);

/** Shows the last good answer. If that is no longer fresh, it is dimmed, under the reason. */
export function Loaded<Data>(props: {
  live: Live<Data>;
  children: (data: Data) => ComponentChildren;
}): VNode {
  const { data, at = 0, error } = props.live;
  const isCutOff = useContext(IsCutOff);
  if (data === undefined) {
    if (isCutOff) return <Empty>This cannot be read now.</Empty>;
    return error ? <Problem message={error} /> : <p class="empty loading">Loading…</p>;
  }
  const warning = !isCutOff && error && `${error} What is shown is from ${clockTime(at)}.`;
  return (
    <>
      <Problem message={warning || null} />
      <div class={warning ? 'loaded stale' : 'loaded'}>{props.children(data)}</div>
    </>
  );
}

export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="card facts">
      {Object.entries(facts)
        .filter(([, value]) => value !== null && value !== undefined && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
