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
