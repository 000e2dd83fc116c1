// The jobs extension of one silo: what its runs share, and its housekeeping.

import {
  ConfigurationError,
  ignore,
  mergeHeaders,
  OutcomeUnknownError,
  type Timer,
  type TriggerOptions,
} from '#core';
import type {
  Extension,
  ExtensionHost,
  ExtensionType,
  GrainTurn,
  SiloSummary,
  SystemGrainType,
} from '#runtime/extension';
import { Gateway, neverHosted, startCall } from '../client/gateway.js';
import { toRequest } from '../client/requests.js';
import { type Definition, definitionOf } from '../definition.js';
import {
  DEBOUNCE,
  DEDUPE,
  JOB_PREFIX,
  namesWithPrefix,
  QUERY,
  QUEUE,
  QUEUE_PREFIX,
  RUN,
  SCHEDULE,
  SCHEDULE_PREFIX,
} from '../names.js';
import { Pacer } from '../pacer.js';
import { JOBS, type JobsMetadata, type RunSpec } from '../protocol.js';
import { Queue } from '../queue/queue.js';
import type { RunHost } from '../run/host.js';
import { REVIEW_EVERY_MS } from '../run/residence.js';
import { Run } from '../run/run.js';
import { Slots } from '../run/slots.js';
import { validate } from '../schema.js';
import { type ScheduleSpec, toScheduleSpec } from '../stored/schedule.js';
import type { JobInterceptor } from '../types/job.js';
import { Backlog } from './backlog.js';
import { Debounce } from './debounce.js';
import { Dedupe } from './dedupe.js';
import { News } from './news.js';
import { checkJobsOptions, type JobsOptions, type JobsSettings } from './options.js';
import { Queries } from './queries.js';
import { QueueReview } from './queue-review.js';
import { RETENTION_CAPABILITY, Retention, retentionCapability } from './retention.js';
import { Schedule, wakeStalled } from './schedule.js';
import { Unhosted } from './unhosted.js';

const REVIEWS_PER_HOUSEKEEPING = 4;

export function jobsExtension(options: JobsOptions): ExtensionType<JobsMetadata> {
  const create = (host: ExtensionHost): JobSilo =>
    new JobSilo(host, checkJobsOptions(options), options.alwaysReplay === true);
  return { ...JOBS, source: 'job', create };
}

/** What jobs add to `admin.silos()`. */
export function describeJobs({ capabilities }: SiloSummary): { jobs: string[] } {
  return { jobs: namesWithPrefix(capabilities, JOB_PREFIX) };
}

/** What jobs add to a silo's `stats()`. */
export interface JobsStats {
  /** Runs in its memory. */
  residentRuns: number;
  jobs: Record<string, number>;
}

export class JobSilo implements Extension<JobsMetadata>, RunHost {
  readonly metadata: JobsMetadata;
  readonly contextMethods = { trigger: this.trigger.bind(this) };
  readonly types: readonly SystemGrainType[];
  readonly capabilities: readonly string[];
  readonly definitions: ReadonlyMap<string, Definition>;
  readonly interceptors: readonly JobInterceptor[];
  readonly gateway: Gateway;
  readonly slots: Slots;
  readonly backlog: Backlog;
  readonly news: News;
  readonly pacer: Pacer;
  /** Runs that may soon leave memory. They share one timer. */
  readonly reviews = new Set<{ review(): void }>();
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
  private readonly unhosted = new Unhosted(this);
  private readonly schedules: [job: string, ScheduleSpec][];
  private readonly queueReview: QueueReview;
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
    this.queueReview = new QueueReview(host, settings);
    this.backlog = new Backlog(this);
    this.news = new News(host, this.definitions.size, (parked, ended) => {
      if (parked?.some((job) => this.definitions.has(job)) ?? true) this.backlog.look();
      this.retention.notice(ended);
    });
    this.pacer = new Pacer(host.systemClock);
    this.slots = new Slots(settings.concurrency, () => {
      this.pacer.onSlotFreed();
      this.backlog.pull();
    });
    this.schedules = [...this.definitions.values()].flatMap(({ name, schedule }) =>
      schedule ? [[name, toScheduleSpec(host.codec, schedule, `the job "${name}"`)]] : [],
    );
    this.capabilities = capabilitiesOf(settings);
    this.metadata = metadataOf(settings);
    this.types = [
      {
        name: RUN,
        runsUsersCode: true,
        create: (activation, stored) => new Run(this, activation, stored),
      },
      { name: QUEUE, create: (activation, stored) => new Queue(host, activation, stored) },
      { name: QUERY, create: (activation) => new Queries(this, activation) },
      { name: DEDUPE, create: (activation, stored) => new Dedupe(this, activation, stored) },
      { name: DEBOUNCE, create: (activation, stored) => new Debounce(this, activation, stored) },
      { name: SCHEDULE, create: (activation, stored) => new Schedule(this, activation, stored) },
    ];
  }

  async start(): Promise<void> {
    this.queueReview.warnOfTypos();
    this.tick();
    // If this fails, each goes on at its next time.
    wakeStalled(this.host, [...this.definitions.keys()]).catch(ignore);
    // If the store loses writes meanwhile, they are declared again.
    await this.declareSchedules().catch((error: unknown) => {
      if (!(error instanceof OutcomeUnknownError)) throw error;
    });
  }

  onStoreLoss(): void {
    this.declareSchedules(Infinity).catch(ignore);
  }

  drain(): void {
    this.isDraining = true;
  }

  stop(): void {
    this.isDraining = true;
    this.timer?.cancel();
  }

  async housekeep(): Promise<void> {
    await Promise.all([this.queueReview.review(), this.retention.sweepNow()]);
  }

  answerPeer(since: unknown): unknown {
    return this.news.report(since as number);
  }

  private declareSchedules(timeoutMs?: number): Promise<unknown> {
    const declare = ([job, spec]: [string, ScheduleSpec]): Promise<unknown> =>
      this.host.call(SCHEDULE, job, 'declare', [spec], { timeoutMs });
    return Promise.all(this.schedules.map(declare));
  }

  /** A grain's `ctx.trigger`. */
  private trigger(turn: GrainTurn, job: unknown, input: unknown, given?: TriggerOptions): string {
    const merged = turn.headers
      ? { ...given, headers: mergeHeaders(turn.headers, given?.headers) }
      : given;
    const { options, ...request } = toRequest(this.host.codec, job, input, merged);
    if (given && 'signal' in given) {
      throw new ConfigurationError('A grain\'s ctx.trigger() has no option "signal".');
    }
    const needs = JOB_PREFIX + request.job;
    const definition = definitionOf(job) ?? this.definitions.get(request.job);
    if (!this.host.catalog().has(needs)) {
      this.host.refresh().catch(ignore);
      throw neverHosted('job', request.job, namesWithPrefix(this.host.catalog(), JOB_PREFIX));
    }
    // A schema that takes its time gives its verdict later, as a failed run.
    if (definition?.schema)
      Promise.resolve(validate(request.job, definition.schema, input)).catch(ignore);
    const spec: RunSpec = { ...request, ...options, isUnattended: true };
    const runId = spec.id ?? this.gateway.ids.nextPromised();
    const [type, key, method, args] = startCall(runId, spec, 'no');
    turn.send('trigger a job', { type, key, method, args, placing: { needs } });
    return runId;
  }

  get runningCount(): number {
    return this.slots.running;
  }

  stats(): JobsStats {
    const attempts = { attemptsRunning: this.slots.running, attemptsPending: this.slots.waiting };
    return {
      residentRuns: this.host.activationCount(RUN),
      jobs: { ...this.counters, ...attempts },
    };
  }

  hostsOf(job: string): string[] {
    const silos = this.host.silos().filter(({ isDraining }) => !isDraining);
    return silos.filter((it) => it.capabilities.has(JOB_PREFIX + job)).map(({ id }) => id);
  }

  private tick(): void {
    this.timer = this.host.systemClock.after(REVIEW_EVERY_MS, () => this.tick());
    for (const residence of [...this.reviews]) residence.review();
    if (this.ticks++ % REVIEWS_PER_HOUSEKEEPING !== 0 || this.isDraining) return;
    void this.queueReview.review();
    this.backlog.tick();
    this.news.gather(() => this.definitions.size + this.retention.plans.size > 0);
    this.retention.tick();
    this.unhosted.tick();
  }
}

function capabilitiesOf({ definitions, queues }: JobsSettings): string[] {
  const capabilities = new Set([RETENTION_CAPABILITY]);
  for (const { name, queue, schedule, retention } of definitions.values()) {
    capabilities.add(JOB_PREFIX + name);
    capabilities.add(retentionCapability(name, retention));
    if (queue !== undefined) capabilities.add(QUEUE_PREFIX + queue);
    if (schedule) capabilities.add(SCHEDULE_PREFIX + name);
  }
  for (const name of queues.keys()) capabilities.add(QUEUE_PREFIX + name);
  return [...capabilities];
}

function metadataOf({ definitions, queues, concurrency }: JobsSettings): JobsMetadata {
  const named = [...definitions.values()].flatMap(({ queue }) => queue ?? []);
  const names = new Set([...queues.keys(), ...named]);
  return {
    slots: definitions.size === 0 ? 0 : concurrency,
    queues: [...names].map((name) => [name, queues.get(name) ?? {}]),
    declared: [...queues.keys()],
    jobs: [...definitions.values()].map((it) => [
      it.name,
      it.limits,
      it.gate ?? null,
      it.keying?.id ?? '',
    ]),
  };
}
