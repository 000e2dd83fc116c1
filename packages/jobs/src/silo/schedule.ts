// One cron schedule, declared by a job or made at run time. Each time that is due sends one durable
// message, in the commit that moves the wake time on, to a run whose id is made from that time.

import {
  ConflictError,
  type IndexHit,
  latestDue,
  NotFoundError,
  nextAfter,
  queryAfter,
  splitGrainId,
  textKey,
} from '#core';
import type { ExtensionHost, Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { startCall } from '../client/gateway.js';
import { FOREVER, JOB_PREFIX, OVERLAP_PREFIX, SCHEDULE, SCHEDULE_INDEX } from '../names.js';
import type { RunSpec } from '../protocol.js';
import { validateSpec } from '../run/creation.js';
import type { RunHost } from '../run/host.js';
import {
  isAdvertised,
  isRetired,
  packSchedule,
  type ScheduleRecord,
  type ScheduleSpec,
  unpackSchedule,
} from '../stored/schedule.js';

/** A time that is noticed later than this was missed. It allows for a failover. */
const MISFIRE_AFTER_MS = 15_000;
const RUNS_PER_COMMIT_MAX = 500;
const IDLE_MS = 1000;
/** By then this silo knows of a host that had looked for stalled schedules just before. */
const LOOK_AGAIN_MS = 5000;
const STALLED_PAGE_SIZE = 256;

/** Lists the schedules whose time has come while no silo hosted their job. */
function stalledIndex(job: string): string {
  return `stalled/${job}`;
}

/** Tells the schedules that have waited for a host of these jobs that there is one. */
export async function wakeStalled(host: ExtensionHost, jobs: string[]): Promise<void> {
  const query = { names: jobs.map(stalledIndex), limit: STALLED_PAGE_SIZE };
  for (let after: IndexHit | undefined; jobs.length > 0; ) {
    const hits = await host.readIndex(queryAfter(query, after));
    const tell = ({ id }: IndexHit): unknown =>
      host.call(SCHEDULE, splitGrainId(id).key, 'hosted', []);
    await Promise.allSettled(hits.map(tell));
    after = hits[STALLED_PAGE_SIZE - 1];
    if (!after) return;
  }
}

export class Schedule implements SystemGrain {
  private readonly id: string;
  private readonly host: ExtensionHost;
  private record: ScheduleRecord | undefined;
  private isStalled = false;

  constructor(
    private readonly silo: RunHost,
    private readonly activation: SystemActivation,
    stored: Uint8Array | undefined,
  ) {
    this.id = activation.key;
    this.host = silo.host;
    this.record = stored && unpackSchedule(stored);
    activation.setIdleTimeout(IDLE_MS);
  }

  receive(request: Request): void {
    const spec = request.args[0] as ScheduleSpec;
    const schema = request.method === 'set' && this.silo.definitions.get(spec.job ?? '')?.schema;
    const serve = (): void => request.resolve(this.serve(request.method, spec));
    if (!schema) serve();
    else {
      const checking = validateSpec(
        this.host,
        { job: spec.job as string, input: spec.input },
        schema,
      );
      checking.then(serve).catch((error) => request.reject(error));
    }
  }

  save(): Uint8Array | undefined {
    return this.record && packSchedule(this.record);
  }

  wake(): void {
    this.dropIfRetired();
    this.advance(false);
  }

  private serve(method: string, spec: ScheduleSpec): void {
    const { id } = this;
    const replaces = method === 'set' || method === 'delete';
    if (replaces) this.dropIfRetired();
    const { record } = this;
    if (replaces && record && record.spec.job === undefined) {
      throw new ConflictError(
        `The schedule "${id}" is declared by the job of that name. Change it there, or pause it.`,
      );
    }
    if (method === 'declare' && record?.spec.job !== undefined)
      this.host.log.warn(
        { job: id },
        `The job "${id}" declares a schedule, which replaces the one that was set with that id.`,
      );
    if (method === 'declare' || method === 'set') this.set(spec);
    else if (method === 'delete') this.record = undefined;
    else if (method !== 'hosted') this.pause(method === 'pause');
    // Such a caller's silo hosts the job, whatever this one has heard so far.
    this.advance(method === 'declare' || method === 'hosted');
  }

  /** The latest holds. With the same times, it keeps the one that is next or overdue. */
  private set(spec: ScheduleSpec): void {
    const { record } = this;
    const hasSameTimes = spec.cron === record?.spec.cron && spec.timeZone === record.spec.timeZone;
    this.record = { ...record, spec };
    if (!hasSameTimes) this.restart(this.record);
  }

  private pause(isPaused: boolean): void {
    const { record } = this;
    if (!record) throw new NotFoundError(`There is no schedule "${this.id}".`);
    if (isPaused === !!record.isPaused) return;
    record.isPaused = isPaused;
    this.restart(record);
  }

  private restart(record: ScheduleRecord): void {
    const now = Math.floor(this.host.clock.now());
    record.dueAt = record.isPaused ? undefined : nextAfter(record.spec, now);
  }

  private dropIfRetired(): void {
    if (this.record && isRetired(this.id, this.record, this.host.silos())) this.record = undefined;
  }

  /** Starts the runs that are due. With no host, the times pass as in an outage. */
  private advance(isKnownHosted: boolean): void {
    const { id, record, host, activation, isStalled: wasStalled } = this;
    const [job, now] = [record?.spec.job ?? id, host.clock.now()];
    const isHosted = isKnownHosted || isAdvertised(host.silos(), JOB_PREFIX + job);
    if (record && isHosted) this.fire(record, job);
    this.isStalled = !isHosted && (record?.dueAt ?? FOREVER) <= now;
    const names = this.isStalled ? [SCHEDULE_INDEX, stalledIndex(job)] : [SCHEDULE_INDEX];
    activation.setEntries(record ? names.map((name) => ({ name, key: textKey(id) })) : []);
    if (!record || !this.isStalled) activation.setWake(record?.dueAt);
    else activation.setWake(wasStalled ? nextAfter(record.spec, now) : now + LOOK_AGAIN_MS);
  }

  private fire(record: ScheduleRecord, job: string): void {
    const { spec: schedule } = record;
    const { misfire, overlap, input, tags } = schedule;
    const now = this.host.clock.sureNow();
    for (let left = RUNS_PER_COMMIT_MAX; left > 0 && record.dueAt && record.dueAt <= now; left--) {
      const { dueAt, missed } =
        misfire === 'all'
          ? { dueAt: record.dueAt, missed: 0 }
          : latestDue(schedule, record.dueAt, now);
      record.dueAt = nextAfter(schedule, dueAt);
      if (misfire === 'skip' && (missed > 0 ? now > dueAt : now - dueAt > MISFIRE_AFTER_MS))
        continue;
      const spec: RunSpec = { job, input, tags, isUnattended: true };
      // A time that comes while the last run is unfinished joins that run.
      if (overlap === 'skip') spec.dedupe = OVERLAP_PREFIX + this.id;
      record.lastRunId = `${this.id}@${new Date(dueAt).toISOString()}`;
      this.activation.send(...startCall(record.lastRunId, spec, 'no'), { needs: JOB_PREFIX + job });
    }
  }
}
