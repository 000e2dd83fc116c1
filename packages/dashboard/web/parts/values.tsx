// Small views of one thing. Users' text only ever becomes a text node or part of a fragment link.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Json } from '../../src/display.js';
import { count, errorText, fieldsOf, relative, valueText } from '../format.js';
import { linkTo } from '../route.js';

const SHOWN_LENGTH_MAX = 20_000;
const INLINE_LENGTH_MAX = 72;
const TOKEN = /("(?:[^"\\]|\\.)*":?)/;

export function Status({ status }: { status: string }): VNode {
  return (
    <span class="status" data-status={status}>
      {status}
    </span>
  );
}

export function Time({ at }: { at: string | number }): VNode {
  const date = new Date(at);
  return (
    <time
      dateTime={date.toJSON()}
      title={date.toLocaleString(undefined, { timeStyle: 'long', dateStyle: 'medium' })}
    >
      {relative(at)}
    </time>
  );
}

export function RunLink({ id }: { id: string }): VNode {
  return (
    <a class="id" href={linkTo('run', { id })} title={id}>
      {id}
    </a>
  );
}

export function GrainLink({ of: { grain, key } }: { of: { grain: string; key: string } }): VNode {
  if (grain === '$run') return <RunLink id={key} />;
  return (
    <a class="id" href={linkTo('grain', { grain, key })} title={`${grain}/${key}`}>
      <span class="note">{grain}/</span>
      {key}
    </a>
  );
}

export function Value({ value }: { value: Json }): VNode {
  const [isWhole, setWhole] = useState(false);
  const text = valueText(value);
  const isLong = text.length > SHOWN_LENGTH_MAX;
  return (
    <pre class="value">
      {isLong ? text.slice(0, isWhole ? undefined : SHOWN_LENGTH_MAX) : colored(text)}
      {isLong && !isWhole && (
        <button type="button" onClick={() => setWhole(true)}>
          Show all {count(text.length)} characters
        </button>
      )}
    </pre>
  );
}

function colored(text: string): (VNode | string)[] {
  return text.split(TOKEN).map((part, index) =>
    index % 2 === 0 ? (
      part
    ) : (
      <span key={index} class={part.endsWith(':') ? 'note' : 'string'}>
        {part}
      </span>
    ),
  );
}

/** One line, which opens if there is more. */
export function InlineValue({ value }: { value: Json }): VNode {
  const text = valueText(value, 0);
  if (text.length <= INLINE_LENGTH_MAX) return <code>{text}</code>;
  return (
    <details>
      <summary>
        <code>{text.slice(0, INLINE_LENGTH_MAX)}…</code>
      </summary>
      <Value value={value} />
    </details>
  );
}

/** An error with its fields, its stack and its causes. */
export function Failure({ error }: { error: Json }): VNode {
  const { name, message, stack, cause, ...fields } = fieldsOf(error);
  if (typeof message !== 'string') return <Value value={error} />;
  return (
    <div class="failure">
      <p>{errorText(error)}</p>
      {Object.keys(fields).length > 0 && <InlineValue value={fields as Json} />}
      {typeof stack === 'string' && (
        <details>
          <summary class="note">Stack</summary>
          <pre>{stack}</pre>
        </details>
      )}
      {cause !== undefined && cause !== null && (
        <div class="cause">
          <span class="note">Caused by</span>
          <Failure error={cause} />
        </div>
      )}
    </div>
  );
}

export function Meter({ share, label }: { share: number; label: string }): VNode {
  return (
    <span class="meter">
      <progress value={share} aria-label={label} />
      {Math.round(share * 100)}%
    </span>
  );
}

/** A fraction or `{ done, total }` is a bar, and anything else is text. */
export function Progress({ value }: { value: Json }): VNode {
  const { done, total } = fieldsOf(value);
  const share = typeof done === 'number' && typeof total === 'number' ? done / total : value;
  const isShare = typeof share === 'number' && share >= 0 && share <= 1;
  return isShare ? <Meter share={share} label="Progress" /> : <InlineValue value={value} />;
}
