// A live chart of two series of the overview's samples. Its legend follows the pointer.
// A line has a gap where anything did not answer. What the rest of the silos said is dashed there.

import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import type { Figures, Sample } from '../../src/wire.js';
import { clockTime } from '../format.js';

/** A canvas does not follow the theme, so these read well on both backgrounds. */
const COLORS = { main: '#14a394', warning: '#d99114', bad: '#e5565b', axis: '#80878f' };
const HEIGHT_PIXELS = 150;
const WINDOW_MIN_SECONDS = 60;

type Line = [label: string, field: keyof Figures, tone: 'main' | 'warning' | 'bad'];

interface ChartProps {
  title: string;
  samples: Sample[];
  lines: Line[];
  format: (value: number) => string;
}

export function Chart({ title, samples, lines, format }: ChartProps): VNode {
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const [pointedAt, point] = useState<number | null>(null);

  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    const chart = new uPlot(optionsOf(lines, format, point), [[]], element);
    plot.current = chart;
    const observer = new ResizeObserver(() =>
      chart.setSize({ width: element.clientWidth, height: HEIGHT_PIXELS }),
    );
    observer.observe(element);
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, []);
  useEffect(() => {
    const columnOf = (field: keyof Figures, isPartial: boolean): (number | null)[] =>
      samples.map((sample) =>
        isPartial === (sample.missing !== null) ? (sample[field] ?? null) : null,
      );
    const columns = seriesOf(lines).map(([[, field], isPartial]) => columnOf(field, isPartial));
    plot.current?.setData([samples.map(({ at }) => at / 1_000), ...columns]);
  }, [samples]);

  const shown = samples.at(pointedAt ?? -1);
  return (
    <section class="card chart" aria-label={title}>
      <div class="legend">
        <h2>{title}</h2>
        {pointedAt !== null && shown && <span class="note">{clockTime(shown.at)}</span>}
        {shown?.missing && (
          <span data-status="warn" title={`No answer from ${shown.missing}`}>
            {shown.callsPerSecond === undefined ? 'no data' : 'partial'}
          </span>
        )}
        {lines.map(([label, field, tone]) => (
          <span key={label}>
            <i style={{ background: COLORS[tone] }} />
            <span class="note">{label}</span> <b>{formatted(shown?.[field], format)}</b>
          </span>
        ))}
      </div>
      <div ref={holder} class="plot" />
    </section>
  );
}

/** Reversed, so that the first line is drawn on top. */
function seriesOf(lines: Line[]): [Line, isPartial: boolean][] {
  return lines.toReversed().flatMap((line): [Line, boolean][] => [
    [line, true],
    [line, false],
  ]);
}

function formatted(value: number | null | undefined, format: ChartProps['format']): string {
  return typeof value === 'number' ? format(value) : '–';
}

function optionsOf(
  lines: Line[],
  format: ChartProps['format'],
  point: (index: number | null) => void,
): uPlot.Options {
  const axis = { stroke: COLORS.axis, font: '11px system-ui, sans-serif', ticks: { show: false } };
  return {
    width: 0,
    height: HEIGHT_PIXELS,
    padding: [10, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    hooks: { setCursor: [(chart) => point(chart.cursor.idx ?? null)] },
    scales: {
      x: {
        range: ({ data: [times] }) => {
          const end = times[times.length - 1] ?? Date.now() / 1_000;
          return [Math.min(times[0] ?? end, end - WINDOW_MIN_SECONDS), end];
        },
      },
      y: { range: (_chart, _min, max) => [0, max > 0 ? max * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 90,
        grid: { show: false },
        values: (_chart, ticks) => ticks.map((seconds) => clockTime(seconds * 1_000)),
      },
      {
        ...axis,
        size: 58,
        space: 32,
        grid: { stroke: `${COLORS.axis}26`, width: 1 },
        values: (_chart, ticks) => ticks.map((tick) => format(tick)),
      },
    ],
    series: [
      {},
      ...seriesOf(lines).map(([[, , tone], isPartial]) => ({
        stroke: COLORS[tone],
        dash: isPartial ? [3, 4] : undefined,
        fill: tone === 'main' && !isPartial ? `${COLORS[tone]}1c` : undefined,
        width: 1.5,
        points: {
          show: false,
          filter: loneValues,
          size: 5,
          fill: isPartial ? 'transparent' : COLORS[tone],
        },
      })),
    ],
  };
}

/** A value between two gaps makes no line, so it is drawn as a point. */
function loneValues({ data }: uPlot, series: number): number[] {
  const values = data[series] ?? [];
  const has = (index: number): boolean => typeof values[index] === 'number';
  return [...values.keys()].filter((index) => has(index) && !has(index - 1) && !has(index + 1));
}
