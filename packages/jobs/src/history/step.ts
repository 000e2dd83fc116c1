// One step: what was asked for, and how it stands in its history.

import type { RetryPolicy } from '../definition.js';
import { childId } from '../names.js';
import type { Encoded } from '../protocol.js';
import { type Brood, inParts } from '../stored/broods.js';
import type { EventEntry, Fault, StepDetails, StepEntry, StepMode } from '../stored/entries.js';
import type { StepKind } from '../types/run.js';

/** It has no effect that anyone has seen, so it goes when the tail is taken back. */
export function isNote(kind: StepKind): boolean {
  return kind === 'value' || kind === 'patch' || kind === 'unread';
}

/** The runs that these steps may have started. */
export function broodsOf(steps: Step[], nonce = ''): Brood[] {
  const starts = steps.filter((step) => step.startsChild);
  return inParts(starts.map((step) => step.target(nonce) as string)).map((ids) => [nonce, ids]);
}

export class Step {
  readonly at: number;
  readonly id: number;
  readonly cause: number;
  readonly kind: StepKind;
  readonly name: string;
  readonly input?: Encoded;
  readonly details?: StepDetails;
  readonly mode?: StepMode;
  /** 0, or the number of the resume that last did it again. */
  round = 0;
  /** It has not started. It stays so if a cancel rejects it first. */
  isHeld: boolean;
  isAskedToStop = false;
  /** The run that this one was forked from carries it out, and passes its outcome on. */
  isInherited = false;
  /** This activation has seen it start, and has not carried it out, so nothing has sent it yet. */
  isFresh = false;
  /** When its timer ends, or a record is tried again. */
  dueAt?: number;
  /** Of a record: as the code now has it, and its failures in this round. */
  retry?: RetryPolicy;
  failures = 0;
  outcome?: { at: number; fault: Fault | false; value: Encoded | undefined };
  /** Its outcome's place among the deliveries. */
  turn?: number;
  event?: EventEntry;
  /** The run that `dedupe` gave it. */
  joined?: string;

  constructor(entry: StepEntry) {
    [, this.at, this.id, this.cause, this.kind, this.name, this.input, this.details, this.mode] =
      entry;
    this.isHeld = this.mode === 'held';
  }

  /** It has no result. */
  get isInstant(): boolean {
    return isNote(this.kind) || this.kind === 'yield' || this.details?.refusal !== undefined;
  }

  get isWait(): boolean {
    return this.kind === 'sleep' || this.kind === 'waitFor';
  }

  /** This process carries it out, with a function that only the handler can supply. */
  get isEffect(): boolean {
    const { kind } = this;
    return (kind === 'record' || kind === 'handle' || this.isClaimed) && !this.isInherited;
  }

  /** Its outcome is remembered elsewhere, for as long as its run has a row that says so. */
  get isClaimed(): boolean {
    return this.kind === 'call' || this.kind === 'transaction';
  }

  get isPull(): boolean {
    return this.kind === 'handle' && this.name === 'stream';
  }

  get startsChild(): boolean {
    return (this.kind === 'run' || this.kind === 'trigger') && !this.isInherited;
  }

  /** Its outcome comes from another run. */
  get isLinked(): boolean {
    return this.startsChild || (this.kind === 'result' && !this.isInherited);
  }

  /** Names an effect. It is the same each time that the step is tried, or done again. */
  token(nonce = ''): string {
    return `${childId(nonce, this.id)}.${this.details?.key?.[0] ?? 0}`;
  }

  /** The other run that it concerns, if any. `nonce` is that of its own run. */
  target(nonce = ''): string | undefined {
    return (
      this.joined ?? this.details?.id ?? (this.startsChild ? childId(nonce, this.id) : undefined)
    );
  }
}
