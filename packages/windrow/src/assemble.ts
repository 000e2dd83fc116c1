// Joins the runtime and jobs into a client or a silo, in any environment: the real one, that of
// `TestCluster`, or a simulation.

import { checkImported, checkOptionNames, ignore, toMilliseconds } from '#core';
import {
  checkJobsOptions,
  createJobsClient,
  describeJobs,
  type JobsOptions,
  jobsExtension,
} from '#jobs';
import {
  AdminClient,
  Caller,
  ClientServices,
  type ClientSettings,
  type Environment,
  followReference,
  GrainLists,
  type GrainType,
  grainTypesOf,
  repeat,
  SiloRuntime,
  type SiloSettings,
  siloSettings,
  watchReference,
} from '#runtime';
import { Starter, transactionsExtension } from '#transactions';
import type { Client, Silo, SiloStats, StopOptions } from './handles.js';
import type { HostingOptions } from './options.js';
import { loadTracing, type Tracing } from './telemetry/detect.js';

export { HOSTING_OPTION_NAMES, type HostingOptions } from './options.js';

const VIEW_PERIOD_MS = 500;
const SERVICES = Symbol('services');

/** A silo's options, checked, so that a mistake is found before anything is opened. */
export interface SiloPlan {
  settings: SiloSettings;
  grains: GrainType[];
  jobs: JobsOptions;
}

export function planSilo(options: HostingOptions, alwaysReplay = false): SiloPlan {
  const { jobs, queues, jobConcurrency, jobInterceptors } = options;
  const jobsOptions = { jobs, queues, jobConcurrency, jobInterceptors, alwaysReplay };
  checkJobsOptions(jobsOptions);
  return {
    settings: siloSettings(options),
    grains: grainTypesOf(options.grains ?? []),
    jobs: jobsOptions,
  };
}

export async function assembleSilo(
  given: SiloPlan,
  environment: Environment,
): Promise<{ silo: Silo; runtime: SiloRuntime }> {
  const tracing = await loadTracing();
  const plan = tracing ? withSpans(given, tracing) : given;
  const runtime = new SiloRuntime(environment, plan.settings, plan.grains, [
    jobsExtension(plan.jobs),
    transactionsExtension(tracing?.traceTransaction),
  ]);
  runtime.parts.caller.ambientHeaders = tracing?.ambientHeaders;
  await runtime.start();
  const stop = async (options: StopOptions = {}): Promise<void> => {
    checkOptionNames(options, ['timeout'], 'stop()');
    await runtime.stop(toMilliseconds(options.timeout ?? '30s', 'The timeout of stop()'));
  };
  const silo: Silo = {
    ...clientOf(runtime.parts.caller, tracing, () => stop()),
    stop,
    stats: () => runtime.calls.stats(false) as SiloStats,
    get id(): string {
      return runtime.id;
    },
    get isReady(): boolean {
      return runtime.isReady;
    },
  };
  return { silo, runtime };
}

export async function assembleClient(
  settings: ClientSettings,
  environment: Environment,
): Promise<Client> {
  const caller = new Caller(environment, settings);
  const tracing = await loadTracing();
  caller.ambientHeaders = tracing?.ambientHeaders;
  const refresh = (): Promise<void> => caller.tracker.refresh();
  const watch = repeat(environment.systemClock, VIEW_PERIOD_MS, () => refresh().catch(ignore));
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> => {
    watch.cancel();
    caller.close();
    closing ??= environment.close();
    return closing;
  };
  await new ClientServices(caller)
    .refresh()
    .then(() => checkImported(caller.tracker.view.catalog))
    .catch(async (error: unknown) => {
      await close();
      throw error;
    });
  return clientOf(caller, tracing, close);
}

/** Outermost, so that the user's interceptors run inside the span. */
function withSpans({ settings, grains, jobs }: SiloPlan, tracing: Tracing): SiloPlan {
  const { traceCall, traceAttempt } = tracing;
  return {
    grains,
    settings: { ...settings, interceptors: [traceCall, ...settings.interceptors] },
    jobs: { ...jobs, jobInterceptors: [traceAttempt, ...(jobs.jobInterceptors ?? [])] },
  };
}

function clientOf(
  caller: Caller,
  tracing: Tracing | undefined,
  close: () => Promise<void>,
): Client {
  const services = new ClientServices(caller);
  const [starter, principal] = [
    new Starter(services, tracing?.traceTransaction),
    services.principal(),
  ];
  const client: Client = {
    jobs: createJobsClient(services),
    grains: GrainLists.of(services),
    admin: new AdminClient(services, describeJobs),
    grain: ((type, key, options) => services.grain(type, key, options)) as Client['grain'],
    follow: ((type, key, options) =>
      followReference(caller, type, key, options)) as Client['follow'],
    watch: ((type, key, options) => watchReference(caller, type, key, options)) as Client['watch'],
    transaction: ((work, options) =>
      starter.start(principal, undefined, work, options)) as Client['transaction'],
    close,
  };
  return Object.assign(client, { [SERVICES]: services });
}

/** For a gateway, which calls on users' behalf. `undefined` for what is no client or silo. */
export function servicesOf(client: Client): ClientServices | undefined {
  return (client as { [SERVICES]?: ClientServices } | undefined)?.[SERVICES];
}
