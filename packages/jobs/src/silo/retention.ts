// Deletes finished runs past their job's retention, without activating them. A run stays while a
// parent may still ask for its outcome.

import { countOfKey, countsBetween, type IndexHit, queryAfter, splitGrainId } from '#core';
import { askersOf, mayAsk } from '../client/askers.js';
import { DEFAULT_RETENTION, type RetentionPolicy } from '../definition.js';
import { indexName, JOB_PREFIX, namesWithPrefix, type Shelf } from '../names.js';
import type { RunHost } from '../run/host.js';
import { finishedAtOf, hasErrands, isUnresolved, type RunRecord } from '../stored/record.js';

const PAGE_SIZE = 1000;
/** A call that was cut off by a failover is sent again within this time, and must find its run. */
const COUNT_GRACE_MS = 15_000;
const PAUSE_MS = 1500;
const PAUSE_FOR_UNHOSTED_MS = 60_000;
/** About ten times what it costs to look at a run. */
const PAUSE_PER_SKIPPED_MS = 0.1;
/** Runs that had to stay are looked at less and less often while their job is quiet. */
const PAUSE_PER_QUIET_MS = 0.25;
const COUNTED: Shelf[] = ['succeeded', 'canceled'];
const AGED: Shelf[] = [...COUNTED, 'succeeded+', 'canceled+', 'alias', 'deleted'];
/** Every silo has this, so any can look after a job that none hosts. */
export const RETENTION_CAPABILITY = 'retention';

/** The catalog keeps it, and so the policy outlasts the job's last host. */
export function retentionCapability(job: string, policy: RetentionPolicy): string {
  const numbers = [policy.ageMs, policy.count].concat(policy.failedMs ?? []);
  return `${RETENTION_CAPABILITY}:${job}/${JSON.stringify(numbers)}`;
}

/** The catalog has no order, so the most generous policy that the job ever had holds. */
function rememberedPolicy(job: string, catalog: Iterable<string>): RetentionPolicy {
  const texts = namesWithPrefix(catalog, `${RETENTION_CAPABILITY}:${job}/`);
  if (texts.length === 0) return DEFAULT_RETENTION;
  const most = (at: number): number =>
    Math.max(...texts.map((it) => JSON.parse(it)[at] ?? Infinity));
  return { ageMs: most(0), count: most(1), failedMs: most(2) === Infinity ? undefined : most(2) };
}

/** When a job's next pass is due. Times are on the system's monotonic clock, but for `agesAt`. */
class Plan {
  /** A pass that had to skip many runs is repeated less often. */
  notBefore = 0;
  /** When its runs were last heard of. */
  activeAt = 0;
  dueAt = 0;
  /** When the oldest run that is left may be past its age. */
  agesAt = Infinity;
}

export class Retention {
  /** Of the jobs that fall to this silo. */
  readonly plans = new Map<string, Plan>();
  private sweeping?: Promise<void>;

  constructor(private readonly silo: RunHost) {}

  /** Runs of these jobs have ended. By default any may have, or have fallen to another silo. */
  notice(jobs = this.findOwnJobs()): void {
    for (const plan of jobs.flatMap((job) => this.plans.get(job) ?? [])) {
      plan.activeAt = this.silo.host.systemClock.monotonic();
      plan.dueAt = Math.min(plan.dueAt, plan.activeAt + PAUSE_MS);
    }
  }

  tick(): void {
    this.sweeping ??= this.sweep(false);
  }

  /** A whole pass that begins now. */
  async sweepNow(): Promise<void> {
    while (this.sweeping) await this.sweeping;
    this.notice();
    this.sweeping = this.sweep(true);
    await this.sweeping;
  }

  private findOwnJobs(): string[] {
    const { silo, plans } = this;
    for (const job of namesWithPrefix(silo.host.catalog(), JOB_PREFIX)) {
      const needs = silo.hostsOf(job).length > 0 ? JOB_PREFIX + job : RETENTION_CAPABILITY;
      if (!silo.host.isResponsibleFor(job, needs)) plans.delete(job);
      else if (!plans.has(job)) plans.set(job, new Plan());
    }
    return [...plans.keys()];
  }

  private sweep(isForced: boolean): Promise<void> {
    const { host } = this.silo;
    const passes = async (): Promise<void> => {
      for (const [job, plan] of this.plans) {
        const now = host.systemClock.monotonic();
        const isDue =
          now >= plan.notBefore && (now >= plan.dueAt || host.clock.now() >= plan.agesAt);
        if ((isForced || isDue) && !this.silo.isDraining) await this.pass(job, plan);
      }
    };
    return passes()
      .catch((err) => this.silo.isDraining || host.log.warn({ err }, 'Could not remove old runs'))
      .then(() => {
        this.sweeping = undefined;
      });
  }

  private async pass(job: string, plan: Plan): Promise<void> {
    const { host, definitions } = this.silo;
    const own = definitions.get(job)?.retention;
    const { ageMs, count, failedMs } = own ?? rememberedPolicy(job, host.catalog());
    const [beganAt, now] = [host.systemClock.monotonic(), host.clock.sureNow()];
    // A run is listed by its start and ages from its end, so it may take a few passes from now.
    if (host.clock.now() >= plan.agesAt) plan.activeAt = beganAt;
    const namesOf = (...shelves: Shelf[]): string[] => shelves.map((it) => indexName(job, it));
    let [skipped, agesAt] = [0, Infinity];
    const purgeByAge = async (
      names: string[],
      keptMs: number,
      takesUnresolved = false,
    ): Promise<void> => {
      skipped += await this.purge(names, now - keptMs, Infinity, takesUnresolved);
      const younger = countsBetween(Math.floor(now - keptMs) + 1);
      const [oldest] = await host.readIndex({ names, ...younger, limit: 1 });
      if (oldest) agesAt = Math.min(agesAt, countOfKey(oldest.key) + keptMs);
    };
    // An unresolved failure stays, unless the job says for how long. Given up, it changes shelves.
    if (failedMs !== undefined) await purgeByAge(namesOf('failed+'), failedMs, true);
    if (failedMs !== undefined) await purgeByAge(namesOf('failed'), failedMs, true);
    await purgeByAge(failedMs === undefined ? namesOf(...AGED, 'failed') : namesOf(...AGED), ageMs);

    const [aliases = 0, ...counts] = await host.countIndex(namesOf('alias', ...COUNTED));
    const counted = counts.reduce((sum, each) => sum + each, 0);
    // Virtual time stands still through a failover, so there the grace would never end.
    const endedBy = now - (host.clock.isVirtual ? 0 : COUNT_GRACE_MS);
    skipped += await this.purge(namesOf(...COUNTED), endedBy, counted - count);
    skipped += await this.purge(namesOf('alias'), endedBy, aliases - count);

    const at = host.systemClock.monotonic();
    const isDone = skipped === 0 && Math.max(counted, aliases) <= count;
    plan.agesAt = agesAt;
    plan.notBefore = at + (own ? PAUSE_MS : PAUSE_FOR_UNHOSTED_MS) + skipped * PAUSE_PER_SKIPPED_MS;
    // News can run ahead of its commit, so a pass that follows it closely is repeated.
    if (beganAt < plan.activeAt + PAUSE_MS) plan.dueAt = at;
    else plan.dueAt = isDone ? Infinity : at + (at - plan.activeAt) * PAUSE_PER_QUIET_MS;
  }

  /** Looks at the `count` oldest, and deletes those that ended by `endedBy`. Counts the others. */
  private async purge(
    names: string[],
    endedBy: number,
    count: number,
    takesUnresolved = false,
  ): Promise<number> {
    const { host, counters, gateway } = this.silo;
    let skipped = 0;
    let after: IndexHit | undefined;
    for (let left = count; left > 0 && endedBy >= 0 && !this.silo.isDraining; left -= PAGE_SIZE) {
      const limit = Math.min(left, PAGE_SIZE);
      const hits = await host.readIndex(
        queryAfter({ names, ...countsBetween(0, endedBy), limit }, after),
      );
      const [unwanted, givingUp] = [[] as IndexHit[], [] as Promise<unknown>[]];
      for (const [hit, run] of await this.expiredOf(hits, endedBy)) {
        if (isUnresolved(run) && !takesUnresolved) continue;
        // Its other branches and its children wind down first.
        if (!run.isDurable || run.life.phase.tag !== 'paused') unwanted.push(hit);
        else givingUp.push(gateway.call(splitGrainId(hit.id).key, 'giveUp', []));
      }
      await Promise.allSettled(givingUp);
      const purged =
        unwanted.length === 0 ? 0 : (await host.purge(unwanted)).filter(Boolean).length;
      counters.runsPurged += purged;
      skipped += hits.length - purged;
      after = hits[PAGE_SIZE - 1];
      if (!after) break;
    }
    return skipped;
  }

  /** Those that ended in time, have nothing left to do, and that no other run needs. */
  private async expiredOf(hits: IndexHit[], endedBy: number): Promise<[IndexHit, RunRecord][]> {
    const { gateway } = this.silo;
    const runs = await gateway.peek(hits.map((hit) => splitGrainId(hit.id).key));
    const otherIds = [
      ...new Set(runs.flatMap((run) => run?.aliasOf ?? askersOf(run).map(([id]) => id))),
    ];
    const others = new Map((await gateway.peek(otherIds)).map((run, i) => [otherIds[i], run]));
    const hasEnded = (run: RunRecord): boolean => (finishedAtOf(run) ?? Infinity) <= endedBy;
    return runs.flatMap((run, i) => {
      if (!run || !hasEnded(run) || run.life.phase.tag === 'leaving' || hasErrands(run)) return [];
      const isAsked = askersOf(run).some((asker) => mayAsk(others.get(asker[0]), asker, run));
      return isAsked || !hasEnded(others.get(run.aliasOf) ?? run)
        ? []
        : [[hits[i] as IndexHit, run]];
    });
  }
}
