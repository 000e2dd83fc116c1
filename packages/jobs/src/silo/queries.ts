// Serves one run's queries, on a silo that hosts its job. It stores nothing, and only reads the run's
// record, so it shows what is durable and never wakes the run.

import { ConflictError, ignore, LimitError } from '#core';
import type { Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { answerQuery } from '../context/query.js';
import { historyOf } from '../history/earlier.js';
import type { Encoded } from '../protocol.js';
import type { RunHost } from '../run/host.js';
import { STEP_BYTES } from '../run/steps.js';
import type { RunRecord } from '../stored/record.js';

const IDLE_MS = 1000;
const LOOKS_MAX = 3;

/** The handler has yet to act on something that has come, and nothing keeps it from that. */
function isBehind({ life: { phase }, hasNews, seen }: RunRecord): boolean {
  if (phase.tag === 'waiting') return phase.at === undefined;
  const isLive = phase.tag === 'active' || phase.tag === 'leaving';
  return isLive && (hasNews === true || seen === undefined);
}

export class Queries implements SystemGrain {
  /** One replay at a time, since each holds a whole history. */
  private serving: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly silo: RunHost,
    private readonly activation: SystemActivation,
  ) {
    activation.setIdleTimeout(IDLE_MS);
  }

  receive(request: Request): void {
    // Left unanswered, the call is sent again, to a silo that has the job.
    if (!this.silo.definitions.has(request.args[0] as string)) this.activation.deactivate();
    else {
      this.serve(request).then(
        (answer) => request.resolve(answer),
        (error) => request.reject(error),
      );
    }
  }

  save(): undefined {
    return undefined;
  }

  wake(): void {}

  private async serve(request: Request): Promise<Encoded | undefined> {
    const [, name, args] = request.args as [string, string | undefined, Encoded];
    const { gateway, host } = this.silo;
    const { key: id } = this.activation;
    let isWanted = true;
    request.onCallerGone = () => {
      isWanted = false;
    };
    // So that a query which follows a `send` sees what the event did.
    const { steps = 0 } = await gateway.awaitRecord(id, (run) => !isBehind(run));
    if (host.crowdsHeap(steps * STEP_BYTES))
      throw new LimitError(
        `Run "${id}" has ${steps} steps, too many to replay in its silo's heap.`,
      );
    const answer = this.serving.then(() => (isWanted ? this.answer(name, args) : undefined));
    this.serving = answer.catch(ignore);
    return answer;
  }

  private async answer(name: string | undefined, args: Encoded): Promise<Encoded> {
    const { gateway, host, definitions, interceptors } = this.silo;
    const { key: id } = this.activation;
    let [record, entries] = await gateway.readWhole(id);
    // It may have continued as new since it was last read.
    for (
      let looks = 0;
      record.seen === undefined && record.life.attempt > 0 && looks < LOOKS_MAX;
      looks++
    ) {
      await gateway.awaitRecord(id, (run) => !isBehind(run));
      [record, entries] = await gateway.readWhole(id);
    }
    const history = historyOf(record, entries);
    const definition = definitions.get(record.job);
    if (record.seen === undefined || !definition)
      throw new ConflictError(`The handler of run "${id}" has not begun, so it has no queries.`);
    return answerQuery({ id, record, history, definition, interceptors, host }, name, args);
  }
}
