// The contract of MembershipStore.

import { expect, test } from 'vitest';
import { claim, create, granted, joinRequest, TestWriter } from '../../support/store-fixtures.js';
import type { ContractContext } from './context.js';

const NO_STAMP = { epoch: '', version: -1 };

export function membershipContract({ open, empty }: ContractContext): void {
  test('a store with no cluster reads as empty', async () => {
    const { membership } = await open();
    const reading = await membership.read();
    const roster = { counter: 0, members: [], catalog: [], secret: '' };
    expect(reading).toEqual({ epoch: '', version: 0, now: reading.now, leases: [], roster });
    expect(Math.abs(reading.now - Date.now())).toBeLessThan(60_000);
    expect((await membership.read(reading)).roster).toBeUndefined();
  });

  test('the first silo makes the cluster, and later ones add to it', async () => {
    const first = await (await open()).membership.join(joinRequest('a', { names: ['é', 'B'] }));
    const { membership } = await open();
    const { number, reading } = await membership.join(joinRequest('b', { names: ['A', 'B'] }));
    expect([first.number, number, reading.epoch]).toEqual([1, 2, 'epocha']);
    expect(reading.roster).toEqual({
      counter: 2,
      members: [
        { number: 1, info: 'about a' },
        { number: 2, info: 'about b' },
      ],
      catalog: ['A', 'B', 'é'],
      secret: 'secret of a',
    });
    expect(reading.leases[1]).toEqual({ number: 2, expiresAt: expect.any(Number), load: 0 });
    expect(reading.leases[1]?.expiresAt).toBeCloseTo(reading.now + 600_000, -4);
  });

  test('a repeated join gives the same member while it exists, and no number is reused', async () => {
    const { membership } = await open();
    const request = joinRequest('a', { names: ['A'] });
    const { reading } = await membership.join(request);
    expect(await membership.join(request)).toMatchObject({
      number: 1,
      reading: { version: reading.version },
    });
    await membership.leave({ epoch: 'epocha', number: 1 });
    expect(await membership.read()).toMatchObject({
      leases: [],
      roster: { members: [], catalog: ['A'] },
    });
    expect((await membership.join(request)).number).toBe(2);
  });

  test('a renewal revives an expired lease, and leaves the roster out', async () => {
    const { membership } = await open();
    const { reading } = await membership.join(joinRequest('a', { leaseMs: 0 }));
    const silo = { epoch: 'epocha', number: 1 };
    expect((await membership.read()).leases).toHaveLength(1);
    const renewed = await membership.renew(silo, 600_000, 0.25, reading);
    expect(renewed.roster).toBeUndefined();
    expect(renewed.leases[0]?.load).toBe(0.25);
    expect(await membership.evict(silo)).toBe(false);
    expect((await membership.read({ ...reading, epoch: 'other' })).roster).toBeDefined();
  });

  test('eviction needs an expired lease, and is final', async () => {
    const { membership } = await open();
    const { reading } = await membership.join(joinRequest('a', { leaseMs: 0 }));
    const silo = { epoch: 'epocha', number: 1 };
    expect([await membership.evict(silo), await membership.evict(silo)]).toEqual([true, true]);
    await membership.describe(silo, 'back');
    const after = await membership.renew(silo, 600_000, 0, reading);
    expect(after).toMatchObject({ leases: [], roster: { counter: 1, members: [] } });
  });

  test('a silo describes itself anew', async () => {
    const { membership } = await open();
    const { reading } = await membership.join(joinRequest('a'));
    const info = '{"text":"\\"\0é😀"}';
    await membership.describe({ epoch: 'epocha', number: 1 }, info);
    expect((await membership.read(reading)).roster?.members).toEqual([{ number: 1, info }]);
  });

  test('a member takes names out of the catalog', async () => {
    const { membership } = await open();
    const { reading } = await membership.join(joinRequest('a', { names: ['A', 'B'] }));
    await membership.forget({ epoch: 'epocha', number: 2 }, ['B']);
    await membership.forget({ epoch: 'epocha', number: 1 }, ['A', 'C']);
    expect((await membership.read(reading)).roster?.catalog).toEqual(['B']);
  });

  test('a silo of another epoch cannot touch the member with its number', async () => {
    const { membership } = await open();
    const { reading } = await membership.join(joinRequest('a', { leaseMs: 0 }));
    const stranger = { epoch: 'past', number: 1 };
    await membership.renew(stranger, 600_000, 9, NO_STAMP);
    await membership.describe(stranger, 'changed');
    await membership.leave(stranger);
    expect(await membership.evict(stranger)).toBe(true);
    expect(await membership.read()).toEqual({ ...reading, now: expect.any(Number) });
  });

  test('an emptied store ends the epoch, and a join begins another', async () => {
    const store = await open();
    const old = await TestWriter.join(store, 'a');
    await old.apply(create('x'));
    await empty();
    expect(await old.apply(claim('x'), create('y'))).toEqual(['epochOver', 'epochOver']);
    expect(await store.membership.renew(old.incarnation, 1, 0, NO_STAMP)).toMatchObject({
      epoch: '',
      leases: [],
    });
    const fresh = await TestWriter.join(store, 'b');
    expect(fresh.incarnation).toEqual({ epoch: 'epochb', number: 1 });
    expect(await old.apply(claim('x'))).toEqual(['epochOver']);
    expect(await fresh.apply(claim('x'))).toEqual([granted(0)]);
    await old.sweepAll();
    expect(await fresh.apply(create('x', { token: 2 }))).toEqual(['refused']);
  });
}
