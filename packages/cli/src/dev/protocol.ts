// What `windrow dev` and its silo processes say to each other.

import type { ClientOptions } from '#windrow';
import type { FailureReport } from '../failure.js';
import type { HostingFlags } from '../hosting.js';

/** The first message to a silo process. Any later one tells it to stop. */
export interface Launch {
  app: string;
  flags: HostingFlags;
  stopTimeoutMs: number;
  /** Set once an earlier silo's gateway has listened. */
  gatewayPort?: number;
}

/** The `@serializable` names of the app, once loaded; its gateway; how to reach its cluster. Or a failure. */
export type Report =
  | { classNames: string[] }
  | { gatewayUrl: string }
  | { options: ClientOptions }
  | { failure: FailureReport };
