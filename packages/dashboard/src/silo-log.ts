// The record of silos that join and go. Only the peer that evicts a silo knows that it died, and that
// peer may die too. So one has left only if it was seen to, or no peer can have evicted it.

import type { SiloInfo, SiloStats } from '#windrow';
import type { SiloEvent } from './wire.js';

const EVENTS_MAX = 50;

export class SiloLog {
  /** Newest first. */
  events: SiloEvent[] = [];
  #before: SiloInfo[] = [];
  readonly #unheard = new WeakMap<SiloEvent, Set<string>>();

  /** `answers` were asked for after `silos` was read. */
  note(at: number, silos: SiloInfo[], answers: SiloStats[]): void {
    const [was, is] = [idsOf(this.#before), idsOf(silos)];
    const joins = silos
      .filter(({ id }) => !was.has(id))
      .map(({ id, startedAt }): SiloEvent => ({ at: +startedAt, siloId: id, kind: 'joined' }));
    const peers = [...this.#before, ...silos];
    const departures = this.#before
      .filter(({ id }) => !is.has(id))
      .map((silo) => this.#departure(at, silo, peers));
    this.#before = silos;
    this.events = [...joins, ...departures, ...this.events]
      .sort((a, b) => b.at - a.at)
      .slice(0, EVENTS_MAX);
    for (const event of this.events) this.#judge(event, answers);
  }

  #departure(at: number, { id, status }: SiloInfo, peers: SiloInfo[]): SiloEvent {
    if (status === 'unresponsive') return { at, siloId: id, kind: 'died' };
    const event: SiloEvent = { at, siloId: id, kind: 'gone' };
    const witnesses = status === 'draining' ? [] : peers.filter((peer) => peer.id !== id);
    this.#unheard.set(event, idsOf(witnesses));
    return event;
  }

  #judge(event: SiloEvent, answers: SiloStats[]): void {
    const unheard = this.#unheard.get(event);
    if (unheard === undefined || event.kind === 'died') return;
    for (const { id } of answers) unheard.delete(id);
    if (answers.some(({ evicted }) => evicted.includes(event.siloId))) event.kind = 'died';
    else if (unheard.size === 0 || answers.some(({ left }) => left.includes(event.siloId)))
      event.kind = 'left';
  }
}

function idsOf(silos: SiloInfo[]): Set<string> {
  return new Set(silos.map(({ id }) => id));
}
