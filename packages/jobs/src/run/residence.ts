// Where a run is: on this silo, on one that is fitter, or only in the store. It leaves memory at once
// if it is done or waits in the store, after a short idle time if it waits for steps, and when its silo
// stops, as soon as the user's code has returned.

import { countKey } from '#core';
import { FOREVER, failedChildrenIndex, indexName, JOB_PREFIX, type Shelf } from '../names.js';
import { endOf, hasErrands, type RunRecord, shelfOf, statusOf } from '../stored/record.js';
import { tagIndexName, tagSets } from '../tags.js';
import type { Tags } from '../types/job.js';
import type { Parts } from './parts.js';
import type { StoredRun } from './stored-run.js';

export const REVIEW_EVERY_MS = 250;
/** These count reviews. */
const PARENT_PATIENCE = 2;
const SLOT_PATIENCE = 4;
const IDLE_PATIENCE = 4;
/** A longer history costs more to load again, so it stays longer. */
const STEPS_PER_EXTRA_REVIEW = 250;
/** A run that is due within this time stays, since it would only be loaded again. */
const SOON_MS = 2000;

export class Residence {
  isStopping = false;
  isLeaving = false;
  /** A plain parent waits for it, and cannot leave memory meanwhile. */
  isAwaitedByAttempt = false;
  /** It has ended, and has work that this silo cannot do. So it cannot wait in the store. */
  isStranded = false;
  /** Called once no code of the user's is running. */
  onQuiet?: () => void;
  /** What its index entries were made from. */
  private shelf?: Shelf;
  private tags?: Tags;
  private wakeAt = FOREVER;
  private idleReviews = 0;
  private parentReviews = 0;
  private slotReviews = 0;
  private isListed = false;

  constructor(
    private readonly stored: StoredRun<'outdatedSilos'>,
    private readonly parts: Parts,
  ) {
    // An earlier version may have put it on another shelf.
    if (stored.exists && !stored.record.earlier) this.shelf = shelfOf(stored.record);
    this.tags = stored.record.tags;
  }

  /** It has work in memory, which a new activation must take up if this silo dies. */
  private get isBusy(): boolean {
    const { stored, parts } = this;
    if (hasErrands(stored.record)) return true;
    if (stored.phase === 'over') return false;
    return (
      this.isStranded || parts.isAtWork || parts.made?.children.isBusy || parts.admission.isBusy
    );
  }

  /** One that has ended keeps its place in the index, so no silo would find it there. */
  private get canPark(): boolean {
    return !this.parts.admission.permit && !this.parts.isAtWork && !endOf(this.stored.record.life);
  }

  /** It has ended, and no child's outcome is to come, for each of which it would be loaded again. */
  private get isDone(): boolean {
    const { record, phase } = this.stored;
    const history = this.parts.made?.steps.history;
    const isListening = phase !== 'over' && history?.hasChildren && history.open.size > 0;
    return endOf(record.life) !== undefined && !isListening;
  }

  private get isDueSoon(): boolean {
    return this.wakeAt !== FOREVER && this.wakeAt <= this.stored.clock.now() + SOON_MS;
  }

  /** Whether this silo can start the run's work. If not, the run is left to one that can. */
  isFit(): boolean {
    const { silo, definition } = this.stored;
    // A draining silo that is the job's last host still runs what its attempts are waiting for.
    const isClosing = this.isStopping || (silo.isDraining && !this.isAwaitedByAttempt);
    if (definition && !isClosing) return true;
    if (!this.parts.isWorking && (isClosing || !this.migrate())) this.park();
    return false;
  }

  /** Whether the run may work now. Otherwise it is moved on when it may. */
  admit(isResuming: boolean): boolean {
    const { definition } = this.stored;
    return (
      this.isFit() &&
      !!definition &&
      this.parts.admission.request(definition, isResuming, this.canPark)
    );
  }

  migrate(prefer?: string): boolean {
    const { activation, record } = this.stored;
    this.shelve();
    activation.setWorking(true);
    this.isLeaving = true;
    this.isLeaving = activation.migrate({ needs: JOB_PREFIX + record.job, prefer });
    if (this.isLeaving) this.parts.dropAttempt();
    return this.isLeaving;
  }

  /** In a rolling deploy, a silo that it has not tried may have the code that made this history. */
  migrateToNewerCode(): boolean {
    const { stored } = this;
    const tried = [...(stored.record.outdatedSilos ?? []), stored.host.siloId];
    const other = stored.silo.hostsOf(stored.record.job).find((id) => !tried.includes(id));
    stored.set('outdatedSilos', other ? tried : undefined);
    return other !== undefined && this.migrate(other);
  }

  /** Leaves what it was about to do to another silo. */
  handOver(): void {
    const { attempt, admission } = this.parts;
    const { record } = this.stored;
    if (admission.claim || (attempt && record.activity !== 'suspended')) this.park();
    if (attempt || record.isParked || this.isStranded) this.refresh(this.wakeAt);
  }

  close(): void {
    if (this.isStopping || this.isLeaving) return;
    this.isLeaving = true;
    this.stored.activation.deactivate();
  }

  /** After every move: brings the index entry, the wake time and the stay into line with the record. */
  refresh(wakeAt: number): void {
    if (this.isLeaving) return;
    const { isBusy, stored, parts } = this;
    const { activation, record, exists } = stored;
    this.wakeAt = wakeAt;
    this.idleReviews = 0;
    if (exists) {
      this.shelve();
      activation.setWake(wakeAt === FOREVER ? undefined : wakeAt);
      activation.setWorking(isBusy);
    }
    if (!parts.admission.claim) parts.admission.answerTrigger();
    if (this.onQuiet && !parts.isWorking) this.onQuiet();
    if (isBusy) {
      if (parts.admission.claim || parts.waiters.hasSubscribers || this.isStranded) this.list(true);
      return;
    }
    const { phase } = record.life;
    const isDelayed = phase.tag === 'waiting' && phase.at !== undefined && !record.history;
    if (!exists || this.isDone || record.isParked || (isDelayed && !this.isDueSoon)) this.leave();
    else this.list(true);
  }

  review(): void {
    const { admission, waiters } = this.parts;
    const { record, silo, host, driver } = this.stored;
    this.parentReviews = waiters.hasSubscribers ? this.parentReviews + 1 : 0;
    if (this.parentReviews >= PARENT_PATIENCE) waiters.dismissSubscribers();
    this.slotReviews = admission.claim && this.canPark ? this.slotReviews + 1 : 0;
    const isOverdue = this.slotReviews >= SLOT_PATIENCE;
    const patience = IDLE_PATIENCE + (record.steps ?? 0) / STEPS_PER_EXTRA_REVIEW;
    if (this.isStranded) driver.advance();
    else if (isOverdue && silo.hostsOf(record.job).some((id) => id !== host.siloId))
      this.handOver();
    else if (this.isBusy) this.list(this.slotReviews > 0 || waiters.hasSubscribers);
    else if (this.isDone || ++this.idleReviews >= patience) this.leave();
  }

  /** Whether its silo reviews it. */
  list(isListed: boolean): void {
    if (isListed === this.isListed) return;
    this.isListed = isListed;
    this.stored.silo.reviews[isListed ? 'add' : 'delete'](this);
  }

  private park(): void {
    this.isStranded = endOf(this.stored.record.life) !== undefined;
    this.parts.dropAttempt();
    if (!this.isStranded) this.parts.admission.park();
  }

  private leave(): void {
    const { parts, isDueSoon } = this;
    const { activation } = this.stored;
    parts.waiters.dismissSubscribers();
    if (!isDueSoon) parts.dropAttempt();
    this.list(activation.hasUnsentMessages);
    if (!this.isListed && !activation.holdsCalls && !isDueSoon) this.close();
  }

  private shelve(): void {
    const { record, activation } = this.stored;
    const shelf = shelfOf(record);
    if (shelf === this.shelf && record.tags === this.tags) return;
    this.shelf = shelf;
    this.tags = record.tags;
    const key = countKey(record.createdAt);
    const entries = [{ name: indexName(record.job, shelf), key }];
    if (record.tags)
      for (const name of tagIndexesOf(record, record.tags)) entries.push({ name, key });
    if (record.parent && endOf(record.life) === 'failed')
      entries.push({
        name: failedChildrenIndex(record.parent[1]),
        key: countKey(record.parent[2]),
      });
    activation.setEntries(entries);
  }
}

function tagIndexesOf(run: RunRecord, tags: Tags): string[] {
  const sets = [...tagSets(tags, 1), ...tagSets(tags, 2)];
  return sets.map((set) => tagIndexName(run.job, statusOf(run), set));
}
