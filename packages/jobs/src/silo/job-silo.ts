// The jobs extension of one silo: what its runs share, and its housekeeping.

import {
  ConfigurationError,
  ignore,
  NotFoundError,
  suggest,
  type Timer,
  type TriggerOptions,
} from '#core';
import type { Extension, ExtensionHost, PreparedTrigger, ResidentType } from '#runtime/extension';
import { dedupeKey, Gateway } from '../client/gateway.js';
import { toRequest } from '../client/requests.js';
import { type Definition, definitionOf } from '../definition.js';
import {
  DEDUPE,
  JOB_PREFIX,
  namesWithPrefix,
  QUEUE,
  QUEUE_PREFIX,
  RUN,
  SCHEDULE,
} from '../names.js';
import type { RunSpec } from '../protocol.js';
import { Queue } from '../queue/queue.js';
import { limitsCapability, slotsCapability } from '../queue/state.js';
import { REVIEW_EVERY_MS, type Residence } from '../run/residence.js';
import { Run } from '../run/run.js';
import { validate } from '../schema.js';
import type { JobInterceptor } from '../types/job.js';
import { Backlog } from './backlog.js';
import { Dedupe } from './dedupe.js';
import { News } from './news.js';
import { checkJobsOptions, type JobsOptions, type JobsSettings } from './options.js';
import { Pacer } from './pacer.js';
import { RETENTION_CAPABILITY, Retention, retentionCapability } from './retention.js';
import { SCHEDULE_PREFIX, Schedule, type ScheduleSpec } from './schedule.js';
import { Slots } from './slots.js';

const REVIEWS_PER_HOUSEKEEPING = 4;

export function createJobsExtension(host: ExtensionHost, options: JobsOptions): Extension {
  return new JobSilo(host, checkJobsOptions(options), options.alwaysReplay === true);
}

export class JobSilo implements Extension {
  readonly types: readonly ResidentType[];
  readonly capabilities: readonly string[];
  readonly definitions: ReadonlyMap<string, Definition>;
  readonly interceptors: readonly JobInterceptor[];
  readonly gateway: Gateway;
  readonly slots: Slots;
  readonly backlog: Backlog;
  readonly news: News;
  readonly pacer: Pacer;
  /** Runs that may soon leave memory. They share one timer. */
  readonly reviews = new Set<Residence>();
  readonly counters = {
    runsStarted: 0,
    runsSucceeded: 0,
    runsFailed: 0,
    runsCanceled: 0,
    runsPurged: 0,
    attemptsRetried: 0,
  };
  isDraining = false;
  private readonly retention = new Retention(this);
  private readonly schedules = new Map<string, ScheduleSpec>();
  private timer: Timer | undefined;
  private ticks = 0;

  constructor(
    readonly host: ExtensionHost,
    settings: JobsSettings,
    readonly alwaysReplays: boolean,
  ) {
    this.definitions = settings.definitions;
    this.interceptors = settings.interceptors;
    this.gateway = new Gateway(host);
    this.backlog = new Backlog(this);
    this.news = new News(host, this.definitions.size, {
      isListening: (): boolean => this.definitions.size > 0 || this.retention.hasJobs,
      onParked: (job): void => {
        if (this.definitions.has(job)) this.backlog.look();
      },
      onEnded: (job): void => this.retention.notice(job),
      onDoubt: (): void => {
        this.backlog.look();
        this.retention.noticeAll();
      },
    });
    this.pacer = new Pacer(host.systemClock);
    this.slots = new Slots(settings.concurrency, () => {
      this.pacer.onSlotFreed();
      this.backlog.onRoom();
    });
    for (const { name, schedule } of this.definitions.values()) {
      if (!schedule) continue;
      const { cron, timeZone = 'UTC', misfire = 'once' } = schedule;
      const input = host.codec.encode(schedule.input, `the "schedule.input" of the job "${name}"`);
      this.schedules.set(name, { cron, timeZone, misfire, input });
    }
    this.capabilities = capabilitiesOf(settings);
    this.types = [
      { name: RUN, create: (cell, stored) => new Run(this, cell, stored) },
      { name: QUEUE, create: (cell, stored) => new Queue(host, cell, stored) },
      { name: DEDUPE, create: (cell, stored) => new Dedupe(this, cell, stored) },
      { name: SCHEDULE, create: (cell, stored) => new Schedule(host, cell, stored) },
    ];
  }

  async start(): Promise<void> {
    this.tick();
    await Promise.all(
      [...this.schedules].map(([job, spec]) => this.host.call(SCHEDULE, job, 'declare', [spec])),
    );
  }

  drain(): void {
    this.isDraining = true;
  }

  stop(): void {
    this.isDraining = true;
    this.timer?.cancel();
  }

  housekeep(): Promise<void> {
    return this.retention.sweepNow();
  }

  answerPeer(since: unknown): unknown {
    return this.news.report(since as number);
  }

  prepareTrigger(job: unknown, input: unknown, given?: TriggerOptions): PreparedTrigger {
    const { options, ...request } = toRequest(this.host.codec, job, input, given);
    if (given && 'signal' in given) {
      throw new ConfigurationError('A grain\'s ctx.trigger() has no option "signal".');
    }
    const needs = JOB_PREFIX + request.job;
    const definition = definitionOf(job) ?? this.definitions.get(request.job);
    if (!this.host.catalog().has(needs)) {
      this.host.refresh().catch(ignore);
      const hint = suggest(request.job, namesWithPrefix(this.host.catalog(), JOB_PREFIX));
      throw new NotFoundError(
        `No silo of this cluster has ever hosted a job named "${request.job}".${hint}`,
      );
    }
    // A schema that takes its time gives its verdict later, as a failed run.
    if (definition?.schema)
      Promise.resolve(validate(request.job, definition.schema, input)).catch(ignore);
    const spec: RunSpec = { ...request, ...options, isUnattended: true };
    const runId = spec.id ?? this.gateway.ids.nextPromised();
    const placing = { needs };
    return spec.dedupe === undefined
      ? { runId, type: RUN, key: runId, method: 'start', args: [spec, 'no'], placing }
      : {
          runId,
          type: DEDUPE,
          key: dedupeKey(spec.job, spec.dedupe),
          method: 'claim',
          args: [runId, spec],
          placing,
        };
  }

  stats(): Record<string, number> {
    return {
      ...this.counters,
      attemptsRunning: this.slots.running,
      attemptsPending: this.slots.waiting,
    };
  }

  countEnd(status: 'succeeded' | 'failed' | 'canceled'): void {
    if (status === 'succeeded') this.counters.runsSucceeded++;
    else if (status === 'failed') this.counters.runsFailed++;
    else this.counters.runsCanceled++;
  }

  hasPeerFor(job: string): boolean {
    return this.host
      .silos()
      .some(
        (silo) =>
          silo.id !== this.host.siloId &&
          !silo.isDraining &&
          silo.capabilities.has(JOB_PREFIX + job),
      );
  }

  private tick(): void {
    this.timer = this.host.systemClock.after(REVIEW_EVERY_MS, () => this.tick());
    for (const residence of [...this.reviews]) residence.review();
    if (this.ticks++ % REVIEWS_PER_HOUSEKEEPING !== 0) return;
    if (this.isDraining) return;
    this.backlog.tick();
    this.news.gather();
    this.retention.tick();
  }
}

function capabilitiesOf({ definitions, queues, concurrency }: JobsSettings): string[] {
  const capabilities = new Set([RETENTION_CAPABILITY]);
  for (const { name, capability, queue, schedule, retention } of definitions.values()) {
    capabilities.add(capability).add(slotsCapability(concurrency));
    capabilities.add(retentionCapability(name, retention));
    if (queue !== undefined) capabilities.add(QUEUE_PREFIX + queue);
    if (schedule) capabilities.add(SCHEDULE_PREFIX + name);
  }
  for (const [name, limits] of queues)
    capabilities.add(QUEUE_PREFIX + name).add(limitsCapability(name, limits));
  return [...capabilities];
}
