// Holds one `dedupe` key of one job: the id of the unfinished run that has it.

import { ignore, sleep } from '#core';
import type { Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { FOREVER, JOB_PREFIX, OVERLAP_PREFIX } from '../names.js';
import type { RunSpec, Started } from '../protocol.js';
import { isRefusal } from '../refusals.js';
import type { RunHost } from '../run/host.js';
import { endOf, packVersioned, type RunRecord, unpackVersioned } from '../stored/record.js';

const IDLE_MS = 1000;
const RETRY_MS = 500;

/**
 * Work that joined a run which is being canceled would be lost with it. A schedule's time is meant
 * to be, or it would overlap the compensation.
 */
function isJoinable(run: RunRecord | undefined): boolean {
  if (!run || endOf(run.life)) return false;
  return run.life.cancelReason === undefined || !!run.dedupe?.startsWith(OVERLAP_PREFIX);
}

export class Dedupe implements SystemGrain {
  private runId: string | undefined;
  /** Kept until the run is known to exist, so that two runs never hold the key. */
  private unstarted: RunSpec | undefined;
  /** Calls are served one at a time. */
  private serving: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly silo: RunHost,
    private readonly activation: SystemActivation,
    stored: Uint8Array | undefined,
  ) {
    if (stored)
      [this.runId, this.unstarted] = unpackVersioned(stored, 'dedupe key') as [string, RunSpec];
    activation.setIdleTimeout(IDLE_MS);
  }

  start(): void {
    // Its caller sends the claim again, and hears any refusal then.
    if (this.unstarted) this.serving = this.startRun().catch(ignore);
  }

  receive(request: Request): void {
    const [runId, spec] = request.args as [string, RunSpec];
    const serve = async (): Promise<void> => {
      if (!this.activation.isOpen) return;
      if (request.method === 'release' && runId === this.runId) this.hold(undefined, undefined);
      if (request.method === 'retake') await this.retake(runId);
      request.resolve(request.method === 'claim' ? await this.claim(runId, spec) : undefined);
    };
    this.serving = this.serving.then(serve).catch((error) => request.reject(error));
  }

  save(): Uint8Array | undefined {
    return this.runId === undefined ? undefined : packVersioned(this.runId, this.unstarted);
  }

  wake(): void {}

  private async claim(runId: string, spec: RunSpec): Promise<Started | undefined> {
    const holderId = this.runId;
    const [own, holder] = await this.silo.gateway.peek(holderId ? [runId, holderId] : [runId]);
    if (own?.aliasOf !== undefined && own.job === spec.job) return [own.aliasOf];
    // A claim that is sent again finds its run. If that has ended it must not take the key.
    if (own && (holderId === runId || !isJoinable(own))) return this.callStart(runId, spec);
    if (holderId && isJoinable(holder)) {
      // A grain has already given out the id that it chose.
      if (spec.isUnattended && !own)
        await this.silo.gateway.hold(runId, 'alias', [spec.job, holderId]);
      return [holderId];
    }
    this.hold(runId, spec);
    return this.startRun();
  }

  /** For a run that has ended and goes on again. A newer run that has the key keeps it. */
  private async retake(runId: string): Promise<void> {
    const [own, holder] = await this.silo.gateway.peek(this.runId ? [runId, this.runId] : [runId]);
    if (isJoinable(own) && !isJoinable(holder)) this.hold(runId, undefined);
  }

  private async startRun(): Promise<Started | undefined> {
    const { activation, silo } = this;
    const [runId, spec] = [this.runId as string, this.unstarted as RunSpec];
    activation.setWorking(true);
    await new Promise<void>((resolve) => activation.whenDurable(resolve));
    while (activation.isOpen) {
      try {
        const started = await this.callStart(runId, spec);
        this.hold(runId, undefined);
        return started;
      } catch (error) {
        if (isRefusal(error)) {
          this.hold(undefined, undefined);
          throw error;
        }
        await sleep(silo.host.systemClock, RETRY_MS);
      }
    }
  }

  private callStart(runId: string, spec: RunSpec): Promise<Started> {
    const options = { needs: JOB_PREFIX + spec.job, timeoutMs: FOREVER };
    return this.silo.gateway.call(runId, 'start', [spec, 'no'], options) as Promise<Started>;
  }

  private hold(runId: string | undefined, unstarted: RunSpec | undefined): void {
    this.runId = runId;
    this.unstarted = unstarted;
    this.activation.setWorking(unstarted !== undefined);
    this.activation.changed();
  }
}
