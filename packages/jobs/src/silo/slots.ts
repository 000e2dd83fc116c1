// The attempts that this silo runs at once, and a bounded line of runs that wait for a turn.

import TinyQueue from 'tinyqueue';

export interface Claim {
  priority: number;
  order: number;
  onGrant: (() => void) | undefined;
}

/** Runs beyond this wait in the store. */
const WAITING_MAX = 4096;

function byTurn(a: Claim, b: Claim): number {
  return a.priority === b.priority ? a.order - b.order : b.priority - a.priority;
}

export class Slots {
  running = 0;
  waiting = 0;
  releases = 0;
  private line = new TinyQueue<Claim>([], byTurn);
  private arrivals = 0;
  private isGranting = false;

  constructor(
    readonly size: number,
    private readonly onRoom: () => void,
  ) {}

  get free(): number {
    return this.size - this.running;
  }

  get isFull(): boolean {
    return this.waiting >= WAITING_MAX;
  }

  /** A new run would start here about as soon as anywhere. */
  get isShort(): boolean {
    return this.waiting === 0;
  }

  tryTake(): boolean {
    if (this.running >= this.size) return false;
    this.running++;
    return true;
  }

  /** An attempt that resumes goes before those of its priority that have not begun. */
  wait(priority: number, isResuming: boolean, onGrant: () => void): Claim {
    const claim = { priority, order: this.arrivals++ - (isResuming ? 2 ** 52 : 0), onGrant };
    this.waiting++;
    this.line.push(claim);
    return claim;
  }

  withdraw(claim: Claim): void {
    claim.onGrant = undefined;
    this.waiting--;
    if (this.line.length > 2 * this.waiting + WAITING_MAX) {
      this.line = new TinyQueue(
        this.line.data.filter((it) => it.onGrant),
        byTurn,
      );
    }
  }

  release(): void {
    this.running--;
    this.releases++;
    if (this.isGranting) return;
    this.isGranting = true;
    while (this.waiting > 0 && this.running < this.size) {
      const { onGrant } = this.line.pop() as Claim;
      if (!onGrant) continue;
      this.waiting--;
      this.running++;
      onGrant();
    }
    this.isGranting = false;
    this.onRoom();
  }
}
