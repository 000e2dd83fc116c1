// `client.jobs`.

import { checkName, checkOptionNames } from '#core';
import type { ExtensionClient } from '#runtime/extension';
import { JOB_PREFIX, QUEUE, QUEUE_PREFIX } from '../names.js';
import { readQueues } from '../queue/state.js';
import type {
  JobsClient,
  QueueHandle,
  QueueInfo,
  RunCounts,
  RunFilter,
  RunPage,
  RunPageOptions,
} from '../types/client.js';
import type { RunInfo } from '../types/run.js';
import type { Schedules } from '../types/schedules.js';
import { DirectPort } from './direct-port.js';
import { Gateway } from './gateway.js';
import { countRuns, FILTER_NAMES, readPage } from './listing.js';
import { SchedulesClient } from './schedules.js';
import { Starter } from './starter.js';

const LIST_PAGE_SIZE = 100;

export function createJobsClient(client: ExtensionClient): JobsClient {
  return new Jobs(new Gateway(client));
}

class Jobs extends Starter implements JobsClient {
  readonly schedules: Schedules;
  readonly #gateway: Gateway;

  constructor(gateway: Gateway) {
    super(new DirectPort(gateway, gateway.client.codec, gateway.client.limits.batch));
    this.#gateway = gateway;
    this.schedules = new SchedulesClient(gateway);
  }

  async *list(filter: RunFilter = {}): AsyncIterableIterator<RunInfo> {
    checkOptionNames(filter, FILTER_NAMES, 'list()');
    let cursor: string | undefined;
    do {
      const page = await this.page({ ...filter, limit: LIST_PAGE_SIZE, cursor });
      yield* page.runs;
      cursor = page.cursor;
    } while (cursor !== undefined);
  }

  page(options: RunPageOptions = {}): Promise<RunPage> {
    return readPage(this.#gateway, options);
  }

  counts(): Promise<RunCounts> {
    return countRuns(this.#gateway);
  }

  names(): Promise<string[]> {
    return this.#gateway.names(JOB_PREFIX);
  }

  queue(name: string): QueueHandle {
    checkName(name, "A queue's name");
    const checkKnown = (): Promise<void> => this.#gateway.checkKnown(QUEUE_PREFIX, name, 'queue');
    const setPaused = async (isPaused: boolean): Promise<void> => {
      await checkKnown();
      await this.#gateway.client.call(QUEUE, name, 'pause', [isPaused]);
    };
    return {
      pause: () => setPaused(true),
      resume: () => setPaused(false),
      info: async () => {
        await checkKnown();
        return (await readQueues(this.#gateway.client, [name]))[0] as QueueInfo;
      },
    };
  }

  async queues(): Promise<QueueInfo[]> {
    return readQueues(this.#gateway.client, await this.#gateway.names(QUEUE_PREFIX));
  }
}
