import { expect, test } from 'vitest';
import type { SiloInfo, SiloStats } from '#windrow';
import { SiloLog } from './silo-log.js';

const silo = (id: string, status = 'active') =>
  ({ id, status, startedAt: new Date(0) }) as SiloInfo;
const says = (id: string, told = {}) =>
  ({ id, evicted: [], left: [], ...told }) as unknown as SiloStats;

test.each<[string, string, SiloStats[], string]>([
  ['its evictor says so', 'active', [says('b', { evicted: ['a'] })], 'died'],
  ['its lease had expired, though its evictor is lost', 'unresponsive', [], 'died'],
  ['a peer saw it leave', 'active', [says('b', { left: ['a'] })], 'left'],
  ['no peer evicted it', 'active', [says('b'), says('c')], 'left'],
  ['a peer that may have evicted it is silent', 'active', [says('b')], 'gone'],
])('a silo goes, and %s', (_, status, answers, kind) => {
  const [log, peers] = [new SiloLog(), [silo('b'), silo('c')]];
  log.note(1, [silo('a', status), ...peers], []);
  log.note(2, peers, answers);
  expect(log.events[0]).toEqual({ at: 2, siloId: 'a', kind });
});
