// An ordinary grain, which knows nothing of transactions.

import { Grain, grain, persistent, readOnly } from 'windrow';
import { OPENING_BALANCE } from '../harness/transfers.js';

@grain('Account')
export class Account extends Grain {
  @persistent cents = OPENING_BALANCE;

  withdraw(cents: number): void {
    if (cents > this.cents) throw new Error('Not enough money.');
    this.cents -= cents;
  }

  deposit(cents: number): void {
    this.cents += cents;
  }

  @readOnly balance(): number {
    return this.cents;
  }
}
