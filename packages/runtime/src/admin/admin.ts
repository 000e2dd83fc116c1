// `client.admin`: what acts on silos and activations. What only reads the store is in `Inspector`.

import {
  addressOf,
  CallTimeoutError,
  checkKey,
  ignore,
  isSystemType,
  NotFoundError,
  type StoredRecord,
  siloIdOf,
} from '#core';
import type { ClientServices } from '../client/extension-client.js';
import { typeNameOf } from '../client/reference.js';
import { unpackEnvelope } from '../commit/envelope.js';
import { grainLabel } from '../directory/call.js';
import { byHash, hostsFor, SILO_TYPE } from '../directory/placement.js';
import { unknownTypeError } from '../directory/router.js';
import type { SiloSummary } from '../extension.js';
import { GRAIN_CAPABILITY, type Member, type View } from '../membership/view.js';
import { DEAD_LETTER_TYPE } from '../record/outbox.js';
import { isQuarantineEntry } from '../record/quarantine.js';
import { layoutsIn } from '../state/entries.js';
import { noSuchLetter, unpackLetter } from '../system/dead-letter.js';
import type { Admin, GrainInfo, GrainTypeName, SiloInfo } from './admin-types.js';
import { Inspector } from './inspector.js';

const STATS_TIMEOUT_MS = 1_000;

export class AdminClient<Info, Stats> implements Admin<SiloInfo & Info, Stats> {
  readonly #client: ClientServices;
  readonly #inspector: Inspector;
  readonly #describeMore: (silo: SiloSummary) => Info;
  readonly reminders: Admin['reminders'] = (options) => this.#inspector.reminders(options);
  readonly deadLetters: Admin['deadLetters'] = () => this.#inspector.deadLetters();
  readonly deadLetterPage: Admin['deadLetterPage'] = (page) => this.#inspector.deadLetterPage(page);
  readonly quarantined: Admin['quarantined'] = () => this.#inspector.quarantined();

  constructor(client: ClientServices, describeMore: (silo: SiloSummary) => Info) {
    this.#client = client;
    this.#inspector = new Inspector(client);
    this.#describeMore = describeMore;
  }

  async silos(): Promise<(SiloInfo & Info)[]> {
    return (await this.#view()).members.map((it) => ({
      ...describe(it),
      ...this.#describeMore(it),
    }));
  }

  async stats({ busiest = false }: { busiest?: boolean } = {}): Promise<Stats[]> {
    const members = (await this.#view()).members.filter((member) => !member.isLeaseExpired);
    const options = { timeoutMs: STATS_TIMEOUT_MS };
    const answers = await Promise.all(
      members.map(({ id }) =>
        this.#client.call(SILO_TYPE, id, 'stats', [busiest], options).catch(ignore),
      ),
    );
    return answers.filter((answer) => answer !== undefined) as Stats[];
  }

  async grainTypes(): ReturnType<Admin['grainTypes']> {
    const view = await this.#view();
    const indexesOf = (name: string): string[] => {
      const layouts = view.members.flatMap((it) => layoutsIn(it.capabilities, name));
      return [...new Set(layouts.flatMap(({ fields }) => fields.map(([field]) => field)))];
    };
    const methodsOf = (name: string): string[] => [...(view.types.get(name)?.methods.keys() ?? [])];
    return view
      .grainNames()
      .sort()
      .map((name) => ({ name, methods: methodsOf(name), indexes: indexesOf(name) }));
  }

  async locate(type: GrainTypeName, key: string): Promise<string | undefined> {
    return (await this.#find(type, key)).owner?.id;
  }

  async inspect(type: GrainTypeName, key: string): Promise<GrainInfo> {
    const { record, owner } = await this.#find(type, key);
    const name = { grain: typeNameOf(type), key };
    const stored = await this.#inspector.describeRecord(name, unpackEnvelope(record?.body).content);
    const status = statusOf(record, owner);
    const [args, options] = [[name.grain, key], { timeoutMs: STATS_TIMEOUT_MS }];
    const asked =
      status === 'active' &&
      this.#client.call(SILO_TYPE, owner?.id as string, 'lock', args, options);
    const lock = (asked ? await asked.catch(ignore) : undefined) as GrainInfo['lock'];
    return { ...name, status, siloId: owner?.id, ...stored, lock };
  }

  readonly entries: Admin['entries'] = async (type, key, field, options = {}) =>
    this.#inspector.collectionPage({ grain: await this.#check(type, key), key }, field, options);

  async deactivate(type: GrainTypeName, key: string): Promise<void> {
    const name = await this.#check(type, key);
    const view = await this.#view();
    if (view.types.get(name)?.placement === 'stateless') {
      await Promise.all(
        hostsFor(view, name).map(({ id }) => this.#stopOn(id, name, key, undefined)),
      );
      return;
    }
    // It may be on the move, so that its owner no longer has it when asked.
    for (let tries = 0; tries < 3; tries++) {
      const ownerId = await this.locate(name, key);
      if (ownerId === undefined || (await this.#stopOn(ownerId, name, key, undefined))) return;
    }
  }

  async migrate(type: GrainTypeName, key: string, siloId: string): Promise<void> {
    const name = await this.#check(type, key);
    const { caller, systemClock } = this.#client;
    const { callTimeoutMs } = caller.settings;
    const deadline = systemClock.monotonic() + callTimeoutMs;
    do {
      const view = await this.#view();
      if (!hostsFor(view, name).some(({ id }) => id === siloId)) {
        throw new NotFoundError(`No running silo "${siloId}" hosts the grain "${name}".`);
      }
      const ownerId = await this.locate(name, key);
      if (ownerId === siloId || view.types.get(name)?.placement === 'stateless') return;
      if (ownerId !== undefined) await this.#stopOn(ownerId, name, key, siloId);
      await caller.wake(name, key, callTimeoutMs, siloId);
    } while (systemClock.monotonic() < deadline);
    throw new CallTimeoutError(`${grainLabel(name, key)} did not move to ${siloId} in time.`);
  }

  redrive(id: string): Promise<void> {
    return this.#settle(id, 'redrive');
  }

  discard(id: string): Promise<void> {
    return this.#settle(id, 'discard');
  }

  async unquarantine(type: GrainTypeName, key: string): Promise<void> {
    checkKey(key, 'A grain key');
    const isOwnType = typeof type === 'string' && isSystemType(type);
    const name = isOwnType ? type : await this.#check(type, key);
    const { caller, systemClock } = this.#client;
    const deadline = systemClock.monotonic() + caller.settings.callTimeoutMs;
    // Each call that it refuses holds the record for a moment.
    do {
      const host = byHash(hostsFor(await this.#view(), DEAD_LETTER_TYPE), key);
      if (host === undefined) throw new NotFoundError('No silo is running. Start one first.');
      if (await this.#client.call(SILO_TYPE, host.id, 'unquarantine', [name, key])) return;
      if (!(await this.quarantined()).some((it) => it.grain === name && it.key === key)) return;
    } while (systemClock.monotonic() < deadline);
    throw new CallTimeoutError(
      `${grainLabel(name, key)} is called so often that it stays in quarantine. Pause its callers.`,
    );
  }

  async #find(
    type: GrainTypeName,
    key: string,
  ): Promise<{ record?: StoredRecord; owner?: Member }> {
    const address = addressOf(await this.#check(type, key), key);
    const [record] = await this.#client.read((store) => store.readRecords([address]));
    return { record, owner: record?.owner && (await this.#view()).member(siloIdOf(record.owner)) };
  }

  async #settle(id: string, method: string): Promise<void> {
    checkKey(id, "A dead letter's id");
    const [stored] = await this.#client.peek(DEAD_LETTER_TYPE, [id]);
    if (unpackLetter(stored) === undefined) throw noSuchLetter(id, stored);
    await this.#client.call(DEAD_LETTER_TYPE, id, method, [this.#client.clock.now()]);
  }

  async #stopOn(
    siloId: string,
    type: string,
    key: string,
    successorId: string | undefined,
  ): Promise<boolean> {
    const { callTimeoutMs } = this.#client.caller.settings;
    try {
      // Background work and the hook each have a deadline of about this length.
      const options = { timeoutMs: 3 * callTimeoutMs };
      return (await this.#client.call(
        SILO_TYPE,
        siloId,
        'deactivate',
        [type, key, successorId],
        options,
      )) as boolean;
    } catch (error) {
      if (error instanceof NotFoundError) return false;
      throw error;
    }
  }

  async #view(): Promise<View> {
    await this.#client.refresh();
    return this.#client.caller.tracker.view;
  }

  async #check(type: GrainTypeName, key: string): Promise<string> {
    const name = typeNameOf(type);
    const { tracker } = this.#client.caller;
    checkKey(key, 'A grain key');
    if (!tracker.hasSeen(GRAIN_CAPABILITY + name)) await this.#client.refresh();
    if (!tracker.hasSeen(GRAIN_CAPABILITY + name)) throw unknownTypeError(tracker.view, name);
    return name;
  }
}

function statusOf(record?: StoredRecord, owner?: Member): GrainInfo['status'] {
  if (record?.entries.some(isQuarantineEntry)) return 'quarantined';
  if (owner === undefined) return 'inactive';
  return owner.isLeaseExpired ? 'unresponsive' : 'active';
}

function describe({ id, description, load, isLeaseExpired }: Member): SiloInfo {
  const { address, status, startedAt, types } = description;
  return {
    id,
    address,
    status: isLeaseExpired ? 'unresponsive' : status,
    startedAt: new Date(startedAt),
    activations: load,
    grains: types.map(({ name }) => name),
  };
}
