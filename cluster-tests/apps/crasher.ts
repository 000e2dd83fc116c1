// A grain that has nothing stored, and kills its own silo.

import { Grain, grain } from 'windrow';

@grain('Crasher')
export class Crasher extends Grain {
  crash(): void {
    process.kill(process.pid, 'SIGKILL');
  }

  greet(): string {
    return 'hello';
  }
}
