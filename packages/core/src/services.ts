/**
 * The application's dependencies, seen as `ctx.services`.
 *
 * @example
 * declare module 'windrow' {
 *   interface Services { gateway: PaymentGateway }
 * }
 */
// biome-ignore lint/suspicious/noEmptyInterface: applications augment it
export interface Services {}

/**
 * Whoever a gateway has signed in, seen as `ctx.user`.
 *
 * @example
 * declare module 'windrow' {
 *   interface User { rooms: string[] }
 * }
 */
export interface User {
  readonly id: string;
}

/** What `ctx.trigger` needs of a job: its name, and its input as a type. */
export interface Triggerable<Input> {
  readonly name: string;
  /** Never set. It carries the type. */
  readonly inputType?: (input: Input) => void;
}

/** How and when a run starts. */
export interface TriggerOptions {
  /** Unique in the cluster. While that run is retained, a repeat joins it. */
  id?: string | undefined;
  /** Joins an unfinished run of this job with the same key. */
  dedupe?: string | undefined;
  /**
   * Triggers of this job with this key make one run, with the last input, once there has been none
   * for so long. A trigger during that run makes another after it.
   */
  debounce?: { key: string; for: number | string } | undefined;
  /** At most 8. Children inherit them, and `jobs.list({ tags })` finds runs by them. */
  tags?: Readonly<Record<string, string>> | undefined;
  delay?: number | string | undefined;
  notBefore?: Date | number | undefined;
  /** Higher starts first, among runs that wait for a limit. */
  priority?: number | undefined;
  /** Canceled if not started by then. */
  notAfter?: Date | number | undefined;
  /** Canceled if not finished by then. */
  expiresAt?: Date | number | undefined;
  /** Seen as `ctx.headers`. */
  headers?: Readonly<Record<string, string>> | undefined;
}
