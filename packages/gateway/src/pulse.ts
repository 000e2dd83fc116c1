// A gateway's one timer. Its limits are counted in beats, which excuses the process's own stalls.

export const BEAT_MS = 1_000;
/** How long the application's functions and schemas may take. */
const PATIENCE_BEATS = 10;

export class TookTooLong extends Error {}

export class Pulse {
  beats = 0;
  readonly #timer: NodeJS.Timeout;
  readonly #waits = new Set<{ until: number; expire(): void }>();

  constructor(onBeat: () => void) {
    this.#timer = setInterval(() => {
      this.beats += 1;
      for (const wait of this.#waits) {
        if (wait.until > this.beats) break;
        this.#waits.delete(wait);
        wait.expire();
      }
      onBeat();
    }, BEAT_MS).unref();
  }

  /** Rejects with `TookTooLong` after ten seconds. */
  bound<Value>(work: PromiseLike<Value>, what: string): Promise<Value> {
    return new Promise((resolve, reject) => {
      const expire = (): void => reject(new TookTooLong(`${what} took over ${PATIENCE_BEATS} s.`));
      const wait = { until: this.beats + PATIENCE_BEATS, expire };
      this.#waits.add(wait);
      void Promise.resolve(work)
        .then(resolve, reject)
        .then(() => this.#waits.delete(wait));
    });
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}

export function isThenable<Value>(value: Value | PromiseLike<Value>): value is PromiseLike<Value> {
  return typeof (value as PromiseLike<Value> | undefined)?.then === 'function';
}
