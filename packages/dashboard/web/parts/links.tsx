// Links to runs, grains and queues. Users' text only ever becomes a text node or part of a fragment.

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

/** A message, in which the runs that it names are links. */
export function Linked({ text }: { text: string }): VNode {
  const link = (id: string, index: number): VNode => (
    <a key={index} href={linkTo('run', { id })}>
      {id}
    </a>
  );
  return <>{text.split(NAMED_RUN).map((part, index) => (index % 2 ? link(part, index) : part))}</>;
}
