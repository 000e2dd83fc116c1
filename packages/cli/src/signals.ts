// Waits to be told to stop.

import { constants } from 'node:os';

const SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** A wrapper such as npm passes on the Ctrl-C that this process has already had. */
const ECHO_MS = 1_000;

/** The shell's convention for a process that a signal ended. */
export function exitCodeOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Resolves at the first SIGINT or SIGTERM. A later SIGINT ends the process at once. */
export function stopSignal(): Promise<NodeJS.Signals> {
  let firstAt: number | undefined;
  return new Promise((resolve) => {
    for (const signal of SIGNALS) {
      process.on(signal, () => {
        firstAt ??= performance.now();
        const isInsisting = signal === 'SIGINT' && performance.now() - firstAt > ECHO_MS;
        if (isInsisting) process.exit(exitCodeOf(signal));
        resolve(signal);
      });
    }
  });
}
