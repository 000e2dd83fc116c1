// The grains that browsers reach.

import { expose, Grain, grain, PublicError, persistent, readOnly, StoredLog } from 'windrow';
import { z } from 'zod';

export const ROOM_NAME = /^[a-z0-9-]{1,24}$/;
const ROOMS_MAX = 50;
/** A page says that it is still there every ten seconds. */
const PRESENT_MS = 25_000;

export interface Message {
  from: string;
  text: string;
  at: Date;
}

@grain('Room')
export class Room extends Grain {
  @persistent @expose() messages = new StoredLog<Message>();
  @persistent presentUntil = new Map<string, number>();

  @expose(z.string().trim().min(1).max(2000)) post(text: string): void {
    this.messages.append({ from: this.ctx.user.id, text, at: this.ctx.now() });
  }

  @expose() @readOnly count(): number {
    return this.messages.length;
  }

  /** A page of history, oldest first. */
  @expose(z.int().min(0)) @readOnly async before(position: number): Promise<Message[]> {
    const entries = await this.messages.list({ to: position, reverse: true, limit: 30 });
    return entries.map(([, message]) => message).reverse();
  }

  @expose() @readOnly members(): string[] {
    return [...this.presentUntil.keys()].sort();
  }

  @expose() stay(): void {
    this.presentUntil.set(this.ctx.user.id, this.ctx.now().getTime() + PRESENT_MS);
    if (!this.ctx.reminders.get('sweep')) this.ctx.reminders.set('sweep', { every: '5s' });
  }

  @expose() leave(): void {
    this.presentUntil.delete(this.ctx.user.id);
  }

  override onReminder(): void {
    for (const [name, until] of this.presentUntil) {
      if (until < this.ctx.now().getTime()) this.presentUntil.delete(name);
    }
    if (this.presentUntil.size === 0) this.ctx.reminders.delete('sweep');
  }
}

@grain('Lobby')
export class Lobby extends Grain {
  @persistent names = ['general', 'random'];

  @expose() @readOnly rooms(): string[] {
    return this.names;
  }

  @expose(z.string().max(100)) add(title: string): string {
    const name = title.toLowerCase().replaceAll(' ', '-');
    if (!ROOM_NAME.test(name))
      throw new PublicError("A room's name has up to 24 letters and digits.");
    if (this.names.includes(name)) return name;
    if (this.names.length >= ROOMS_MAX) throw new PublicError('There are too many rooms.');
    this.names.push(name);
    return name;
  }
}
