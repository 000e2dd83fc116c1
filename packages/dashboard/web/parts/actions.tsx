// Buttons that change the cluster. Each shows that it is busy, and why it failed.

import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { Problem } from './layout.js';

type Form = Record<string, string | undefined>;

/** A handler for a form, which gets the fields that are not empty. */
export function onSubmitted(handle: (form: Form) => unknown): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target as HTMLFormElement)];
    handle(Object.fromEntries(entries.filter(([, value]) => value !== '')) as Form);
  };
}

export function parseJson(text: string | undefined, label: string): unknown {
  if (!text?.trim()) return undefined;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${label} must be JSON, with text in quotes. ${(error as Error).message}`);
  }
}

interface ActionProps {
  label: string;
  perform: (form: Form) => Promise<unknown>;
  tone?: 'primary' | 'danger';
  /** What to ask first, in a dialog. Without it, the button acts at once. */
  children?: ComponentChildren;
}

export function Action({ label, perform, tone, children }: ActionProps): VNode {
  const [isOpen, setOpen] = useState(false);
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState<string>();
  const close = (): void => {
    setOpen(false);
    setProblem(undefined);
  };
  const submit = async (form: Form): Promise<void> => {
    if (isBusy) return;
    setBusy(true);
    try {
      await perform(form);
      close();
    } catch (error) {
      setProblem((error as Error).message);
      setOpen(true);
    }
    setBusy(false);
  };
  const press = (): unknown => (children ? setOpen(true) : submit({}));
  return (
    <>
      <button type="button" class={tone} aria-busy={isBusy} onClick={press}>
        {label}
      </button>
      {isOpen && (
        <Dialog title={label} onClose={close}>
          <form onSubmit={onSubmitted(submit)}>
            <h2>{label}</h2>
            {children}
            <Problem message={problem} />
            <div class="row">
              <button type="button" onClick={close}>
                Close
              </button>
              <button type="submit" class={tone ?? 'primary'} aria-busy={isBusy}>
                {label}
              </button>
            </div>
          </form>
        </Dialog>
      )}
    </>
  );
}

function Dialog(props: { title: string; onClose: () => void; children: VNode }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing, and not only removing, gives the focus back to the button.
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={props.title} onClose={props.onClose}>
      {props.children}
    </dialog>
  );
}

export function Choice(props: {
  label: string;
  name: string;
  options: string[];
  initial?: string | undefined;
}): VNode {
  const [chosen, choose] = useState(props.initial);
  return (
    <label>
      <span>{props.label}</span>
      <select
        name={props.name}
        aria-label={props.label}
        required
        value={props.options.find((option) => option === chosen) ?? props.options[0]}
        onChange={(event) => choose(event.currentTarget.value)}
      >
        {props.options.map((option) => (
          <option key={option} value={option}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

export function JsonField({ label, name }: { label: string; name: string }): VNode {
  return (
    <label>
      {label}
      <textarea name={name} rows={6} spellcheck={false} placeholder="JSON, or nothing" />
    </label>
  );
}
