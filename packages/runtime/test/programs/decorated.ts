// Prints what the runtime makes of decorated classes. It is compiled in each decorator mode.

import {
  background,
  Grain,
  grain,
  indexed,
  interleave,
  persistent,
  readOnly,
  StoredLog,
} from 'windrow';
import { TestCluster } from 'windrow/testing';

type Body = (...args: unknown[]) => unknown;

/** Hides a method behind another function, as a logging decorator does. */
// biome-ignore lint/suspicious/noExplicitAny: the two modes have different signatures
function wrapped(target: any, _context: unknown, descriptor?: PropertyDescriptor): any {
  const body: Body = descriptor?.value ?? target;
  function wrapper(this: unknown, ...args: unknown[]): unknown {
    return body.apply(this, args);
  }
  return descriptor ? { ...descriptor, value: wrapper } : wrapper;
}

@grain('Base')
class Base extends Grain {
  @persistent base = 0;
  change() {
    this.base += 1;
  }
  @wrapped @readOnly look() {
    this.base += 1;
  }
}

@grain('Derived')
class Derived extends Base {
  @indexed @persistent derived = 0;
  @persistent amounts = new StoredLog<number>();
  #release = () => {};
  @wrapped @readOnly override change() {
    this.derived += 1;
  }
  override look() {
    super.look();
    this.derived += 2;
  }
  wait() {
    return new Promise<void>((resolve) => {
      this.#release = resolve;
    });
  }
  @wrapped @interleave release() {
    this.#release();
  }
  @wrapped @background async addLater(amount: number) {
    await this.ctx.save();
    this.derived += amount;
    this.amounts.append(amount);
  }
  @readOnly added() {
    return this.amounts.list();
  }
  @background @wrapped async addTwice() {
    this.addLater(10);
    this.addLater(10);
  }
  @wrapped async *letters() {
    yield* 'ab';
  }
}

const cluster = await TestCluster.start({ grains: [Base, Derived], callTimeout: '10s' });
const { client } = cluster;
const [base, derived] = [client.grain(Base, 'a'), client.grain(Derived, 'a')];
const outcome = (call: Promise<unknown>) =>
  call.then(
    () => 'ok',
    (error) => error.code,
  );
const seen: Record<string, unknown> = {};
seen.derived = [await outcome(derived.change()), await outcome(derived.look())];
seen.base = [await outcome(base.change()), await outcome(base.look())];
seen.released = await outcome(Promise.all([derived.wait(), derived.release()]));
for await (const letter of derived.letters()) seen.letters = `${seen.letters ?? ''}${letter}`;
await derived.addTwice();
await cluster.settle();
seen.added = await derived.added();
seen.states = [
  (await client.admin.inspect(Base, 'a')).state,
  (await client.grains.page(Derived, { where: { derived: 12 } })).items[0]?.state,
];
await cluster.stop();
console.log(JSON.stringify(seen));
