// What a run needs before it may work: a permit from its queue if it has one, then a slot here.

import { ignore } from '#core';
import type { Request } from '#runtime/extension';
import type { Definition } from '../definition.js';
import { haveSameKeys, keysOfLine, lineOf, spareLineOf } from '../line-id.js';
import { FOREVER, QUEUE } from '../names.js';
import type { Application, Encoded, Offer, Started } from '../protocol.js';
import { decode } from '../values.js';
import type { Claim } from './slots.js';
import type { StoredRun } from './stored-run.js';

const APPLY_AGAIN_MS = 500;

export class Admission {
  /** This silo took it from the backlog, so it doesn't go back to the end of that. */
  isTaken = false;
  /** Its place in the line for a slot. */
  claim?: Claim;
  /**
   * The queue's held calls, whose answers give the permit back. A queue that moves asks again, and
   * its old call may arrive after the new, so none can be told to be the stale one.
   */
  permit?: Request[];
  private hasSlot = false;
  private isPermitUsed = false;
  private appliedTicket?: string;
  /** A trigger whose answer waits for the slot. */
  private paced?: () => void;
  /** Parked by a silo that its peers may no longer ask for news. Only a wake time would tell. */
  private isUnannounced = false;
  /** The line that this silo's code gives that input, and why, if it is the spare one. */
  private keyed?: [input: Encoded, line: string, error?: Error];

  constructor(
    private readonly stored: StoredRun<'isParked' | 'ticket' | 'place' | 'startedWith'>,
  ) {}

  /** Something in memory alone would be lost with this silo. */
  get isBusy(): boolean {
    const { ticket, place, isParked } = this.stored.record;
    const isApplying = ticket !== undefined && !place && !this.permit && !isParked;
    return isApplying || this.isUnannounced || this.claim !== undefined;
  }

  /** Why the job's code gives no key for the run's input, if so. */
  get keyError(): Error | undefined {
    return this.line === '' ? undefined : this.keyed?.[2];
  }

  private get line(): string {
    const { definition, record, codec, host } = this.stored;
    const { job, input } = record;
    const keying = definition?.keying;
    if (!keying) return '';
    if (this.keyed?.[0] === input) return this.keyed[1];
    try {
      this.keyed = [input, lineOf(job, keying, () => decode(codec, input, host))];
    } catch (error) {
      this.keyed = [input, spareLineOf(keying), error as Error];
    }
    return this.keyed[1];
  }

  /** True if the run may work now. Otherwise it is advanced when it may. */
  request(definition: Definition, isResuming: boolean, canPark: boolean): boolean {
    const { silo, record } = this.stored;
    const { gate, queue, limits } = definition;
    // A deploy has moved the job to another queue, or taken its limits away.
    if (record.place && record.place[0] !== gate) this.releasePermit();
    const isLimited = !isResuming || queue || limits.concurrency || limits.byKey?.concurrency;
    if (gate !== undefined && !this.permit && isLimited) {
      this.apply(definition, isResuming);
      return false;
    }
    if (this.takeSlot()) {
      // A rate limit counts from here. If this is lost, it counts when the permit goes back.
      const [, permitId, isCounted] = (this.permit?.[0]?.args ?? []) as Offer | [];
      if (isCounted && !this.isPermitUsed) {
        this.stored.set('startedWith', permitId);
        this.tell(gate, 'started', permitId);
      }
      this.isPermitUsed = true;
      this.unpark();
      return true;
    }
    // A draining silo takes nothing from the backlog.
    const mayPark = canPark && !this.claim && !silo.isDraining;
    const isCrowded =
      silo.slots.isFullFor(record.priority) || silo.backlog.comesBefore(record.priority);
    if (mayPark && (record.isParked || (isCrowded && !this.isTaken))) this.park();
    else this.waitForSlot(record.priority, isResuming);
    return false;
  }

  takeSlot(): boolean {
    this.hasSlot ||= !this.claim && this.stored.silo.slots.tryTake();
    return this.hasSlot;
  }

  waitForSlot(priority: number, isResuming: boolean): void {
    this.unpark();
    const party = this.line && keysOfLine(this.line)[0];
    this.claim ??= this.stored.silo.slots.wait(priority, isResuming, party as string, () => {
      this.claim = undefined;
      this.hasSlot = true;
      this.stored.driver.advance();
    });
  }

  /** Answers a trigger: at once, unless the pacer would have it wait. */
  accept(request: Request, started: Started): void {
    const { silo } = this.stored;
    if (silo.slots.free > 0 || this.paced || !silo.pacer.isQuick) request.resolve(started);
    else {
      this.paced = () => request.resolve(started);
      silo.pacer.limit(() => this.answerTrigger());
    }
  }

  answerTrigger(): void {
    this.paced?.();
    this.paced = undefined;
  }

  /** Leaves the run in the store, for any silo that has its job and a free slot. */
  park(): void {
    const { stored } = this;
    this.releaseSlot();
    if (stored.record.isParked) return;
    stored.set('isParked', true);
    this.isUnannounced = !stored.host.holdsLease;
    stored.activation.whenDurable(() => {
      if (this.isUnannounced) stored.driver.nudge();
      this.isUnannounced = false;
      stored.silo.news.noteParked(stored.record.job);
      stored.silo.backlog.notice(stored.record.priority);
    });
  }

  unpark(): void {
    if (this.stored.record.isParked) this.stored.set('isParked', undefined);
  }

  /** The queue offers a permit, or after a failure asks again about one that it gave. */
  offer(request: Request): void {
    const [ticket, , , line] = request.args as Offer;
    const { record, definition } = this.stored;
    // A deploy has changed its keys or its queue since it applied, so it applies again.
    const isOutdated =
      line === false || (definition !== undefined && !haveSameKeys(line, this.line));
    if (ticket !== record.ticket || (isOutdated && this.permit)) {
      this.giveBack(request);
      return;
    }
    this.permit = [...(this.permit ?? []), request];
    if (isOutdated) this.releasePermit();
  }

  releaseSlot(): void {
    const { claim, hasSlot } = this;
    this.claim = undefined;
    this.hasSlot = false;
    if (claim) this.stored.silo.slots.withdraw(claim);
    if (hasSlot) this.stored.silo.slots.release();
  }

  releasePermit(): void {
    const { stored, permit } = this;
    const { ticket, place } = stored.record;
    if (ticket === undefined) return;
    stored.set('ticket', undefined);
    stored.set('place', undefined);
    for (const offer of permit ?? []) this.giveBack(offer);
    // If this is lost, the run is offered a permit in its turn, and declines it.
    if (place && !permit) this.tell(place[0], 'withdraw', place[1]);
    this.permit = undefined;
    this.isPermitUsed = false;
  }

  release(): void {
    this.unpark();
    this.releasePermit();
    this.releaseSlot();
  }

  /** Gives a permit back, and says whether it has started an attempt, also one before a crash. */
  private giveBack(offer: Request): void {
    offer.resolve(offer.args[1] === this.stored.record.startedWith);
  }

  private tell(gate = '', method: string, argument: unknown): void {
    const { activation, host } = this.stored;
    activation.whenDurable(() => void host.call(QUEUE, gate, method, [argument]).catch(ignore));
  }

  private apply({ name: job, gate = '', limits }: Definition, isResuming: boolean): void {
    const { stored } = this;
    const { id: runId, activation, host, record } = stored;
    const { ticket = stored.gateway.ids.next(), priority } = record;
    this.unpark();
    stored.set('ticket', ticket);
    if (record.place || this.appliedTicket === ticket) return;
    this.appliedTicket = ticket;
    const { line } = this;
    const application: Application = { runId, job, ticket, priority, isResuming, limits, line };
    const onPlaced = (row: unknown): void => {
      // It is told of no place if its permit is on the way.
      if (row === undefined || (record.ticket === ticket && this.permit)) return;
      if (record.ticket === ticket) stored.set('place', [gate, row as string]);
      else host.call(QUEUE, gate, 'withdraw', [row]).catch(ignore);
      stored.driver.advance();
    };
    const send = (): void => {
      if (!activation.isOpen || record.ticket !== ticket) return;
      const placing = host.call(QUEUE, gate, 'apply', [application], { timeoutMs: FOREVER });
      placing.then(onPlaced, () => host.systemClock.after(APPLY_AGAIN_MS, send));
    };
    activation.whenDurable(send);
  }
}
