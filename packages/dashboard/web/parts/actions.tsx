// Buttons that change the cluster. A press does what the button said at that moment, once: its
// question is fixed when it is asked, and outlives the button, whose row may change or go.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef } from 'preact/hooks';
import { notices, request, requestOnce, Unanswered } from '../api.js';
import { shared } from '../shared.js';
import { type Form, onSubmitted } from './fields.js';
import { Problem } from './layout.js';

/** After an action, rows shift and labels flip. A press that soon was meant for what was there. */
const SETTLE_MS = 600;
const SLOW_MS = 1_000;
const REPORT_MS = 6_000;
const MAY_BE_DONE = 'It may have been done. Pressing again is safe.';

/** Sends the action. It takes effect once, however often its question is answered. */
export type Post = <Answer>(path: string, body: object) => Promise<Answer>;

export interface Question {
  /** What to ask first, in a dialog. Without it, the button acts at once. */
  children?: ComponentChildren;
  /** Text that it gives is shown as a report. Without it, there is nothing to confirm. */
  perform?: ((post: Post, form: Form) => Promise<unknown>) | undefined;
}

interface ActionProps extends Question {
  label: string;
  tone?: 'primary' | 'danger' | undefined;
  /** Gives the question, if that takes a request. Until then the dialog shows `children`. */
  prepare?: () => Promise<Question>;
}

interface Press extends ActionProps {
  key: string;
  isBusy?: boolean;
  problem?: string | undefined;
}

const inDialog = shared<Press | undefined>(undefined);
const report = shared<{ text: string } | undefined>(undefined);
const settlingCount = shared(0);

export function Action(props: ActionProps): VNode {
  const isSettling = settlingCount.use() > 0;
  return (
    <button
      type="button"
      class={props.tone}
      aria-disabled={isSettling}
      onClick={() => settlingCount.get() === 0 && begin({ ...props, key: randomKey() })}
    >
      {props.label}
    </button>
  );
}

/** The second click of a double click, or a key held down, would press whatever is there by then. */
export function dropRepeatedPresses(): void {
  const drop = (event: Event): void => {
    if (!(event.target as Element).closest('[aria-disabled], dialog button, main a')) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', (event) => event.detail > 1 && drop(event), true);
  addEventListener(
    'keydown',
    (event) => event.repeat && event.key === 'Enter' && drop(event),
    true,
  );
}

function begin(press: Press): void {
  if (press.children === undefined) void answer(press, {});
  else inDialog.set(press);
  press.prepare?.().then(
    (question) => update(press, question),
    (error: Error) => update(press, { children: null, problem: error.message }),
  );
}

function isAsking({ key }: Press): boolean {
  return inDialog.get()?.key === key;
}

function update(press: Press, changes: Partial<Press>): void {
  if (isAsking(press)) inDialog.set({ ...press, ...changes });
}

async function answer(press: Press, form: Form): Promise<void> {
  if (isAsking(press) && inDialog.get()?.isBusy) return;
  update(press, { isBusy: true, problem: undefined });
  settle();
  const isAsked = press.children !== undefined;
  const post: Post = (path, body) => (isAsked ? requestOnce : request)(path, body, press.key);
  const waiting = { text: `${press.label}: waiting for the cluster…` };
  const slow = setTimeout(() => isAsking(press) || report.set(waiting), SLOW_MS);
  try {
    const text = await press.perform?.(post, form);
    if (isAsking(press)) inDialog.set(undefined);
    if (typeof text === 'string') report.set({ text });
  } catch (error) {
    const problem = `${(error as Error).message} ${error instanceof Unanswered ? MAY_BE_DONE : ''}`;
    // A failure is never lost, though its dialog was closed, and never takes over another's.
    if (isAsking(press) || inDialog.get() === undefined) inDialog.set({ ...press, problem });
    else report.set({ text: `${press.label} failed. ${(error as Error).message}` });
  }
  clearTimeout(slow);
  if (report.get() === waiting) report.set(undefined);
  settle();
  notices.dispatchEvent(new Event('change'));
}

function settle(): void {
  settlingCount.set(settlingCount.get() + 1);
  setTimeout(() => settlingCount.set(settlingCount.get() - 1), SETTLE_MS);
}

/** `randomUUID` needs TLS. */
function randomKey(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join('-');
}

export function Dialogs(): VNode {
  const [press, reported] = [inDialog.use(), report.use()];
  useEffect(() => {
    const timer = setTimeout(() => report.set(undefined), REPORT_MS);
    return () => clearTimeout(timer);
  }, [reported]);
  return (
    <>
      {press && <Dialog key={press.key} press={press} />}
      <output class="report">{reported?.text}</output>
    </>
  );
}

function Dialog({ press }: { press: Press }): VNode {
  const { label, tone, children, perform, isBusy, problem } = press;
  const dialog = useRef<HTMLDialogElement>(null);
  const close = (): void => void (isAsking(press) && inDialog.set(undefined));
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    addEventListener('hashchange', close);
    return () => {
      removeEventListener('hashchange', close);
      // Closing, and not only removing, gives the focus back to the button.
      element?.close();
    };
  }, []);
  return (
    <dialog ref={dialog} aria-label={label} onClose={close}>
      <form onSubmit={onSubmitted((form) => perform && answer(press, form))}>
        <h2>{label}</h2>
        {children}
        <Problem message={problem} />
        <div class="row">
          <button type="button" onClick={close}>
            Close
          </button>
          <button type="submit" class={tone ?? 'primary'} disabled={!perform} aria-busy={isBusy}>
            {label}
          </button>
        </div>
      </form>
    </dialog>
  );
}
