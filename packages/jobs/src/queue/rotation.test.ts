import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { mersenne } from 'pure-rand/generator/mersenne';
import { expect, test } from 'vitest';
import { rankOf } from './lane.js';
import { Key, Line, Rotation } from './rotation.js';

test('the next line is the best of those whose keys are open, as a search of all would find', () => {
  for (let seed = 1; seed <= 50; seed++) {
    const generator = mersenne(seed);
    const below = (count) => uniformInt(generator, 0, count - 1);
    const keysOf = (letter) =>
      Array.from({ length: 1 + below(20) }, (_, i) => new Key(letter + i, 0));
    const keys = [keysOf('c'), keysOf('r')];
    const pick = (items) => items[below(items.length)];
    const [rotation, lines] = [new Rotation(), new Set()];
    for (let step = 1; step <= 500; step++) {
      const lane = { firstRank: rankOf(below(2), false, step) };
      const added = new Line('', 0, lane, keys.map(pick));
      rotation.add(added);
      lines.add(added);
      const key = pick(pick(keys));
      key.isOpen = below(3) > 0;
      rotation.update(key);

      const standing = (line) => line.level * 1000 + Math.max(...line.keys.map((it) => it.turn));
      const open = [...lines].filter((line) => line.keys.every((it) => it.isOpen));
      const next = rotation.next(0);
      expect(next ? open.includes(next) && standing(next) : Infinity).toBe(
        Math.min(...open.map(standing)),
      );
      if (!next || below(4) === 0) continue;
      rotation.remove(next);
      lines.delete(next);
      for (const served of next.keys) {
        served.turn = step;
        rotation.update(served);
      }
    }
  }
});
