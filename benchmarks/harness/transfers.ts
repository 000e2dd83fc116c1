// Which accounts each transfer is between, for Windrow and its peer alike.

export const OPENING_BALANCE = 1_000_000;

export type Pair = (size: number) => [from: number, to: number];

const pick = (from: number, size: number): number =>
  from + Math.floor(Math.random() * (size - from));

export const anyTwo: Pair = (size) => {
  const from = pick(0, size);
  return [from, (from + pick(1, size)) % size];
};

export const toTheFirst: Pair = (size) => [pick(1, size), 0];
export const fromTheFirst: Pair = (size) => [0, pick(1, size)];
