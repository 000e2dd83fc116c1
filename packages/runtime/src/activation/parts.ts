// What the turns of one grain are given.

import type { GrainContext } from '#core';
import type { Incoming } from '../record/incoming.js';
import type { OpenRecord } from '../record/open-record.js';
import type { GrainState } from '../state/grain-state.js';
import type { Runner, TurnParts } from '../turns/runner.js';
import type { Turn } from '../turns/turn.js';
import type { BackgroundMethods } from './background-methods.js';
import type { GrainType } from './grain-type.js';
import type { Instance } from './instance.js';

/** What a silo shares among its grains. */
export interface GrainSilo extends TurnParts {
  makeContext(instance: Instance): GrainContext;
}

/** The parts that last as long as the activation. */
export interface GrainParts {
  readonly silo: GrainSilo;
  readonly type: GrainType;
  readonly record: OpenRecord;
  readonly state: GrainState;
  /** Made on demand, and dropped when the grain is idle. */
  readonly runner: Runner;
  /** Made on demand. */
  readonly backgroundMethods: BackgroundMethods;
  readonly untrackedTurn: Turn | undefined;
  enqueue(turn: Turn, isFirst?: boolean): void;
}

/** For a turn that runs on whichever instance is there when it starts. */
export interface Receiver extends GrainParts {
  readonly instance: Instance;
  /** Calls that wait outside the mailbox. */
  readonly held: Set<Incoming>;
  /** Its last turn has ended. Gives the record up. */
  leave(): void;
  /** The activation has closed with this call unanswered. */
  turnAway(incoming: Incoming, hasStarted: boolean, hint: string | undefined): void;
}
