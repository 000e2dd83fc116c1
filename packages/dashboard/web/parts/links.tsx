// Links to runs, grains, queues and tags. Users' text only ever becomes a text node or part of a fragment.

import type { VNode } from 'preact';
import { RUN } from '#jobs/names';
import { linkTo } from '../route.js';

/** How Windrow's errors name a run. */
const NAMED_RUN = /(?<=\b(?:[Rr]un|parent) ")([^"\n]+)(?=")/;

export function RunLink({ id }: { id: string }): VNode {
  return (
    <a class="id" href={linkTo('run', { id })} title={id}>
      {id}
    </a>
  );
}

export function GrainLink({ of: { grain, key } }: { of: { grain: string; key: string } }): VNode {
  if (grain === RUN) return <RunLink id={key} />;
  return (
    <a class="id" href={linkTo('grain', { grain, key })} title={`${grain}/${key}`}>
      <span class="note">{grain}/</span>
      {key}
    </a>
  );
}

export function QueueLink({ name }: { name: string }): VNode {
  return <a href={linkTo('queues')}>{name}</a>;
}

/** Each leads to the runs that have it. */
export function TagLinks({ tags }: { tags: Record<string, string> }): VNode {
  const link = ([name, value]: [string, string]): VNode => {
    const text = `${name}=${value}`;
    const filter = /^[\w.-]+=[\w.:@/-]+$/.test(text) ? text : JSON.stringify({ [name]: value });
    return (
      <a key={name} class="id tag" href={linkTo('runs', { tags: filter })} title={text}>
        {text}
      </a>
    );
  };
  return <>{Object.entries(tags).map(link)}</>;
}

/** A message, in which the runs that it names are links. */
export function Linked({ text }: { text: string }): VNode {
  const link = (id: string, index: number): VNode => (
    <a key={index} href={linkTo('run', { id })}>
      {id}
    </a>
  );
  return <>{text.split(NAMED_RUN).map((part, index) => (index % 2 ? link(part, index) : part))}</>;
}
