// Small views of one thing. Users' text only ever becomes a text node.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Json } from '../../src/display.js';
import { count, errorText, fieldsOf, isCancel, relative, valueText } from '../format.js';
import { Linked } from './links.js';

const SHOWN_LENGTH_MAX = 20_000;
const INLINE_LENGTH_MAX = 80;
const OVERDUE_MS = 60_000;
const MEMBERS_MAX = 3;
const TOKEN = /("(?:[^"\\]|\\.)*":?)/;

export function Status({ status }: { status: string }): VNode {
  return (
    <span class="status" data-status={status}>
      {status}
    </span>
  );
}

/** What should have happened a while ago is overdue. Clocks differ, so it must be a good while. */
export function dueStatus(dueAt: string, otherwise: string): string {
  return Date.parse(dueAt) < Date.now() - OVERDUE_MS ? 'overdue' : otherwise;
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

/** An error with its fields, its stack, its members and its causes. A cancel is no alarm. */
export function Failure({ error }: { error: Json }): VNode {
  const { name, message, stack, cause, errors, ...fields } = fieldsOf(error);
  if (typeof message !== 'string') return <Value value={error} />;
  const members = Array.isArray(errors) ? errors : [errors].filter((it) => it !== undefined);
  return (
    <div class="failure">
      <p data-status={isCancel(error) ? 'canceled' : 'failed'}>
        <Linked text={errorText(error)} />
      </p>
      {Object.keys(fields).length > 0 && <InlineValue value={fields as Json} />}
      {typeof stack === 'string' && (
        <details>
          <summary class="note">Stack</summary>
          <pre>{stack}</pre>
        </details>
      )}
      {members.slice(0, MEMBERS_MAX).map((member, index) => (
        <Cause key={index} title={`${index + 1} of ${count(members.length)}`} error={member} />
      ))}
      {cause !== undefined && cause !== null && <Cause title="Caused by" error={cause} />}
    </div>
  );
}

function Cause({ title, error }: { title: string; error: Json }): VNode {
  return (
    <div class="cause">
      <span class="note">{title}</span>
      <Failure error={error} />
    </div>
  );
}

/** An error's first line, which opens to all of it. */
export function InlineFailure({ error }: { error: Json }): VNode {
  return (
    <details>
      <summary data-status={isCancel(error) ? 'canceled' : 'failed'}>
        <Linked text={errorText(error)} />
      </summary>
      {Object.keys(fieldsOf(error)).length > 2 && <Failure error={error} />}
    </details>
  );
}

export function Meter({ share, label }: { share: number; label: string }): VNode {
  return (
    <span class="meter">
      <progress value={share} aria-label={label} />
      {Math.floor(share * 100)}%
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
