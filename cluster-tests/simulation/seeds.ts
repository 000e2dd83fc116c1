// The range of seeds that a generator's command is asked to play.

import { parseArgs } from 'node:util';

export function seedsFromArguments(): [from: number, count: number] {
  const { values } = parseArgs({
    options: { from: { type: 'string', default: '1' }, count: { type: 'string', default: '100' } },
  });
  const [from, count] = [Number(values.from), Number(values.count)];
  if ([from, count].every(Number.isSafeInteger)) return [from, count];
  throw new Error('--from and --count take whole numbers.');
}
