// Signing in, by the link that was opened or by what is pasted.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { signIn } from './api.js';
import { Brand } from './frame.js';
import { onSubmitted } from './parts/fields.js';
import { Problem } from './parts/layout.js';

const WRONG = 'That token is not this dashboard’s. Use the link that it printed when it started.';

export function SignIn(): VNode {
  const [problem, setProblem] = useState<string>();
  const submit = async (pasted: string): Promise<void> => {
    const inLink = /^https?:\/\/[^?]*(\?[^#]*)/.exec(pasted)?.[1];
    const token = new URLSearchParams(inLink).get('token') ?? pasted;
    if (!(await signIn(token))) throw new Error(WRONG);
  };
  const onSubmit = onSubmitted(({ token = '' }) =>
    submit(token).catch((error: Error) => setProblem(error.message)),
  );
  return (
    <form class="card sign-in" onSubmit={onSubmit}>
      <Brand />
      <p>This browser's token is missing or out of date. Open the dashboard's link, or paste it.</p>
      <label>
        Token or link
        <input name="token" type="password" required autofocus />
      </label>
      <Problem message={problem} />
      <button type="submit" class="primary">
        Sign in
      </button>
    </form>
  );
}

/** Takes the token out of the address. An old link leaves the browser signed in as it was. */
export async function signInByLink(): Promise<void> {
  const token = new URLSearchParams(location.search).get('token');
  if (token === null) return;
  history.replaceState(null, '', location.pathname + location.hash);
  await signIn(token).catch(() => false);
}
