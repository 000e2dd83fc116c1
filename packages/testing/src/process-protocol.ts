// What a `ProcessCluster` and its silo processes say to each other.

import type { SiloOptions, StopOptions } from '#windrow';

export type Command =
  | { kind: 'start'; module: string; options: SiloOptions }
  | { kind: 'stop'; options: StopOptions | undefined }
  | { kind: 'freeze' }
  | { kind: 'memory' };

export type Report =
  | { kind: 'joined'; id: string }
  | { kind: 'failed'; name: string; error: Error }
  | { kind: 'frozen' }
  | { kind: 'thawed' }
  | { kind: 'memory'; usage: NodeJS.MemoryUsage };
