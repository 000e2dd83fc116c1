// Results as text: a table for the terminal, and the same in Markdown.

import { type Result, UNITS } from './rows.js';

export function number(value: number | undefined): string {
  return value?.toLocaleString('en-US', { maximumSignificantDigits: 3 }) ?? '-';
}

function verdict({ error, holds }: Result): string {
  if (error !== undefined) return 'FAILED';
  return holds === undefined ? '' : holds ? 'yes' : 'NO';
}

function cpu({ metric, figures = {} }: Result): string {
  // That trial's CPU time is of taking the steps.
  if (metric === 'resumeMs') return '';
  const { clientCpuUs, siloCpuUs, redisCpuUs } = figures;
  return clientCpuUs ? [clientCpuUs, siloCpuUs, redisCpuUs].map(number).join(' / ') : '';
}

const HEADINGS = ['Workload', 'Windrow', 'Against', 'Ratio', 'Target', 'Holds'];
const CPU_HEADING = 'CPU µs each: client / silo / store';

export function cells(result: Result): string[] {
  const { metric, against, ratio, target, limit } = result;
  const amount = (value: number | undefined): string =>
    value === undefined ? '-' : number(value) + UNITS[metric];
  const bound = limit === undefined ? '' : `≤ ${amount(limit)}`;
  return [
    amount(result.figures?.[metric]),
    against ? `${against.label}: ${amount(against.figure)}` : '',
    ratio === undefined ? '' : `${number(ratio)}×`,
    target === undefined ? bound : `≥ ${number(target)}×`,
    verdict(result),
    cpu(result),
  ];
}

/** Names every Node and number of runs, since saved rows may come from different invocations. */
export function method(results: Result[]): string {
  const all = (pick: (result: Result) => unknown): string =>
    [...new Set(results.filter(({ error }) => !error).map(pick))].join(' or ') || '-';
  return `Node ${all(({ node }) => node)}; runs of each: ${all(({ runs }) => runs.windrow.length)}.`;
}

export function table(results: Result[], firstColumn: 'name' | 'title'): string {
  const headings = [...HEADINGS, CPU_HEADING];
  const rows = results.map((result) => [result[firstColumn], ...cells(result)]);
  const widths = headings.map((heading, i) =>
    Math.max(heading.length, ...rows.map((row) => row[i]?.length ?? 0)),
  );
  return [headings, widths.map((width) => '-'.repeat(width)), ...rows]
    .map((row) => `| ${row.map((cell, i) => cell.padEnd(widths[i] ?? 0)).join(' | ')} |`)
    .join('\n');
}
