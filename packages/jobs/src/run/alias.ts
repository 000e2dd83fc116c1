// A grain's trigger gives out an id before `dedupe` has had its say. If the trigger joins another
// run, that id becomes an alias: a finished record that passes its calls on.

import type { Request } from '#runtime/extension';
import { FOREVER } from '../client/gateway.js';
import type { Run } from './run.js';

export function becomeAlias(run: Run, job: string, runId: string): void {
  const { record } = run;
  if (run.exists) return;
  record.job = job;
  record.aliasOf = runId;
  record.status = 'succeeded';
  record.createdAt = record.finishedAt = Math.floor(run.clock.now());
  run.setValue('input', run.codec.encode(undefined, 'input'));
  run.comeToExist();
  run.silo.news.noteEnded(job);
}

export function passOn(run: Run, request: Request, method: string, args: unknown[]): void {
  const leaving = new AbortController();
  request.onCancel = () => leaving.abort();
  run.errands++;
  void run.gateway
    .call(run.record.aliasOf as string, method, args, {
      timeoutMs: FOREVER,
      signal: leaving.signal,
    })
    .then(
      (answer) => request.resolve(answer),
      (error) => request.reject(error),
    )
    .then(() => {
      run.errands--;
      run.advanceSoon();
    });
}
