// A local child is created in the batch that stores its parent's step, and depends on that commit.

import { expect, test } from 'vitest';
import type { Batch, Operation, Outcome } from '#core';
import { delegate } from '../checkers/app.js';
import { recordsOf, stage } from './stage.js';

type Fault = (batch: Batch, apply: (batch: Batch) => Promise<Outcome[]>) => Promise<Outcome[]>;

const isRider = (operation: Operation) => operation.kind === 'commit' && operation.isConditional;
const unknown = ({ operations }: Batch): Outcome[] => operations.map(() => 'unknown');

const FAULTS: Record<string, Fault> = {
  'nothing goes wrong': (batch, apply) => apply(batch),
  'the batch is lost': async (batch) => unknown(batch),
  'the reply is lost': (batch, apply) => apply(batch).then(() => unknown(batch)),
  "the parent's commit is refused": (batch, apply) => {
    const operations = batch.operations.map((it) => (isRider(it) ? it : { ...it, number: 99 }));
    return apply({ ...batch, operations });
  },
  "the child's commit is refused": (batch, apply) => {
    const operations = batch.operations.map((it) => (isRider(it) ? { ...it, number: 99 } : it));
    return apply({ ...batch, operations });
  },
};

test.each(Object.entries(FAULTS))('a child runs once when %s', async (_, fault) => {
  const effects: string[] = [];
  await stage(
    async (cluster, wait) => {
      await cluster.addSilo();
      const { client } = await cluster.addClient();
      const apply = cluster.store.apply.bind(cluster.store);
      const ridden: Batch[] = [];
      cluster.store.apply = (batch) =>
        batch.operations.some(isRider) && ridden.push(batch) === 1
          ? fault(batch, apply)
          : apply(batch);
      expect(await client.jobs.run(delegate, { id: 7, witness: 'w' })).toBe(-7);
      await wait(5_000);
      expect(ridden[0]?.operations.map(isRider)).toEqual([false, true]);
      expect(recordsOf(cluster, '$run')).toHaveLength(2);
    },
    (name) => effects.push(name),
  );
  expect(effects).toEqual(['w/7']);
});
