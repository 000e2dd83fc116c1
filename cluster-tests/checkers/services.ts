// What the audited grains and jobs share.

import { setTimeout } from 'node:timers/promises';

/** What a simulation puts in `services`. Real processes need none of it. */
export interface AuditServices {
  pause?(delayMs: number): Promise<void>;
  /** An effect outside the cluster, which must never happen twice. */
  onEffect?(name: string): void;
  /** An attempt that must run alone begins (1) or ends (-1). */
  onAlone?(change: 1 | -1): void;
  isUpgraded?: boolean;
}

export interface Payment {
  id: number;
  from: string;
  to: string;
  amount: number;
}

export function servicesOf(ctx: { services: object }): AuditServices {
  return ctx.services;
}

export function pause(ctx: { services: object }, delayMs: number): Promise<void> {
  return (servicesOf(ctx).pause ?? setTimeout)(delayMs);
}
