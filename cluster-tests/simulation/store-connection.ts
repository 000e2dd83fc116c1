// A machine's connection to the store, which behaves as the Redis one does: leases have a line of
// their own, nothing is sent again, and a request whose line broke may still be carried out, late.
// Some connections also have a spare line for batches, as a pool does, so those overtake each other.

import {
  type Batch,
  ClosedError,
  type Operation,
  type Outcome,
  type Store,
  StoreUnavailableError,
  Witness,
} from '#core';
import { type Fabric, Wire } from './network.js';
import type { StorePast } from './past.js';
import type { Machine } from './world.js';

const SILENCE_MAX_MS = 8_000;

class Line {
  readonly #connection: StoreConnection;
  #out: Wire;
  #back: Wire;
  #isUp = true;
  /** With the time when each was sent. */
  readonly #waiting = new Map<(error: Error) => void, number>();
  #isWatched = false;

  constructor(connection: StoreConnection) {
    this.#connection = connection;
    [this.#out, this.#back] = connection.lay();
  }

  request<Result>(work: () => Promise<Result>): Promise<Result> {
    const { machine } = this.#connection;
    if (this.#connection.isClosed) return Promise.reject(new ClosedError('The store is closed.'));
    if (!this.#isUp) return Promise.reject(new StoreUnavailableError('The store is out of reach.'));
    const back = this.#back;
    return new Promise((resolve, reject) => {
      this.#waiting.set(reject, machine.monotonic());
      this.#watch();
      this.#out.carry(() => {
        const result = work();
        result.catch(() => undefined);
        back.carry(() => {
          if (this.#waiting.delete(reject)) resolve(result);
        });
      });
    });
  }

  cut(downMs: number): void {
    if (!this.#isUp) return;
    const { machine } = this.#connection;
    this.#isUp = false;
    this.#out.isCut = machine.world.chance(0.3);
    this.#back.isCut = true;
    machine.defer(() => {
      for (const reject of this.#waiting.keys()) {
        reject(new StoreUnavailableError('The connection to the store was lost.'));
      }
      this.#waiting.clear();
    });
    machine.after(downMs, () => {
      [this.#out, this.#back] = this.#connection.lay();
      this.#out.carry(() =>
        this.#back.carry(() => {
          this.#isUp = true;
          for (const listener of this.#connection.reconnectListeners) listener();
        }),
      );
    });
  }

  #watch(): void {
    if (this.#isWatched) return;
    const { machine } = this.#connection;
    this.#isWatched = true;
    machine.after(SILENCE_MAX_MS / 4, () => {
      this.#isWatched = false;
      const [oldest] = this.#waiting.values();
      if (oldest === undefined) return;
      if (machine.monotonic() - oldest < SILENCE_MAX_MS) this.#watch();
      else this.cut(25);
    });
  }
}

export class StoreConnection {
  readonly machine: Machine;
  readonly store: Store;
  readonly reconnectListeners: (() => void)[] = [];
  isClosed = false;
  readonly #fabric: Fabric;
  readonly #server: Machine;
  readonly #past: StorePast;
  readonly #witness = new Witness();
  readonly #leases: Line;
  readonly #data: Line;
  readonly #spare: Line | undefined;
  readonly #applied = new WeakSet<Operation>();

  constructor(fabric: Fabric, machine: Machine, server: Machine, backing: Store, past: StorePast) {
    this.#past = past;
    this.machine = machine;
    this.#fabric = fabric;
    this.#server = server;
    const [leases, data] = [new Line(this), new Line(this)];
    this.#leases = leases;
    this.#data = data;
    const { membership } = backing;
    this.#spare = machine.world.chance(0.5) ? new Line(this) : undefined;
    this.store = {
      batchBytesMax: 512 * 1024 * 1024,
      takesConditionalCommits: backing.takesConditionalCommits,
      witness: this.#witness,
      membership: {
        join: async (request) => {
          const joined = await leases.request(async () => {
            past.checkJoin();
            const joining = membership.join(request);
            past.onWrite(past.epoch, []);
            const { sighting } = past;
            return { ...(await joining), sighting };
          });
          this.#witness.begin(joined.reading.epoch);
          this.#witness.note(joined.reading.epoch, joined.sighting);
          return joined;
        },
        renew: (silo, ...rest) =>
          this.#witnessed(leases, () => membership.renew(silo, ...rest), silo.epoch),
        describe: (...args) => leases.request(() => membership.describe(...args)),
        evict: (...args) => leases.request(() => membership.evict(...args)),
        leave: (...args) => leases.request(() => membership.leave(...args)),
        forget: (...args) => leases.request(() => membership.forget(...args)),
        read: (...args) => this.#witnessed(leases, () => membership.read(...args)),
      },
      apply: (batch) => {
        if (machine.tripwire !== undefined && machine.world.chance(0.1)) this.#trip();
        const apply = (): Promise<Outcome[]> => {
          if (machine.tripwire !== undefined && machine.world.chance(0.3)) this.#trip();
          return this.#apply(backing, batch);
        };
        const line = this.#spare && machine.world.chance(0.5) ? this.#spare : data;
        return this.#witnessed(line, apply, batch.writer.epoch);
      },
      readRecords: (...args) => this.#witnessed(data, () => backing.readRecords(...args)),
      readDue: (...args) => data.request(() => backing.readDue(...args)),
      readRows: (...args) => this.#witnessed(data, () => backing.readRows(...args)),
      getRows: (...args) => this.#witnessed(data, () => backing.getRows(...args)),
      readIndex: (...args) => data.request(() => backing.readIndex(...args)),
      countIndex: (...args) => data.request(() => backing.countIndex(...args)),
      scan: (...args) => data.request(() => backing.scan(...args)),
      sweep: (writer, ...rest) =>
        this.#witnessed(data, () => backing.sweep(writer, ...rest), writer.epoch),
      memoryPressure: async () => server.heapPressure,
      onReconnect: (listener) => void this.reconnectListeners.push(listener),
      close: async () => {
        this.isClosed = true;
      },
    };
  }

  lay(): [out: Wire, back: Wire] {
    const [fabric, machine, server] = [this.#fabric, this.machine, this.#server];
    return [new Wire(fabric, machine, server), new Wire(fabric, server, machine)];
  }

  cut(downMs: number, lines: 'data' | 'leases' | 'both'): void {
    if (lines !== 'leases') this.#data.cut(downMs);
    if (lines === 'both') this.#spare?.cut(downMs);
    if (lines !== 'data') this.#leases.cut(downMs);
  }

  /** With an epoch it is a write, which takes along all that this machine has seen. */
  async #witnessed<Result>(
    line: Line,
    work: () => Promise<Result>,
    epoch?: string,
  ): Promise<Result> {
    const past = this.#past;
    const seen = epoch === undefined ? [] : this.#witness.sightingsOf(epoch, 0);
    const [foundEpoch, sighting, result] = await line.request(async () => {
      if (epoch !== undefined) past.onWrite(epoch, seen);
      return [past.epoch, past.sighting, await work()] as const;
    });
    this.#witness.note(foundEpoch, sighting, seen);
    return result;
  }

  /** A full store takes only repeats, and what frees memory or ends work. */
  async #apply(backing: Store, batch: Batch): Promise<Outcome[]> {
    const fits = (operation: Operation): boolean =>
      this.#server.heapPressure < 1 ||
      operation.kind !== 'commit' ||
      this.#applied.has(operation) ||
      (!operation.create && (operation.release || operation.wakeAt === null));
    const operations = batch.operations.filter(fits);
    for (const operation of operations) this.#applied.add(operation);
    const outcomes = await backing.apply({ ...batch, operations });
    return batch.operations.map((operation) => outcomes[operations.indexOf(operation)] ?? 'full');
  }

  #trip(): void {
    const { machine } = this;
    machine.world.at(machine.world.time, machine.tripwire as () => void);
    machine.tripwire = undefined;
  }
}
