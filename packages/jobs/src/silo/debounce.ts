// Holds one `debounce` key of one job: its unfinished runs, of which the last may still take triggers.
//
// Each trigger comes with an id of its own, which ends as the run's id or an alias of it, so a repeat
// is known by its record. Triggers are stored before they are carried out, and that is safe to repeat.

import { backoffMs, ignore, QuarantinedError, sleep } from '#core';
import type { Request, SystemActivation, SystemGrain } from '#runtime/extension';
import type { Definition } from '../definition.js';
import { FOREVER, JOB_PREFIX, RUN } from '../names.js';
import type { Postponement, RunSpec, Started } from '../protocol.js';
import { isRefusal } from '../refusals.js';
import { checkRoom, validateSpec } from '../run/creation.js';
import type { RunHost } from '../run/host.js';
import { packVersioned, unpackVersioned } from '../stored/record.js';

const IDLE_MS = 1000;
const BATCH_SIZE_MAX = 1024;

/** Triggers that came together, and the spec of the last. */
type Batch = [ids: string[], spec: RunSpec];
type State = [runIds: string[], serial: number, batch: Batch | undefined];

export class Debounce implements SystemGrain {
  /** Oldest first. Each but the first is held. */
  private runIds: string[] = [];
  /** Counts batches, so that a late copy of one cannot bring an older input back. */
  private serial = 0;
  private batch: Batch | undefined;
  private readonly inbox: Request[] = [];
  private isServing = false;

  constructor(
    private readonly silo: RunHost,
    private readonly activation: SystemActivation,
    stored: Uint8Array | undefined,
  ) {
    if (stored)
      [this.runIds, this.serial, this.batch] = unpackVersioned(stored, 'debounce key') as State;
    activation.setIdleTimeout(IDLE_MS);
  }

  start(): void {
    void this.serve();
  }

  receive(request: Request): void {
    this.inbox.push(request);
    void this.serve();
  }

  save(): Uint8Array | undefined {
    const { runIds, serial, batch } = this;
    return runIds.length > 0 || batch ? packVersioned(runIds, serial, batch) : undefined;
  }

  wake(): void {}

  private async serve(): Promise<void> {
    const { inbox, activation } = this;
    if (this.isServing) return;
    this.isServing = true;
    // Their callers send them again, and hear any refusal then.
    if (this.batch) await this.carryOut(this.batch).catch(ignore);
    while (activation.isOpen && inbox.length > 0) {
      const requests = inbox.splice(0, BATCH_SIZE_MAX);
      for (const request of requests) if (request.method === 'release') this.release(request);
      const claims = requests.filter(({ method }) => method === 'claim');
      await this.claim(claims).catch((error) => {
        for (const request of claims) request.reject(error);
      });
    }
    this.isServing = false;
  }

  /** A run has ended, so the next may start. */
  private release(request: Request): void {
    const { runIds, activation } = this;
    this.runIds = runIds.filter((id) => id !== request.args[0]);
    const [next] = this.runIds;
    if (next !== undefined && next !== runIds[0]) activation.send(RUN, next, 'unhold', []);
    activation.changed();
    request.resolve(undefined);
  }

  private async claim(requests: Request[]): Promise<void> {
    const { silo, activation } = this;
    const first = requests[0]?.args[1] as RunSpec | undefined;
    const definition = first && silo.definitions.get(first.job);
    // Left unanswered, the calls are sent again, to a silo that has the job.
    if (!definition) return first && activation.deactivate();
    const records = await silo.gateway.peek(requests.map(({ args }) => args[0] as string));
    const specs = new Map<string, RunSpec>();
    const accepted: Request[] = [];
    for (const [i, request] of requests.entries()) {
      const [[id, spec], record] = [request.args as [string, RunSpec], records[i]];
      if (record) request.resolve([record.aliasOf ?? id] satisfies Started);
      else if (await this.check(request, definition)) {
        // A repeat keeps the place of its first copy.
        specs.set(id, spec);
        accepted.push(request);
      }
    }
    const last = [...specs.values()].at(-1);
    if (!last) return;
    this.serial++;
    const runId = await this.carryOut([[...specs.keys()], this.ownSpec(last)]);
    for (const request of accepted) request.resolve([runId] satisfies Started);
  }

  /** A trigger that is refused must leave the run as it is. */
  private async check(request: Request, { schema }: Definition): Promise<boolean> {
    const { host } = this.silo;
    const [id, spec] = request.args as [string, RunSpec];
    try {
      checkRoom(host, spec);
      if (schema) await validateSpec(host, spec, schema);
      return true;
    } catch (error) {
      if (!spec.isUnattended) request.reject(error);
      else request.resolve(await this.call(id, 'start', [spec, 'no'], spec.job));
      return false;
    }
  }

  /** The run is all its triggers' work, so it is the child of none. */
  private ownSpec({ debounce, parent, isTriggered, isCanceled, ...spec }: RunSpec): RunSpec {
    const { delayMs = 0, notBefore = 0 } = spec;
    const quietAt = Math.ceil(this.silo.host.clock.now()) + Math.max(debounce?.[1] ?? 0, delayMs);
    const times = { delayMs: 0, notBefore: Math.max(notBefore, quietAt) };
    const debounced: RunSpec['debounced'] = [this.activation.key, this.serial];
    return { ...spec, ...times, debounced, isUnattended: true, isValidated: true };
  }

  /** Gives the id of the run that has the batch. */
  private async carryOut(batch: Batch): Promise<string> {
    const [ids, spec] = batch;
    const ownId = ids[0] as string;
    this.hold(batch);
    try {
      let runId = this.runIds.at(-1);
      const answer = runId !== undefined && runId !== ownId && (await this.postpone(runId, spec));
      if (answer === 'ended') this.runIds.pop();
      if (answer !== 'postponed' && runId !== ownId) {
        runId = ownId;
        this.runIds.push(ownId);
        this.activation.changed();
      }
      if (runId === ownId) await this.startRun(ownId, spec);
      const others = ids.filter((id) => id !== runId);
      await Promise.all(others.map((id) => this.call(id, 'alias', [spec.job, runId], spec.job)));
      return runId as string;
    } finally {
      this.hold(undefined);
    }
  }

  private async postpone(runId: string, spec: RunSpec): Promise<Postponement> {
    const answer = await this.call(runId, 'postpone', [spec], spec.job).catch((error) => {
      if (error instanceof QuarantinedError) return 'begun';
      throw error;
    });
    return answer as Postponement;
  }

  private async startRun(runId: string, spec: RunSpec): Promise<void> {
    const heldBy = this.runIds[0] === runId ? undefined : this.runIds[0];
    await this.call(runId, 'start', [{ ...spec, heldBy }, 'no'], spec.job).catch((error) => {
      this.runIds.pop();
      throw error;
    });
  }

  /** Once all that led to it is durable, and until it is answered or refused. */
  private async call(id: string, method: string, args: unknown[], job: string): Promise<unknown> {
    const { gateway, host } = this.silo;
    for (let failures = 1; ; failures++) {
      await new Promise<void>((resolve) => this.activation.whenDurable(resolve));
      try {
        return await gateway.call(id, method, args, {
          needs: JOB_PREFIX + job,
          timeoutMs: FOREVER,
        });
      } catch (error) {
        if (isRefusal(error) || error instanceof QuarantinedError) throw error;
        await sleep(host.systemClock, backoffMs(failures, 50, 5000));
      }
    }
  }

  private hold(batch: Batch | undefined): void {
    this.batch = batch;
    this.activation.setWorking(batch !== undefined);
    this.activation.changed();
  }
}
