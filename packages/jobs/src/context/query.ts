// Answers a query from a replay of its own, which is then thrown away. It starts no effect, stores
// nothing and shares no variable with the run, so nothing that a query does can reach the run.

import {
  ConflictError,
  cleanly,
  ignore,
  NotFoundError,
  normalizeThrown,
  suggest,
  ValidationError,
} from '#core';
import type { ExtensionHost } from '#runtime/extension';
import type { Definition } from '../definition.js';
import type { History } from '../history/history.js';
import { Step } from '../history/step.js';
import type { Encoded } from '../protocol.js';
import { drain } from '../replay/drain.js';
import type { ExecutionHost, StepRequest } from '../replay/host.js';
import { describeStep, leftHistory } from '../replay/mismatch.js';
import { Tag } from '../stored/entries.js';
import type { RunRecord } from '../stored/record.js';
import type { JobInterceptor } from '../types/job.js';
import { encode } from '../values.js';
import { intercept, invoke } from './context.js';
import { ReplayContext } from './durable-context.js';
import { DurableScope } from './durable-scope.js';

/** A run as it is stored, and the code that its silo would run it with. */
export interface Subject {
  id: string;
  record: RunRecord;
  history: History;
  definition: Definition;
  interceptors: readonly JobInterceptor[];
  host: ExtensionHost;
}

class QueryScope extends DurableScope {
  /** Set once the replay is over. */
  refusal?: Error;

  override get isReplaying(): boolean {
    return true;
  }

  override begin(request: StepRequest): Promise<unknown> {
    return this.refusal ? Promise.reject(this.refusal) : super.begin(request);
  }
}

/** With no name, gives the names of the run's queries. */
export async function answerQuery(
  subject: Subject,
  name: string | undefined,
  args: Encoded,
): Promise<Encoded> {
  const scope = await replay(subject);
  const names = [...(scope.queries?.keys() ?? [])].sort();
  if (name === undefined) return encode(scope.codec, names, 'names');
  const query = scope.queries?.get(name);
  if (!query) {
    const known = names.length > 0 ? ` It has: ${names.join(', ')}.` : '';
    throw new NotFoundError(
      `Run "${subject.id}" has not called ctx.onQuery("${name}").${suggest(name, names) || known}`,
    );
  }
  scope.refusal = new ValidationError(
    `The query "${name}" may only read the run's variables. It takes no step, and waits for nothing.`,
  );
  const ask = async (): Promise<Encoded> => {
    const answer = await query(...(scope.decode(args) as never[]));
    return encode(scope.codec, answer, `the answer of the query "${name}"`);
  };
  return new Promise((resolve, reject) => {
    drain(() => reject(scope.refusal));
    cleanly(ask).then(resolve, (error) => reject(normalizeThrown(error)));
  });
}

/** Gives the handler what the run has been given, and no more. */
function replay(subject: Subject): Promise<QueryScope> {
  const { id, record, history, definition, interceptors, host } = subject;
  return new Promise((resolve, reject) => {
    const pass: ExecutionHost = {
      job: record.job,
      history,
      systemClock: host.systemClock,
      seen: record.seen,
      isPaused: true,
      // Mended code may go on where the run failed. Its step stays open, but a value would be made up.
      addStep(request, cause): Step {
        const { kind, name } = request;
        if (kind !== 'value') return new Step([Tag.step, 0, history.nextStep, cause, kind, name]);
        const what = `the history ends, but the code asked for ${describeStep(request, scope)}`;
        throw leftHistory(record.job, history.nextStep, what);
      },
      onStop: (error) => scope.abort(error),
      onIdle(): void {
        scope.execution.drop();
        resolve(scope);
      },
      onHalt: reject,
    };
    const stage = { id, record, host, gateway: undefined as never, feed: ignore };
    const scope: QueryScope = new QueryScope(stage, pass);
    const ctx = new ReplayContext(scope);
    const call = { job: record.job, ctx, input: scope.decode(record.input), keepHeaders: ignore };
    // As for a run that leaves memory, it never settles. So no interceptor sees an attempt end.
    let output: Promise<never> | undefined;
    const next = (): Promise<never> =>
      (output ??= new Promise(() => {
        scope.execution.start(() => invoke(definition, scope, ctx, () => call.input));
      }));
    const refuse = (cause: unknown): void => {
      if (output) return;
      const message = `An interceptor did not let the handler of run "${id}" replay for a query.`;
      reject(new ConflictError(message, { cause: normalizeThrown(cause) }));
    };
    cleanly(() => intercept(interceptors, call, next)).then(refuse, refuse);
  });
}
