// Time and randomness are passed in, so that tests and the simulation can own them.

export interface Timer {
  cancel(): void;
}

export interface Clock {
  /** Milliseconds since 1970. */
  now(): number;
  /** Milliseconds from any origin. Never goes back. */
  monotonic(): number;
  /** Calls back once. The delay may be of any length, and the timer keeps no process alive. */
  after(delayMs: number, callback: () => void): Timer;
  /** Calls back after pending I/O has had its turn. */
  defer(callback: () => void): void;
}

export interface Random {
  /** From 0, inclusive, to 1, exclusive. Not for secrets. */
  fraction(): number;
  /** This many letters and digits, which cannot be guessed. */
  token(length: number): string;
}

/** Resolves after pending I/O has had its turn. */
export function pause(clock: Clock): Promise<void> {
  return new Promise((resolve) => clock.defer(resolve));
}

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}
