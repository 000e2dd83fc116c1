// The calls that a run answers.

import { ConflictError, LimitError, NotFoundError, ValidationError } from '#core';
import type { Request } from '#runtime/extension';
import { FOREVER } from '../client/gateway.js';
import { isFinished } from '../names.js';
import type { CancelOrder, Link, Outcome, RunSpec, Wait } from '../protocol.js';
import { becomeAlias, passOn } from './alias.js';
import { awaitResult, create, isOwnParent, PARENT_CANCELED, start } from './creation.js';
import { cancel, reopen } from './lifecycle.js';
import type { Run } from './run.js';

export function serve(run: Run, request: Request): void {
  const { method, args } = request;
  if (method === 'start') start(run, request, args[0] as RunSpec, args[1] as Wait);
  else if (method === 'permit') run.admission.offer(request, args[0] as string);
  else if (method === 'makeWay') request.resolve(run.admission.makeWay(args[0] as string));
  else if (method === 'settle') settle(run, request, args[0] as Link, args[1] as Outcome);
  else if (method === 'take') take(run, request, args[0] as string);
  else if (method === 'alias')
    request.resolve(becomeAlias(run, args[0] as string, args[1] as string));
  else if (run.record.aliasOf !== undefined) passOn(run, request, method, args);
  else if (method === 'cancel' && (args[0] as CancelOrder).parent) {
    cancelForParent(run, request, args[0] as CancelOrder);
  } else if (run.exists) serveExisting(run, request);
  else run.awaitCreation(request);
}

function serveExisting(run: Run, request: Request): void {
  const { method, args } = request;
  switch (method) {
    case 'result':
      awaitResult(run, request, args[0] as Wait, args[1] as Link | undefined);
      return;
    case 'change':
      if (args[0] === run.record.revision) run.waiters.awaitChange(request);
      else request.resolve(undefined);
      return;
    case 'event':
      if (run.loadsJournalFor(request)) return;
      addEvent(run, args[0] as string, args[1] as string, args[2] as Uint8Array);
      break;
    case 'cancel': {
      const { force } = args[0] as CancelOrder;
      cancel(run, 'It was canceled through its handle.', force);
      // With an ending under way, the answer waits, so that the caller then sees it ended.
      if (run.record.ending) {
        run.waiters.awaitEnd(request, 'hold', undefined);
        return;
      }
      break;
    }
    case 'resume':
      resume(run, args[0] as string);
      break;
    case 'exists':
      break;
    default:
      throw new NotFoundError(
        `A run has no method "${method}". The caller may be a newer Windrow.`,
      );
  }
  request.resolve(undefined);
}

function addEvent(run: Run, token: string, name: string, payload: Uint8Array): void {
  const { id, record } = run;
  if (!record.isDurable) {
    throw new ValidationError(
      `Run "${id}" is of the plain job "${record.job}", which cannot wait for events. Make the job durable.`,
    );
  }
  const { ledger } = run.journal;
  if (ledger.hasEvent(token)) return;
  if (isFinished(record.status)) {
    throw new ConflictError(
      `Run "${id}" has ended as ${record.status}, so the event "${name}" was not sent.`,
    );
  }
  if (ledger.eventsWaiting >= run.silo.host.limits.mailbox) {
    throw new LimitError(
      `Run "${id}" has ${ledger.eventsWaiting} events that it has not awaited, so "${name}" was ` +
        'not sent. Let it catch up, or raise limits.mailbox.',
    );
  }
  run.journal.addEvent(token, name, payload);
}

function resume(run: Run, token: string): void {
  const { record } = run;
  if (record.resumeToken === token) return;
  if (record.status !== 'failed' || record.attempt === 0) {
    const state = record.status === 'failed' ? 'was refused for its input' : `is ${record.status}`;
    throw new ConflictError(
      `Run "${run.id}" ${state}, and only a run that failed in an attempt can be resumed. rerun() starts a new one.`,
    );
  }
  record.resumeToken = token;
  reopen(run, false);
}

function cancelForParent(run: Run, request: Request, { parent, spec, force }: CancelOrder): void {
  const { record } = run;
  const link = parent as Link;
  if (!run.exists && spec) create(run, spec, run.silo.definitions.get(spec.job));
  const isReached =
    isOwnParent(run, link) && !record.isUncancelable && link[3] >= (record.parent?.[3] ?? 0);
  if (isReached && isFinished(record.status) && record.status !== 'canceled' && record.steps) {
    // It has ended, but runs that it only triggered may not have. The held call is the to-do.
    if (run.loadsJournalFor(request)) return;
    run.errands++;
    run.children.cancelAll(FOREVER, force, () => {
      run.errands--;
      request.resolve(undefined);
      run.advanceSoon();
    });
    return;
  }
  if (isReached) cancel(run, PARENT_CANCELED, force);
  request.resolve(undefined);
}

function settle(run: Run, request: Request, [, nonce, id, round]: Link, outcome: Outcome): void {
  const { record } = run;
  const step = record.isAttemptOpen && record.nonce === nonce && run.journal.ledger.open.get(id);
  if (step) run.children.settle(step, round, outcome);
  request.resolve(undefined);
}

/** A silo with a free slot asks for a parked run. */
function take(run: Run, request: Request, siloId: string): void {
  const { record, silo, admission } = run;
  if (!record.isParked) {
    request.resolve(false);
    return;
  }
  const canWorkHere = run.definition !== undefined && silo.slots.free > 0 && !silo.isDraining;
  if (siloId !== silo.host.siloId && !canWorkHere && run.migrate(siloId)) return;
  admission.isTaken = true;
  admission.unpark();
  request.resolve(run.definition !== undefined && !silo.isDraining);
}
