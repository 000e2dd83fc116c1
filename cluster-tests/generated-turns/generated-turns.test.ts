import { expect, test } from 'vitest';
import { playCases } from './cases.js';
import { generateProgram, generateSetting } from './generate.js';
import type { History } from './history.js';
import { judge } from './model/judge.js';
import { play } from './play.js';
import type { Program } from './program.js';

test('4,000 generated programs break no rule, and meet every situation', async () => {
  const lines: string[] = [];
  const print = (line: string) => void lines.push(line);
  const { failedCount, situations } = await playCases({ from: 1, count: 4_000, shown: 1, print });
  expect(failedCount, lines.join('\n')).toBe(0);
  expect(Object.keys(situations).length).toBeGreaterThan(15);
  expect(Object.entries(situations).filter(([, times]) => times < 10)).toEqual([]);
}, 180_000);

test('a cluster repeats exactly', async () => {
  const setting = { ...generateSetting(1), faults: [{ do: 'kill' as const, atMs: 40 }] };
  const programs = Array.from({ length: 50 }, (_, at) => generateProgram(at + 1, setting));
  const moments = async () => (await play(setting, programs)).histories.map((it) => it.moments);
  expect(await moments()).toEqual(await moments());
});

const DEPOSIT: Program = {
  isReentrant: false,
  actions: [
    {
      do: 'ask',
      atMs: 0,
      interception: {},
      repeats: [],
      task: {
        kind: 'keyed',
        mode: 'plain',
        isAsync: false,
        failures: 1,
        steps: [{ do: 'add', field: 'balance', amount: 100 }, { do: 'note' }],
      },
    },
  ],
};

test.each<[string, string, (history: History) => unknown]>([
  [
    'an effect that is lost',
    'lost',
    ({ stored }) => Object.assign(stored?.state ?? {}, { balance: 0 }),
  ],
  [
    'an effect applied twice',
    'half',
    ({ stored }) => Object.assign(stored?.state ?? {}, { balance: 200 }),
  ],
  ['a message that is lost', 'lost', ({ stored }) => stored?.notes.pop()],
  ['a message that comes twice', 'order', ({ stored }) => stored?.notes.push(...stored.notes)],
  ['a call with no answer', 'hang', ({ asks }) => delete asks[0]?.outcome],
])('the model notices %s', async (_, rule, spoil) => {
  const [history] = (await play({ ...generateSetting(1), faults: [] }, [DEPOSIT])).histories;
  expect(judge(history).violations).toEqual([]);
  spoil(history);
  expect(judge(history).violations.map((each) => each.rule)).toContain(rule);
});
