// A timeline's axis. One wait that dwarfs the rest is drawn short, so the rest can still be read.

/** A gap is folded if it takes more than this share of the whole. */
const FOLDED_SHARE_MIN = 0.8;
/** A shorter one is its children's work, which the moments leave out. */
const FOLDED_MS_MIN = 1_000;
const FOLD_PERCENT = 30;
/** With fewer moments there is no detail to make room for. */
const MOMENTS_MIN = 6;

export interface Axis {
  /** From 0 to 100. */
  percentAt(timeMs: number): number;
  /** The middle of the folded gap, if there is one. */
  foldPercent: number | undefined;
}

/** Runs from the first of the moments to the last. */
export function axisThrough(moments: number[]): Axis {
  const times = moments.toSorted((a, b) => a - b);
  const [startMs = 0] = times;
  const lengthMs = Math.max(1, (times.at(-1) ?? 0) - startMs);
  const gapsMs = times.map((time, index) => (times[index + 1] ?? time) - time);
  const gapMs = Math.max(...gapsMs);
  const isLong = gapMs > Math.max(FOLDED_MS_MIN, FOLDED_SHARE_MIN * lengthMs);
  const isFolded = times.length >= MOMENTS_MIN && isLong && gapMs < lengthMs;
  const gapStartMs = times[gapsMs.indexOf(gapMs)] ?? 0;

  const percentAt = (timeMs: number): number => {
    const passedMs = clamp(timeMs - startMs, lengthMs);
    if (!isFolded) return (100 * passedMs) / lengthMs;
    const inGapMs = clamp(timeMs - gapStartMs, gapMs);
    const outsideShare = (passedMs - inGapMs) / (lengthMs - gapMs);
    return (FOLD_PERCENT * inGapMs) / gapMs + (100 - FOLD_PERCENT) * outsideShare;
  };
  return { percentAt, foldPercent: isFolded ? percentAt(gapStartMs + gapMs / 2) : undefined };
}

function clamp(value: number, max: number): number {
  return Math.min(max, Math.max(0, value));
}
