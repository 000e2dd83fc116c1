// Gives out the permits of a named queue, or of a job that has limits and no queue.
//
// A permit is a held call from the queue to the run, which answers when it is done with it. The
// runtime sends that call again through any failure, so a permit lapses with its holder's attempt.

import { ignore, packRecord, QuarantinedError } from '#core';
import type { ExtensionHost, Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { keysOfLine } from '../line-id.js';
import { FOREVER, JOB_PREFIX, RUN } from '../names.js';
import { Pacer } from '../pacer.js';
import type { Application, Offer } from '../protocol.js';
import { Aborter } from '../signals.js';
import { packVersioned } from '../stored/record.js';
import { Gridlock, type Loan } from './gridlock.js';
import type { QueueHost } from './keys.js';
import { rankOf } from './lane.js';
import { Member } from './member.js';
import { countStart, nextStartAt } from './rate.js';
import { KINDS, type Kind, type Line, precedes } from './rotation.js';
import type { Holder, JobState, QueueState } from './state.js';
import { HOLDER_ROWS, keyingsOf, limitsOf, readHolders, slotsOf, unpackQueue } from './state.js';

type Place = [index: string, kind: string, rank: string, line?: string];

const OFFER_AGAIN_MS = 1000;
/** A queue with more lines than this stays in memory, or a new key would wait while it loads. */
const QUICK_LOAD_LINES_MAX = 1000;
const STAY_MS = 7 * 24 * 3600_000;

export class Queue implements SystemGrain {
  private readonly state: QueueState;
  private readonly members: Member[] = [];
  private readonly closing = new Aborter();
  private readonly loans = new Set<Loan>();
  /** By the permit's row: what to call once it is known whether that attempt has started. */
  private readonly starters = new Map<string, (hasStarted: boolean) => void>();
  /** By rank: applications that have not been told their place. */
  private readonly unanswered = new Map<string, Request>();
  private readonly pacer: Pacer;
  private readonly gridlock: Gridlock;
  private readonly shared: QueueHost;
  /** Reads of windows, and sweeps. Other keys go on meanwhile. */
  private readonly errands = new Set<Promise<unknown>>();
  private silos: unknown;
  private slots = 1;
  /** No permit is given until it is known who is next. */
  private isReading = true;
  private isWakeDue = false;

  constructor(
    private readonly host: ExtensionHost,
    private readonly activation: SystemActivation,
    stored: Uint8Array | undefined,
  ) {
    this.state = unpackQueue(stored);
    this.pacer = new Pacer(host.systemClock);
    this.gridlock = new Gridlock(host, activation.key, this.loans, this);
    const awaitWork = (work: Promise<unknown>): void => {
      this.errands.add(work);
      work.then(() => {
        this.errands.delete(work);
        activation.changed();
        this.nudge();
      }, ignore);
    };
    this.shared = { rows: activation.rows, now: () => host.clock.now(), await: awaitWork };
    for (const job of this.state.jobs) this.addMember(job, false);
  }

  async start(): Promise<void> {
    const { rows } = this.activation;
    const hasHolders = this.state.running > 0 || this.state.hasRecalls;
    const holders = hasHolders ? await readHolders((query) => rows.list(query)) : [];
    await Promise.all(this.members.map((member) => member.load()));
    const offers = holders.map(([key, holder]) => this.lend(key, holder));
    // A start can be counted only in a window that has been read.
    await Promise.all(this.errands);
    for (const offer of offers) this.activation.whenDurable(offer);
    this.isReading = false;
    this.wake();
  }

  receive(request: Request): void {
    const [argument] = request.args;
    if (request.method === 'apply') this.enqueue(request, argument as Application);
    else if (request.method === 'withdraw') this.withdraw(argument as string);
    else if (request.method === 'started') this.starters.get(argument as string)?.(true);
    else if (request.method === 'pause') this.state.isPaused = argument as boolean;
    this.activation.changed();
    this.nudge();
    if (request.method !== 'apply') request.resolve(undefined);
  }

  save(): Uint8Array {
    this.state.running = this.loans.size;
    this.state.hasRecalls = this.members.some(({ recalls }) => recalls > 0);
    return packVersioned(this.state);
  }

  closed(): void {
    this.closing.abort(new Error('The queue has closed.'));
  }

  /** Gives out all the permits that it can. */
  wake(): void {
    const { activation, members } = this;
    if (!activation.isOpen || this.isReading) return;
    this.readSilos();
    const now = this.host.clock.now();
    for (const { keys } of members) keys.advance(now);
    let wakeAt = FOREVER;
    while (!this.readLanes()) {
      if (this.recall()) continue;
      const next = this.choose(now);
      if (typeof next === 'object') this.grant(...next);
      else {
        wakeAt = members.reduce((at, { keys }) => Math.min(at, keys.dueAt), next);
        break;
      }
    }
    activation.setWake(wakeAt === FOREVER ? undefined : wakeAt);
    const hasOffers = this.loans.size > 0 || members.some(({ recalls }) => recalls > 0);
    activation.setWorking(hasOffers || this.isReading || this.errands.size > 0);
    if (members.some(({ lineCount }) => lineCount > QUICK_LOAD_LINES_MAX))
      activation.setIdleTimeout(STAY_MS);
    void this.gridlock.watch();
  }

  /** Runs wait for permits to come back. */
  get isBlocked(): boolean {
    if (!this.activation.isOpen || this.state.isPaused) return false;
    return this.members.some(
      (it) => it.keys.full.size > 0 || (this.isFull(it) && (it.hasWaiters(0) || it.hasWaiters(1))),
    );
  }

  /** What holds up the run at this place, unless any permit may: the `share` of those that do. */
  shareAwaitedAt(place: string): string | undefined {
    const [index, , , line] = place.split('/') as Place;
    const member = this.members[Number(index)];
    return !line || !member || this.isFull(member) ? undefined : shareOf(member, line);
  }

  /** One pass serves all that arrive together. */
  private nudge(): void {
    if (this.isWakeDue) return;
    this.isWakeDue = true;
    void Promise.resolve().then(() => {
      this.isWakeDue = false;
      this.wake();
    });
  }

  private isFull(member: Member): boolean {
    const { concurrency = FOREVER } = this.state.limits;
    return this.loans.size >= Math.min(concurrency, this.slots) || member.isAtLimit;
  }

  /**
   * Answers with the waiter's place. A run stores that, so as to leave memory, which is a commit wasted
   * if its permit follows at once. So while the queue is quick, the answer waits for a moment.
   */
  private enqueue(request: Request, application: Application): void {
    const { runId, job, ticket, priority, isResuming, limits, line } = application;
    const member =
      this.members.find(({ state }) => state.job === job) ??
      this.addMember({ job, limits, starts: [], waiting: [0, 0] }, true);
    // Its silo hosts the job, though this one may not have heard of that yet.
    if (!member.isHosted) member.review(limits, undefined);
    const kind = isResuming ? 1 : 0;
    const rank = rankOf(priority, isResuming, this.state.arrivals++);
    member.add(kind, line, rank, [runId, ticket]);
    const place = `${member.index}/${kind}/${rank}/${line}`;
    this.unanswered.set(rank, request);
    if (!this.pacer.isQuick) this.answer(rank, place);
    // Twice, since one hold may be nearly over.
    else
      this.pacer.limit(
        () => this.unanswered.has(rank) && this.pacer.limit(() => this.answer(rank, place)),
      );
  }

  private answer(rank: string, place: string | undefined): void {
    this.unanswered.get(rank)?.resolve(place);
    this.unanswered.delete(rank);
  }

  private withdraw(place: string): void {
    const [index, kind, rank, line = ''] = place.split('/') as Place;
    this.members[Number(index)]?.remove(Number(kind) as Kind, line, rank);
  }

  private addMember(state: JobState, isNew: boolean): Member {
    const index = this.members.length;
    this.state.jobs[index] = state;
    this.members[index] = new Member(this.shared, index, state, isNew);
    this.silos = undefined;
    return this.members[index];
  }

  /**
   * The line whose turn it is, or else when a rate limit next allows a start. All runs that have no
   * key share one turn, and take it in their order of arrival.
   */
  private choose(now: number): [Member, Line] | number {
    const { state } = this;
    let best: [Member, Line] | undefined;
    let [bestTurn, wakeAt] = [0, FOREVER];
    const consider = (member: Member, line: Line, turn: number): void => {
      if (best && !precedes(line, turn, best[1], bestTurn)) return;
      best = [member, line];
      bestTurn = turn;
    };
    if (state.isPaused) return wakeAt;
    const queueAt = nextStartAt(state.starts, state.limits.rateLimit, now, this.starters.size);
    for (const member of this.members) {
      if (this.isFull(member)) continue;
      const { starts, limits } = member.state;
      const at = Math.max(queueAt, nextStartAt(starts, limits.rateLimit, now, member.unstarted));
      for (const kind of KINDS) {
        if (kind === 0 && at > now) {
          if (member.hasWaiters(kind)) wakeAt = Math.min(wakeAt, at);
          continue;
        }
        const [plain, keyed] = [member.plain[kind], member.keys.rotation.next(kind)];
        if (!plain.lane.isEmpty && !member.outdated.has(plain))
          consider(member, plain.order(0), state.turn ?? 0);
        if (keyed?.group) consider(member, keyed, keyed.group.key.turn);
      }
    }
    return best ?? wakeAt;
  }

  private grant(member: Member, line: Line): void {
    const { limits } = member.state;
    const rate = this.state.limits.rateLimit ?? limits.rateLimit ?? limits.byKey?.rateLimit;
    const turn = this.state.arrivals++;
    this.offer(member, line, line.kind === 0 && rate !== undefined, line.id);
    if (line.id === '') this.state.turn = turn;
    for (const key of line.keys) member.keys.serve(key, turn);
  }

  /** Tells one run of an outdated line to apply again, whatever the limits. Tells whether there was one. */
  private recall(): boolean {
    const member = this.members.find((it) => it.outdated.size > 0 && it.recalls < this.slots);
    if (!member) return false;
    const [line] = member.outdated;
    this.offer(member, line as Line, false, false);
    return true;
  }

  private offer(member: Member, line: Line, isCounted: boolean, lineId: string | false): void {
    const rank = line.lane.firstRank as string;
    const row = HOLDER_ROWS + rank;
    const holder: Holder = [member.index, ...line.lane.first, isCounted, lineId];
    this.activation.rows.add(row, packRecord(holder));
    this.answer(rank, undefined);
    // Lent first, or a key whose last run this is would be forgotten in between.
    const send = this.lend(row, holder);
    member.dropFirst(line);
    this.activation.whenDurable(send);
  }

  /** Counts a permit as out. What it gives sends it. */
  private lend(row: string, holder: Holder): () => void {
    const [index, runId, ticket, isCounted = false, line = ''] = holder;
    const member = this.members[index] as Member;
    const { job } = member.state;
    const release = line === false ? this.countRecall(member) : this.countLoan(member, row, holder);
    const takeBack = (wasUsed: unknown): void => {
      release(wasUsed !== false);
      this.activation.rows.delete(row);
      this.pacer.onSlotFreed();
      this.nudge();
    };
    const options = { needs: JOB_PREFIX + job, timeoutMs: FOREVER, signal: this.closing.signal };
    const offer: Offer = [ticket, row, isCounted, line];
    const send = (): void => {
      if (this.closing.reason) return;
      this.host.call(RUN, runId, 'permit', offer, options).then(takeBack, (error) => {
        if (error instanceof QuarantinedError) takeBack(true);
        else this.host.systemClock.after(OFFER_AGAIN_MS, send);
      });
    };
    return send;
  }

  private countRecall(member: Member): () => void {
    member.recalls++;
    return () => void member.recalls--;
  }

  /** Counts a permit against every limit. What it gives counts it off. */
  private countLoan(member: Member, row: string, holder: Holder): (wasUsed: boolean) => void {
    const [index, runId, ticket, isCounted] = holder;
    const [line, { keys, state }] = [holder[4] || '', member];
    const loan = { job: state.job, runId, ticket, share: line && shareOf(member, line) };
    const ids = line === '' ? [] : keysOfLine(line).filter((id) => isCounted || id[0] === 'c');
    const held = keys.use(ids, this.state.arrivals);
    const count = (isRate: boolean, change: 1 | -1): void => {
      for (const key of held) {
        if (key.isRate !== isRate) continue;
        key.permits += change;
        keys.update(key);
      }
      if (isRate) member.unstarted += change;
      else member.running += change;
    };
    const onStart = (hasStarted: boolean): void => {
      this.starters.delete(row);
      this.activation.rows.put(row, packRecord([index, runId, ticket, false, line]));
      if (hasStarted) {
        for (const { starts, limits } of [this.state, state])
          countStart(starts, limits.rateLimit, this.host.clock.now());
        for (const key of held) if (key.isRate) keys.countStart(key);
      }
      count(true, -1);
    };
    this.loans.add(loan);
    count(false, 1);
    if (isCounted) {
      this.starters.set(row, onStart);
      count(true, 1);
    }
    return (wasUsed) => {
      if (this.starters.has(row)) onStart(wasUsed);
      this.loans.delete(loan);
      count(false, -1);
    };
  }

  /** Tells whether it must first learn who is next in some lane. */
  private readLanes(): boolean {
    if (this.members.every(({ unread }) => unread.size === 0)) return false;
    this.isReading = true;
    const reads = this.members.flatMap((member) =>
      [...member.unread].map((line) => line.lane.read().then(() => member.file(line))),
    );
    Promise.all(reads).then(() => {
      this.isReading = false;
      this.wake();
    }, ignore);
    return true;
  }

  private readSilos(): void {
    const silos = this.host.silos();
    if (silos === this.silos) return;
    this.silos = silos;
    this.slots = slotsOf(silos);
    this.state.limits = limitsOf('queues', this.activation.key, silos, this.state.limits);
    for (const member of this.members) {
      const { job, limits } = member.state;
      member.review(
        limitsOf('jobs', job, silos, limits),
        keyingsOf(job, this.activation.key, silos),
      );
    }
  }
}

/** Names the permits that count against the concurrency key of this line. */
function shareOf({ index }: Member, line: string): string {
  return `${index}/${keysOfLine(line).find((id) => id[0] === 'c')}`;
}
