// The audited application. A silo process hosts what this module exports; see index.ts.

import { Account, OpenRegister, Register, Ticker } from './grains.js';
import * as all from './jobs.js';
import { Purse, settle, Teller } from './purses.js';

export * from './grains.js';
export * from './jobs.js';
export { Purse, Teller } from './purses.js';
export type { AuditServices, Payment } from './services.js';

export const grains = [Register, OpenRegister, Account, Ticker, Purse, Teller];
export const jobs = [
  ...[all.once, all.square, all.double, all.alone, all.fanOut],
  ...[all.pay, all.escrow, all.countdown, all.stumble, all.recite, all.family, all.delegate],
  ...[all.remit, all.relapse, settle],
];
