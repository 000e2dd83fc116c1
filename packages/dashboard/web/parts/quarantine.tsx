// A grain or a run that is no longer activated, since silos kept dying with it.

import type { VNode } from 'preact';
import type { GrainName } from '#windrow';
import { Action } from './actions.js';

export function Release({ name }: { name: GrainName }): VNode {
  return (
    <Action label="Release" perform={(post) => post('grain/unquarantine', name)}>
      <p>Silos kept dying while they hosted this. Release it once the cause is mended.</p>
    </Action>
  );
}

export function Quarantined({ name }: { name: GrainName }): VNode {
  return (
    <header class="notice" data-status="quarantined">
      It is in quarantine, since silos kept dying with it. Nothing of it runs until it is released.
      <Release name={name} />
    </header>
  );
}
