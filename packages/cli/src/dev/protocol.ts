// What `windrow dev` and its silo processes say to each other.

import type { ClientOptions } from '#windrow';
import type { FailureReport } from '../failure.js';
import type { HostingFlags } from '../hosting.js';

/** The first message to a silo process. Any later one tells it to stop. */
export interface Launch {
  app: string;
  flags: HostingFlags;
  stopTimeoutMs: number;
}

/** That the app has loaded; then how to reach its cluster. Or why it did not start. */
export type Report = { hasLoaded: true } | { options: ClientOptions } | { failure: FailureReport };
