// What the image hosts. `windrow silo` finds every grain and job that this module exports.

import { Grain, grain, job, persistent } from 'windrow';

@grain('Counter')
export class Counter extends Grain {
  @persistent total = 0;

  add(amount: number): number {
    this.total += amount;
    return this.total;
  }
}

export const greet = job('Greet', async (_ctx, name: string): Promise<string> => `Hello, ${name}`);
