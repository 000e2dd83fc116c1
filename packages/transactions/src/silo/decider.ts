// Commits an attempt that has no key. One of its own grains decides, in the commit that makes its
// changes, so N grains cost 2N - 1 commits, and that grain's lock goes without waiting for any.
// This silo's other grains need not have prepared first: that commit is held back until they have.

import { ignore } from '#core';
import type { GrainLock, Waiter } from '#runtime/extension';
import { CONFLICT, DONE, type Part, type Reply, Status } from '../protocol.js';
import type { Decision } from './decision.js';
import { type Shared, Tally } from './parts.js';
import type { GrainHold, Share } from './share.js';

export interface DeciderHost extends Pick<Shared, 'host' | 'counts'> {
  decide(attempt: string, deciderId: string | undefined): Decision;
}

export function decideHere(
  silo: DeciderHost,
  share: Share,
  others: Part[],
  answer: (reply: Reply) => void,
): void {
  const best = share.chooseDecider();
  const decider = best?.isChanged || others.some((part) => part[3]) ? best : undefined;
  const decision = silo.decide(share.within[0], decider?.turnstile.grain.id);
  const abort = (reply: Reply): void => {
    share.onAbort = ignore;
    share.undo();
    decision.close();
    answer(reply);
  };
  const onStored = (applied: Waiter | undefined): void => {
    if (applied !== undefined) silo.counts.committed += 1;
    // At once, since a silo that stops vouches that the calls which it has not answered did nothing.
    answer(applied === undefined ? [Status.unknown] : DONE);
    if (applied === undefined) share.abort();
    else share.apply(applied);
  };
  share.phase = 'deciding';
  share.onAbort = (): void => decision.close();
  decision.prepare(others, (refusal) => {
    if (refusal !== undefined || !share.holdsAll()) return abort(refusal ?? CONFLICT);
    share.onAbort = ignore;
    try {
      if (decider !== undefined) return store(share, decider, decision, onStored);
      const tally = new Tally((holds) =>
        holds ? decision.announce(new Tally(ignore), onStored) : abort(CONFLICT),
      );
      share.prepare(undefined, tally);
      tally.onDurable();
    } catch (error) {
      abort([Status.thrown, silo.host.codec.captureError(error)]);
    }
  });
}

/** Throws, before anything is decided, if some grain's state cannot be stored. */
function store(
  share: Share,
  decider: GrainHold,
  decision: Decision,
  onStored: (applied: Waiter | undefined) => void,
): void {
  const lock = decider.lock as GrainLock;
  let condition: Waiter | undefined;
  const tally = new Tally((holds) => (holds ? condition?.onDurable() : condition?.onLost()));
  const ids = share.prepare(decision.note, tally, decider);
  lock.save();
  const { notes } = lock;
  condition = notes.holdBack(tally.onlyIntent);
  decision.store(notes, ids, onStored);
  share.release(decider);
  tally.onDurable();
}
