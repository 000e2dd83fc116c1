// The fields of forms. What is typed goes to the server as text, to be read as the command reads it.

import type { VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';

export type Form = Record<string, string | undefined>;

/** A handler for a form, which gets the fields that are not empty, less the spaces around them. */
export function onSubmitted(handle: (form: Form) => unknown): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target as HTMLFormElement)]
      .map(([name, value]) => [name, String(value).trim()])
      .filter(([, value]) => value !== '');
    handle(Object.fromEntries(entries));
  };
}

type OnChange = (event: Event) => void;

interface FieldProps {
  label: string;
  name: string;
  initial?: string | undefined;
  hint?: string;
  isRequired?: boolean;
}

/** It follows `initial`, as when Back is pressed, but never under the hands of one who is typing. */
export function TextField(props: FieldProps & { onType?: OnChange }): VNode {
  const { label, name, initial = '', hint, isRequired, onType } = props;
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    const element = input.current as HTMLInputElement;
    if (!onType || element !== document.activeElement) element.value = initial;
  }, [initial]);
  return (
    <label>
      <span>{label}</span>
      <input
        ref={input}
        name={name}
        placeholder={hint}
        required={isRequired}
        autocomplete="off"
        spellcheck={false}
        onInput={onType}
      />
    </label>
  );
}

export function JsonField({ label, name, hint }: FieldProps): VNode {
  return (
    <label>
      <span>{label}</span>
      <textarea name={`${name}Json`} rows={5} spellcheck={false} placeholder={hint} />
    </label>
  );
}

/** With a `hint`, choosing nothing is an option of that name. */
export function Choice(props: FieldProps & { options: string[]; onChoose?: OnChange }): VNode {
  const { label, name, initial, hint, options, onChoose } = props;
  const [chosen, choose] = useState(initial);
  useLayoutEffect(() => choose(initial), [initial]);
  const all = [...new Set([...options, ...(initial ? [initial] : [])])];
  return (
    <label>
      <span>{label}</span>
      <select
        name={name}
        aria-label={label}
        value={chosen ?? (hint ? '' : all[0])}
        onChange={(event) => {
          choose(event.currentTarget.value);
          onChoose?.(event);
        }}
      >
        {hint && <option value="">{hint}</option>}
        {all.map((option) => (
          <option key={option} value={option}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

export function submitForm({ target }: Event): void {
  (target as HTMLSelectElement).form?.requestSubmit();
}

export function ForceField(): VNode {
  return (
    <label class="check">
      <input type="checkbox" name="force" /> Force: end at once, with no clean-up
    </label>
  );
}
