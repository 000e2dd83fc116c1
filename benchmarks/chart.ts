// Draws each ratio to a peer as a bar from 1×, on a logarithmic scale, with its target marked.

import type { Result } from './rows.js';
import { number } from './tables.js';

const [WIDTH, LEFT, RIGHT, TOP, ROW] = [900, 350, 760, 56, 28];

const STYLE = `
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .quiet { fill: #59636e } .grid { stroke: #d1d9e0 } .target { stroke: #1f2328 }
.holds { fill: #2a7f62 } .misses { fill: #c9822b }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .quiet { fill: #9198a1 }
  .grid { stroke: #3d444d } .target { stroke: #f0f6fc }
}`;

function text(x: number, y: number, words: string, attributes = ''): string {
  const escaped = words.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  return `<text x="${x}" y="${y}" ${attributes}>${escaped}</text>`;
}

export function chart(results: Result[]): string {
  const powers = results.flatMap(({ ratio = 1, target = 1 }) => [ratio, target].map(Math.log10));
  const [low, high] = [Math.floor(Math.min(0, ...powers)), Math.ceil(Math.max(1, ...powers))];
  const x = (ratio: number): number =>
    Math.round(LEFT + ((Math.log10(ratio) - low) / (high - low)) * (RIGHT - LEFT));
  const bottom = TOP + results.length * ROW;
  const heading = 'How many times faster Windrow is than the best peer';
  const parts = [
    `<title>${heading}</title><style>${STYLE}</style>`,
    `<rect class="page" width="100%" height="100%"/>`,
    text(12, 24, heading, 'style="font-weight: 600"'),
    text(12, 42, 'The scale is logarithmic, and a tick marks the target.', 'class="quiet"'),
  ];
  for (let power = low; power <= high; power++) {
    const at = x(10 ** power);
    parts.push(`<path class="grid" d="M${at} ${TOP}V${bottom}"/>`);
    parts.push(
      text(at, bottom + 16, `${number(10 ** power)}×`, 'class="quiet" text-anchor="middle"'),
    );
  }
  for (const [i, { title, ratio = 1, target = 1, against, holds }] of results.entries()) {
    const y = TOP + i * ROW;
    const [from, width] = [Math.min(x(1), x(ratio)), Math.abs(x(ratio) - x(1))];
    parts.push(
      text(12, y + 18, title),
      `<rect class="${holds ? 'holds' : 'misses'}" x="${from}" y="${y + 6}" width="${width}" height="16"/>`,
      `<path class="target" stroke-width="2" d="M${x(target)} ${y + 3}v22"/>`,
      text(RIGHT + 16, y + 18, `${number(ratio)}× ${against?.label}`),
    );
  }
  const size = `viewBox="0 0 ${WIDTH} ${bottom + 28}" width="${WIDTH}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" role="img" ${size}>\n${parts.join('\n')}\n</svg>\n`;
}
