// An app that exports a gateway.

import { expose, Grain, grain, persistent, readOnly, StoredLog } from 'windrow';
import type { GatewayOptions } from 'windrow/gateway';
import { z } from 'zod';

@grain('Board')
export class Board extends Grain {
  @persistent @expose() notes = new StoredLog<unknown>();

  @expose(z.any()) pin(note: unknown): number {
    return this.notes.append(note);
  }

  @expose() @readOnly edition(): string {
    return 'first';
  }

  /** Holds its arguments, and those of the calls behind it. */
  @expose(z.any()) hang(_ballast: unknown): Promise<never> {
    return new Promise(() => {});
  }
}

export const gateway: GatewayOptions = {
  grains: [Board],
  authenticate: (id) => ({ id }),
  authorize: () => true,
};
