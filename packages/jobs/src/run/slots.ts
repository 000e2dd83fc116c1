// The attempts that this silo runs at once, and a bounded line of runs that wait for a turn.

export type Claim = { rank: number; party: string; onGrant(): void };

/** A run with this many ahead of it waits in the store. */
const WAITING_MAX = 4096;
const WAITING_OF_ALL_PRIORITIES_MAX = 4 * WAITING_MAX;

/** Parties take turns, and each one's claims go in their order of arrival. */
class Line {
  size = 0;
  private readonly parties = new Map<string, Set<Claim>>();

  add(claim: Claim): void {
    this.parties.set(claim.party, (this.parties.get(claim.party) ?? new Set<Claim>()).add(claim));
    this.size++;
  }

  /** Tells whether it was there. */
  delete(claim: Claim): boolean {
    const claims = this.parties.get(claim.party);
    if (!claims?.delete(claim)) return false;
    if (claims.size === 0) this.parties.delete(claim.party);
    this.size--;
    return true;
  }

  /** Gives the claim whose turn it is, and sends its party to the back. */
  next(): Claim {
    const [party, claims] = this.parties.entries().next().value as [string, Set<Claim>];
    if (this.parties.size > 1 && this.parties.delete(party)) this.parties.set(party, claims);
    return claims.values().next().value as Claim;
  }
}

export class Slots {
  running = 0;
  waiting = 0;
  releases = 0;
  /** By rank. */
  private readonly lines = new Map<number, Line>();
  private isGranting = false;

  constructor(
    readonly size: number,
    private readonly onRoom: () => void,
  ) {}

  get free(): number {
    return this.size - this.running;
  }

  isFullFor(priority: number): boolean {
    return (
      this.waiting >= WAITING_OF_ALL_PRIORITIES_MAX || this.waitingFrom(priority) >= WAITING_MAX
    );
  }

  /** How many would go before a new run of this priority. */
  waitingFrom(priority: number): number {
    let total = 0;
    for (const [rank, line] of this.lines) if (rank >= priority) total += line.size;
    return total;
  }

  tryTake(): boolean {
    if (this.free <= 0) return false;
    this.running++;
    return true;
  }

  /** An attempt that resumes goes before those of its priority that have not begun. */
  wait(priority: number, isResuming: boolean, party: string, onGrant: () => void): Claim {
    const claim = { rank: priority + (isResuming ? 0.5 : 0), party, onGrant };
    const line = this.lines.get(claim.rank) ?? new Line();
    this.lines.set(claim.rank, line);
    line.add(claim);
    this.waiting++;
    return claim;
  }

  withdraw(claim: Claim): void {
    const line = this.lines.get(claim.rank);
    if (line?.delete(claim)) this.waiting--;
    if (line?.size === 0) this.lines.delete(claim.rank);
  }

  release(): void {
    this.running--;
    this.releases++;
    if (this.isGranting) return;
    this.isGranting = true;
    while (this.waiting > 0 && this.tryTake()) {
      const claim = (this.lines.get(Math.max(...this.lines.keys())) as Line).next();
      this.withdraw(claim);
      claim.onGrant();
    }
    this.isGranting = false;
    this.onRoom();
  }
}
