import { describe, expect, expectTypeOf, test } from 'vitest';
import { background, Grain, grain, readOnly } from 'windrow';
import type { TestClusterOptions } from 'windrow/testing';
import { until } from './subscriptions.js';
import { Actor, aborted, fail, failureOf, gate, range, script, start } from './support.js';

@grain('Worker')
class Worker extends Actor {
  @background async work(id: number, _more?: unknown) {
    await this.run(id);
  }
  @background last(id: number): Promise<void> {
    return this.run(id) as Promise<void>;
  }
  @background async drain(id: number) {
    while (this.items.length > 0) {
      await this.run(id);
      this.items.shift();
      this.add();
    }
  }
}

@grain('Heir')
class Heir extends Worker {
  @background override async work(id: number) {
    await super.work(id);
    this.push('heir');
  }
  override last(id: number) {
    this.push('checked');
    return super.last(id);
  }
}

async function begin(options: TestClusterOptions = {}) {
  const bed = await start({ grains: [Worker, Heir], ...options });
  return {
    ...bed,
    worker: bed.client.grain(Worker, 'a'),
    running: async () => (await bed.admin.inspect(Worker, 'a')).background,
    state: () => bed.stored(Worker),
  };
}

/** Work that runs until its signal aborts. */
function endless() {
  const signals: AbortSignal[] = [];
  const id = script(({ ctx }) => aborted(signals[signals.push(ctx.signal) - 1] as AbortSignal));
  return { id, signals };
}

const stop = script((self) => self.ctx.stopBackground('work'));
const undo = script((self) => self.add() && fail());

describe('a @background method', () => {
  test('returns at once, is stored while it runs, and ends with its last changes', async () => {
    const { client, cluster, running, state, admin } = await begin();
    const { reached, wait, open } = gate();
    const id = script((self) => wait().then(() => self.push(self.ctx.headers.from)));
    const worker = client.grain(Worker, 'a', { headers: { from: 'ann' } });
    expect(await worker.work(id, { a: 1n })).toBeUndefined();
    expect(await running()).toEqual([{ method: 'work', args: [id, { a: 1n }], throws: 0 }]);
    await reached;
    await cluster.advance('30d');
    expect(await worker.add()).toBe(1);
    open();
    await cluster.settle();
    expect([await running(), await state()]).toEqual([undefined, { count: 1, items: ['ann'] }]);
    await cluster.advance('30d');
    expect(await admin.locate(Worker, 'a')).toBeUndefined();
  });

  test('starts from inside only if the turn commits', async () => {
    const { worker, cluster, running } = await begin();
    const { id, signals } = endless();
    await failureOf(worker.run(script((self) => (self as Worker).work(id) && fail())));
    await cluster.settle();
    expect([signals.length, await running()]).toEqual([0, undefined]);
    await worker.run(script((self) => void (self as Worker).work(id)));
    await cluster.settle();
    expect(signals).toHaveLength(1);
  });

  test('starts in a transaction only if that commits, and then outlives its silo', async () => {
    const { client, cluster, running, killOwner } = await begin({ silos: 2 });
    const { id, signals } = endless();
    const attempt = (end: () => void) =>
      client.transaction(async (tx) => {
        await tx.grain(Worker, 'a').work(id);
        await tx.grain(Worker, 'b').add();
        end();
      });
    await failureOf(attempt(fail));
    await cluster.settle();
    expect([signals.length, await running()]).toEqual([0, undefined]);
    await attempt(() => {});
    await cluster.settle();
    await killOwner(Worker);
    expect(signals.map((signal) => signal.aborted)).toEqual([true, false]);
  });

  test('ignores a second call with the same arguments, and refuses others', async () => {
    const { worker, cluster } = await begin();
    const { id, signals } = endless();
    await worker.work(id, { a: 1, b: 2 });
    await worker.work(id, { b: 2, a: 1 });
    await expect(worker.work(id, { a: 2 })).rejects.toMatchObject({ code: 'CONFLICT' });
    await cluster.settle();
    expect(signals.map((signal) => signal.aborted)).toEqual([false]);
  });

  test.for(range(4))(
    'is not deaf to a call that comes %i microtasks after it wakes',
    async (lag) => {
      const { worker, cluster, running, state } = await begin();
      const [shared, caller] = [gate(), gate()];
      const opened = shared.wait();
      const id = script(() => opened);
      const enqueue = (self: Actor) => {
        self.push('item');
        void (self as Worker).drain(id);
      };
      await worker.run(script(enqueue));
      await cluster.settle();
      const call = worker.run(
        script(async (self) => {
          void caller.wait();
          await opened;
          for (const _ of range(lag)) await undefined;
          enqueue(self);
        }),
      );
      await caller.reached;
      shared.open();
      await call;
      await cluster.settle();
      expect([await state(), await running()]).toEqual([{ count: 2, items: [] }, undefined]);
    },
  );

  test('is started again after a kill, a drain, a move, a deactivation and an undo', async () => {
    const { worker, cluster, admin, killOwner, otherSilo } = await begin({ silos: 4 });
    const { id, signals } = endless();
    const upsets = [
      () => worker.work(id),
      () => killOwner(Worker),
      async () => {
        const owner = await admin.locate(Worker, 'a');
        await cluster.silos.find((silo) => silo.id === owner)?.stop();
      },
      async () => admin.migrate(Worker, 'a', await otherSilo(Worker)),
      () => admin.deactivate(Worker, 'a'),
      () => failureOf(worker.run(undo)),
    ];
    for (const [at, upset] of upsets.entries()) {
      await upset();
      await cluster.settle();
      expect(signals.map((signal) => signal.aborted)).toEqual([
        ...range(at).map(() => true),
        false,
      ]);
    }
  });

  test('backs off after a throw, becomes a dead letter at ten, and can be redriven', async () => {
    const { worker, cluster, admin, running, state, killOwner } = await begin({ silos: 2 });
    const startedAt: number[] = [];
    const id = script((self) => {
      if (startedAt.push(self.ctx.now().getTime()) <= 10) fail();
      self.add();
    });
    await worker.work(id);
    await cluster.advance('1s');
    expect(await running()).toMatchObject([{ throws: 3, retryAt: expect.any(Date) }]);
    await killOwner(Worker);
    await cluster.advance('1h');
    const gaps = startedAt.slice(1).map((at, index) => at - (startedAt[index] as number));
    expect(gaps).toEqual([250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000]);
    const letters = await admin.deadLetters();
    expect(letters).toMatchObject([
      { method: 'work', args: [id], error: { message: 'On purpose.' } },
    ]);
    expect(await running()).toBeUndefined();
    await admin.redrive(letters[0]?.id as string);
    await cluster.settle();
    expect(await state()).toMatchObject({ count: 1 });
  });

  test('counts its throws anew after each of its saves', async () => {
    const { worker, cluster, admin, state } = await begin();
    await worker.work(
      script(async (self) => {
        self.add();
        await self.ctx.save();
        if (self.count < 25) fail();
      }),
    );
    await cluster.advance('6s');
    expect([await state(), await admin.deadLetters()]).toMatchObject([{ count: 25 }, []]);
  });

  test('counts a state that cannot be stored as a throw', async () => {
    const { worker, cluster, admin } = await begin();
    await worker.work(script((self) => self.push(() => {})));
    await cluster.advance('1h');
    expect(await admin.deadLetters()).toMatchObject([{ error: { name: 'SerializationError' } }]);
  });

  test('is ended for good by stopBackground, unless that turn is undone', async () => {
    const { worker, cluster, running, killOwner } = await begin({ silos: 2 });
    const { id, signals } = endless();
    await worker.work(id);
    await cluster.settle();
    await failureOf(worker.run(script((self) => self.ctx.stopBackground('work') && fail())));
    await cluster.settle();
    await expect(worker.look(stop)).rejects.toMatchObject({ code: 'READ_ONLY' });
    expect([await worker.run(stop), await running()]).toEqual([true, undefined]);
    await killOwner(Worker);
    expect(await worker.run(stop)).toBe(false);
    expect(signals.map((signal) => signal.aborted)).toEqual([true, true]);
  });

  test('can be stopped while it backs off', async () => {
    const { worker, cluster } = await begin();
    let starts = 0;
    await worker.work(script(() => ++starts && fail()));
    await cluster.settle();
    expect(await worker.run(stop)).toBe(true);
    await cluster.advance('1h');
    expect(starts).toBe(1);
  });

  test('waits for a stopped copy to end, whose end is not its own', async () => {
    const { worker, cluster, running } = await begin();
    const { reached, wait, open } = gate();
    const { id, signals } = endless();
    await worker.work(script(wait));
    await reached;
    await worker.run(stop);
    await worker.work(id);
    await cluster.settle();
    expect(signals).toHaveLength(0);
    open();
    await cluster.settle();
    expect([signals.length, await running()]).toMatchObject([1, [{ args: [id] }]]);
  });

  test('replaces the instance of a stopped copy that never ends', async () => {
    const { worker, state } = await begin({ deactivationTimeout: 50 });
    const { reached, wait, open } = gate();
    const { id, signals } = endless();
    let late: Promise<unknown> | undefined;
    await worker.work(
      script(async (self) => {
        await wait();
        self.add();
        late = failureOf(self.ctx.save());
      }),
    );
    await reached;
    await worker.run(stop);
    await worker.work(id);
    await until(() => signals.length > 0);
    open();
    await until(() => late !== undefined);
    expect(await late).toMatchObject({ code: 'DEACTIVATED' });
    expect(await state()).toBeUndefined();
  });

  test.for([
    ['has not read its signal', false],
    ['may have been cut short', true],
  ] as const)('makes its last changes once, if it returns in a move and %s', async ([, hears]) => {
    const { worker, cluster, admin, running, state, otherSilo } = await begin({ silos: 2 });
    const { reached, wait, open } = gate();
    let starts = 0;
    await worker.work(
      script(async (self) => {
        starts += 1;
        if (hears) self.ctx.signal.throwIfAborted();
        await wait();
        self.add();
        self.ctx.send(Worker, 'b').add();
      }),
    );
    await reached;
    await worker.runNow(
      script((self) =>
        self.ctx.background('probe', (it) => aborted(it).then(() => setImmediate(open))),
      ),
    );
    await cluster.settle();
    await admin.migrate(Worker, 'a', await otherSilo(Worker));
    await cluster.settle();
    expect([starts, await running(), await state()]).toMatchObject([
      hears ? 2 : 1,
      undefined,
      { count: 1 },
    ]);
    expect((await admin.inspect(Worker, 'b')).state).toMatchObject({ count: 1 });
  });

  test('makes its last changes once, if it returns beside a keyed call that a stop let in', async () => {
    const { worker, client, cluster, admin, state } = await begin();
    const [stopping, callee, guest] = [gate(), gate(), gate()];
    const remote = script(callee.wait);
    let hasReturned = false;
    await worker.work(
      script(async (self) => {
        self.ctx.signal.addEventListener('abort', stopping.wait);
        await self.ctx.grain(Worker, 'b').run(remote);
        self.push('paid');
        hasReturned = true;
      }),
    );
    await callee.reached;
    const stopped = admin.deactivate(Worker, 'a');
    await stopping.reached;
    const keyed = client.grain(Worker, 'a', { idempotencyKey: 'k' });
    const call = keyed.run(script((self) => guest.wait().then(() => self.add())));
    await guest.reached;
    callee.open();
    await until(() => hasReturned);
    guest.open();
    expect(await call).toBe(1);
    await stopped;
    await cluster.settle();
    expect(await state()).toEqual({ count: 1, items: ['paid'] });
  });

  test('is stopped with its grain only once no turn runs, so its undo fails no call', async () => {
    const { worker, cluster, admin, state } = await begin();
    const { reached, wait, open } = gate();
    await worker.work(script((self) => aborted(self.ctx.signal).then(() => self.push('late'))));
    await cluster.settle();
    const call = worker.run(
      script(async (self) => {
        self.ctx.deactivate();
        await wait();
        return self.add();
      }),
    );
    await reached;
    await admin.silos();
    open();
    expect(await call).toBe(1);
    await cluster.settle();
    expect(await state()).toEqual({ count: 1, items: [] });
  });

  test('that never reads its signal is stopped by its next save, or else left behind', async () => {
    const { worker, cluster, admin, state } = await begin({ deactivationTimeout: '1h' });
    const [saver, stuck] = [gate(), gate()];
    let [starts, isPastSave] = [0, false];
    await worker.work(
      script(async (self) => {
        await saver.wait();
        self.add();
        await self.ctx.save();
        isPastSave = true;
      }),
    );
    await worker.last(script(() => ++starts && stuck.wait()));
    await Promise.all([saver.reached, stuck.reached]);
    await worker.run(stop);
    saver.open();
    await cluster.settle();
    expect([isPastSave, await state()]).toMatchObject([false, { count: 1 }]);
    await admin.deactivate(Worker, 'a');
    await cluster.settle();
    expect(starts).toBe(2);
    stuck.open();
  });

  test('has its end in the commit of a turn that saves just as it returns', async () => {
    const { worker, cluster, running, state } = await begin();
    const [shared, next] = [gate(), gate()];
    const opened = shared.wait();
    let finish = () => {};
    await worker.last(
      script(
        (self) =>
          new Promise<void>((resolve) => {
            finish = () => {
              self.add();
              resolve();
            };
          }),
      ),
    );
    await cluster.settle();
    // The work returns inside this turn, which saves. The next holds up any later save.
    const calls = [
      worker.run(script(() => opened)),
      worker.run(script(() => finish())),
      worker.run(script(next.wait)),
    ];
    await worker.lookNow(script(() => {}));
    shared.open();
    await calls[1];
    expect([await state(), await running()]).toMatchObject([{ count: 1 }, undefined]);
    next.open();
    await Promise.all(calls);
  });

  test('goes on through clearState, as reminders do', async () => {
    const { worker, cluster, state, killOwner } = await begin({ silos: 2 });
    const { id, signals } = endless();
    await worker.add();
    await worker.work(id);
    await worker.run(script((self) => self.ctx.clearState()));
    await killOwner(Worker);
    await cluster.settle();
    expect([signals.length, await state()]).toEqual([2, undefined]);
  });

  test.for(['runs', 'backs off'])('ends for good if deleted while it %s', async (what) => {
    const { worker, client, cluster, running, state } = await begin();
    let starts = 0;
    await worker.work(
      script(async (self) => {
        starts += 1;
        if (what === 'backs off') fail();
        await aborted(self.ctx.signal);
        self.add();
        await self.ctx.save();
      }),
    );
    await cluster.settle();
    await client.grains.delete(Worker, 'a');
    await worker.read();
    await cluster.advance('1h');
    expect([starts, await running(), await state()]).toEqual([1, undefined, undefined]);
  });

  test('can be overridden, and reached through super', async () => {
    const { client, cluster } = await begin();
    const heir = client.grain(Heir, 'a');
    const id = script((self) => self.push('base'));
    await heir.work(id);
    await cluster.settle();
    await heir.last(id);
    await cluster.settle();
    expect((await heir.read()).items).toEqual(['base', 'heir', 'checked', 'base']);
  });

  test('is refused where it cannot work', async () => {
    @grain('Reader')
    class Reader extends Grain {
      @readOnly @background async work() {}
    }
    @grain('Free', { placement: 'stateless' })
    class Free extends Grain {
      @background async work() {}
    }
    await expect(start({ grains: [Reader] })).rejects.toThrow(/as it is @readOnly/);
    await expect(start({ grains: [Free] })).rejects.toThrow(/as the grain is stateless/);
    expect(() => {
      class Streaming extends Grain {
        // @ts-expect-error: it has a result
        @background async *work() {}
      }
      return Streaming;
    }).toThrow(/a generator/);
    const { worker } = await begin();
    const inside = script((self) => (self as Worker).work(0));
    await expect(worker.look(inside)).rejects.toMatchObject({ code: 'READ_ONLY' });
    expectTypeOf(worker.last).toEqualTypeOf<(id: number) => Promise<void>>();
  });
});
