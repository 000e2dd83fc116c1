// `client.jobs.schedules`.

import {
  checkKey,
  checkOptionNames,
  grainId,
  invalidOption,
  LimitError,
  queryAfter,
  splitGrainId,
  textKey,
} from '#core';
import { checkSchedule } from '../definition.js';
import { JOB_PREFIX, SCHEDULE, SCHEDULE_INDEX } from '../names.js';
import { isRetired, toScheduleSpec, unpackSchedule } from '../stored/schedule.js';
import type { JobSchedule } from '../types/job.js';
import type {
  ScheduleInfo,
  SchedulePage,
  SchedulePageOptions,
  Schedules,
} from '../types/schedules.js';
import { show } from '../values.js';
import type { Gateway } from './gateway.js';
import { toPageSize } from './listing.js';
import { jobNameOf } from './requests.js';

/** It leaves room for the time in a run's id. */
const ID_BYTES_MAX = 512;
const LIST_PAGE_SIZE = 100;

export class SchedulesClient implements Schedules {
  readonly #gateway: Gateway;

  constructor(gateway: Gateway) {
    this.#gateway = gateway;
  }

  async set(id: string, job: unknown, schedule: JobSchedule): Promise<void> {
    checkId(id);
    const { client } = this.#gateway;
    const [name, what] = [jobNameOf(job), `the schedule "${id}"`];
    checkSchedule(schedule, what);
    const spec = { ...toScheduleSpec(client.codec, schedule, what), job: name };
    await this.#gateway.checkKnown(JOB_PREFIX, name, 'job');
    // A silo that has the job checks the input, and any other can store it.
    const host = client.silos().find((it) => it.capabilities.has(JOB_PREFIX + name));
    await client.call(SCHEDULE, id, 'set', [spec], host && { needs: JOB_PREFIX + name });
  }

  delete(id: string): Promise<void> {
    return this.#tell(id, 'delete');
  }

  pause(id: string): Promise<void> {
    return this.#tell(id, 'pause');
  }

  resume(id: string): Promise<void> {
    return this.#tell(id, 'resume');
  }

  async get(id: string): Promise<ScheduleInfo | undefined> {
    checkId(id);
    return (await this.#read([id]))[0];
  }

  async *list(): AsyncIterableIterator<ScheduleInfo> {
    let cursor: string | undefined;
    do {
      const page = await this.page({ limit: LIST_PAGE_SIZE, cursor });
      yield* page.schedules;
      cursor = page.cursor;
    } while (cursor !== undefined);
  }

  async page(options: SchedulePageOptions = {}): Promise<SchedulePage> {
    checkOptionNames(options, ['limit', 'cursor'], 'a list of schedules');
    const limit = toPageSize(options.limit);
    const query = { names: [SCHEDULE_INDEX], limit: limit + 1 };
    const found: ScheduleInfo[] = [];
    let lastId = fromCursor(options.cursor);
    do {
      const after = lastId && { key: textKey(lastId), id: grainId(SCHEDULE, lastId) };
      const hits = await this.#gateway.client.readIndex(queryAfter(query, after || undefined));
      const ids = hits.map(({ id }) => splitGrainId(id).key);
      found.push(...(await this.#read(ids)));
      lastId = ids[limit];
    } while (lastId !== undefined && found.length <= limit);
    const last = found.length > limit ? found[limit - 1] : undefined;
    const cursor = last && Buffer.from(last.id).toString('base64url');
    return { schedules: found.slice(0, limit), cursor };
  }

  async #tell(id: string, method: string): Promise<void> {
    checkId(id);
    await this.#gateway.client.call(SCHEDULE, id, method, []);
  }

  async #read(ids: string[]): Promise<ScheduleInfo[]> {
    const { client } = this.#gateway;
    if (ids.length === 0) return [];
    const [stored] = await Promise.all([client.peek(SCHEDULE, ids), client.refresh()]);
    return ids.flatMap((id, i) => {
      const record = stored[i] && unpackSchedule(stored[i]);
      if (!record || isRetired(id, record, client.silos())) return [];
      const { spec, dueAt, isPaused = false, lastRunId } = record;
      const { job, cron, timeZone, misfire, overlap = 'allow', tags = {} } = spec;
      return {
        ...{ id, job: job ?? id, cron, timeZone, misfire, overlap, tags },
        input: show(client, spec.input),
        isDeclared: job === undefined,
        paused: isPaused,
        nextAt: dueAt === undefined ? undefined : new Date(dueAt),
        lastRunId,
      };
    });
  }
}

function checkId(id: string): void {
  checkKey(id, "A schedule's id");
  if (Buffer.byteLength(id) > ID_BYTES_MAX)
    throw new LimitError(`A schedule's id has more than ${ID_BYTES_MAX} bytes. Use a hash of it.`);
}

function fromCursor(cursor: string | undefined): string | undefined {
  if (cursor === undefined) return undefined;
  const id = Buffer.from(String(cursor), 'base64url').toString();
  if (id !== '' && Buffer.from(id).toString('base64url') === cursor) return id;
  throw invalidOption('"cursor"', 'the cursor of the page before', cursor);
}
