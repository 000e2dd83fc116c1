// The commit protocol as a small state machine, and a search of all of its states. Any silo may die,
// or be evicted and run on, at any step. Writes and messages take any time, and land in any order.

/** Each can be taken out, to see that the search would notice. */
export interface Rules {
  /** A grain votes only once its intent is durable. */
  votesWhenDurable: boolean;
  /** The decision waits for the intents on the decider's own silo. */
  holdsBack: boolean;
  /** No one hears of a commit until the decision is durable. */
  announcesWhenDurable: boolean;
  /** One in doubt closes the deciding, or fences its silo, before it reads the decider's record. */
  fencesBeforeReading: boolean;
  /** The decision is kept until no intent is left. */
  keepsDecision: boolean;
  /** A grain votes for an attempt once. */
  votesOnce: boolean;
  /** A grain that has prepared takes no one's word for an abort. */
  distrustsAborts: boolean;
}

export interface Shape {
  /** The silo of each grain that prepares. The decider's is 0. */
  silos: number[];
  /** With a key, the commit is sent again to the decider's next owner. */
  isKeyed: boolean;
}

/** 0 is a record's first activation, and 1 the one that follows an eviction. */
type Owner = 0 | 1;

interface Grain {
  owner: Owner;
  /** The owner of the decider that its stored intent names. */
  intent: Owner | null;
  isApplied: boolean;
  /** Of its first activation. */
  phase: 'locked' | 'prepared' | 'over';
  preparedFor: Owner | null;
  /** Its commits, which leave one at a time. */
  writes: ('intent' | 'apply' | 'revert')[];
  /** Of each activation: how far it has got with asking. */
  asking: ('no' | 'closed' | 'fenced')[];
}

interface Session {
  phase: 'new' | 'open' | 'storing' | 'committed' | 'aborted';
  votes: ('asked' | 'coming' | 'yes' | 'no')[];
}

interface State {
  silos: ('up' | 'evicted' | 'dead')[];
  decider: { owner: Owner; isApplied: boolean; hasNote: boolean };
  sessions: Session[];
  grains: Grain[];
  told: 'nothing' | 'committed' | 'conflict';
}

type Step = [name: string, change: (state: State) => void];

/** Returns the steps to a broken promise, if there is one. */
export function search(shape: Shape, rules: Rules): { stateCount: number; failure?: string[] } {
  const first = JSON.stringify(initial(shape));
  const cameFrom = new Map<string, [from: string, step: string] | undefined>([[first, undefined]]);
  for (const text of cameFrom.keys()) {
    const state: State = JSON.parse(text);
    const steps = [...stepsOf(state, shape, rules)];
    const broken = brokenBy(state) ?? (steps.length === 0 ? leftIn(state) : undefined);
    if (broken !== undefined) {
      const failure = [broken];
      for (let at = cameFrom.get(text); at; at = cameFrom.get(at[0])) failure.unshift(at[1]);
      return { stateCount: cameFrom.size, failure };
    }
    for (const [name, change] of [...steps, ...faultsOf(state)]) {
      const next: State = JSON.parse(text);
      change(next);
      const nextText = JSON.stringify(next);
      if (!cameFrom.has(nextText)) cameFrom.set(nextText, [text, name]);
    }
  }
  return { stateCount: cameFrom.size };
}

function initial({ silos, isKeyed }: Shape): State {
  const session = (): Session => ({ phase: 'new', votes: silos.map(() => 'asked') });
  return {
    silos: Array(Math.max(...silos) + 1).fill('up'),
    decider: { owner: 0, isApplied: false, hasNote: false },
    sessions: isKeyed ? [session(), session()] : [session()],
    grains: silos.map(() => ({
      ...{ owner: 0, intent: null, isApplied: false },
      ...{ phase: 'locked', preparedFor: null, writes: [], asking: ['no', 'no'] },
    })),
    told: 'nothing',
  };
}

function brokenBy({ decider, grains, told }: State): string | undefined {
  if (!decider.isApplied && grains.some((it) => it.isApplied)) return 'A part has committed alone.';
  if (decider.isApplied && grains.some((it) => !it.isApplied && it.intent === null))
    return 'A part of a commit is lost.';
  if (told === 'committed' && !decider.isApplied) return 'The caller was told of no real commit.';
  if (told === 'conflict' && decider.isApplied) return 'The caller runs a commit again.';
  return undefined;
}

/** For a state in which only a fault can happen. */
function leftIn({ decider, grains }: State): string | undefined {
  if (grains.some((it) => it.intent !== null)) return 'An intent is left.';
  if (grains.some((it) => it.owner === 0 && it.phase !== 'over')) return 'A lock is left.';
  return decider.hasNote ? 'A decision is left.' : undefined;
}

function* faultsOf({ silos }: State): Generator<Step> {
  for (const [at, status] of silos.entries()) {
    if (status === 'up') yield [`evict silo ${at}`, (s) => void s.silos.splice(at, 1, 'evicted')];
    if (status !== 'dead') yield [`kill silo ${at}`, (s) => void s.silos.splice(at, 1, 'dead')];
  }
}

function* stepsOf(state: State, shape: Shape, rules: Rules): Generator<Step> {
  const { decider, silos, grains } = state;
  if (decider.owner === 0 && silos[0] !== 'up')
    yield ['claim the decider', (s) => set(s.decider, { owner: 1 })];
  const isNeeded = rules.keepsDecision && grains.some((it) => it.intent !== null);
  if (decider.hasNote && !isNeeded) yield ['forget', (s) => set(s.decider, { hasNote: false })];
  for (const at of state.sessions.keys()) yield* sessionSteps(state, shape, rules, at as Owner);
  for (const at of grains.keys()) yield* grainSteps(state, shape, rules, at);
}

function* sessionSteps(state: State, shape: Shape, rules: Rules, by: Owner): Generator<Step> {
  const { decider, grains, told } = state;
  const { phase, votes } = state.sessions[by] as Session;
  const session = (s: State): Session => s.sessions[by] as Session;
  const runs = by === 1 ? decider.owner === 1 : state.silos[0] !== 'dead';
  // With no key, the grains of the decider's own silo prepare as the decision is made.
  const isLocal = (at: number): boolean => !shape.isKeyed && shape.silos[at] === 0;
  const locals = [...grains.keys()].filter(isLocal);
  const isHeldBack = rules.holdsBack && locals.some((at) => votes[at] !== 'yes');
  if (phase === 'storing' && !isHeldBack && decider.owner === by && !decider.isApplied)
    yield [`decision ${by} lands`, (s) => set(s.decider, { isApplied: true, hasNote: true })];
  if (!runs) return;
  const isLatest = by === 1 || state.sessions[1]?.phase !== 'open';
  if (phase === 'new' && told === 'nothing' && !decider.isApplied)
    yield [`open ${by}`, (s) => set(session(s), { phase: 'open' })];
  // A lease that runs out, a vote against, or a grain that asks.
  if (phase === 'open') yield [`close ${by}`, (s) => set(session(s), { phase: 'aborted' })];
  const areLocked = locals.every((at) => grains[at]?.phase === 'locked');
  if (phase === 'open' && areLocked && votes.every((vote, at) => vote === 'yes' || isLocal(at))) {
    const decide = (s: State): void => {
      session(s).phase = 'storing';
      for (const at of locals) prepare(s, at, by, rules);
    };
    yield [`decide ${by}`, decide];
  }
  const isDurable = decider.isApplied && decider.owner === by;
  if (phase === 'storing' && (isDurable || !rules.announcesWhenDurable))
    yield [`announce ${by}`, (s) => set(session(s), { phase: 'committed' })];
  // A caller that has sent its commit again no longer listens to the first.
  if (told !== 'nothing' || !isLatest || (by === 0 && state.sessions[1]?.phase === 'storing'))
    return;
  if (phase === 'committed') yield ['tell the commit', (s) => set(s, { told: 'committed' })];
  if (phase === 'aborted' && !decider.isApplied)
    yield ['tell the conflict', (s) => set(s, { told: 'conflict' })];
}

function* grainSteps(state: State, shape: Shape, rules: Rules, at: number): Generator<Step> {
  const { owner, intent, phase, preparedFor, writes } = state.grains[at] as Grain;
  const grain = (s: State): Grain => s.grains[at] as Grain;
  const status = state.silos[shape.silos[at] as number];
  const end = (write: 'apply' | 'revert') => (s: State) => {
    grain(s).phase = 'over';
    grain(s).writes.push(write);
  };
  if (owner === 0 && status !== 'up') yield [`claim ${at}`, (s) => set(grain(s), { owner: 1 })];
  if (owner === 0 && writes.length > 0) yield [`${writes[0]} ${at} lands`, (s) => land(s, at)];
  if (owner === 1 && intent !== null) {
    yield* askingSteps(state, rules, at, 1, intent, (stands) => (s) => {
      set(grain(s), { intent: null, isApplied: stands });
    });
  }
  if (status === 'dead') return;
  if (phase === 'locked') yield [`${at} is aborted`, (s) => set(grain(s), { phase: 'over' })];
  if (phase === 'prepared') {
    const finish = (stands: boolean) => end(stands ? 'apply' : 'revert');
    yield* askingSteps(state, rules, at, 0, preparedFor as Owner, finish);
  }
  for (const [by, session] of state.sessions.entries()) {
    const isAsked = session.phase !== 'new' && session.votes[at] === 'asked';
    const vote = (it: 'yes' | 'no') => (s: State) => void s.sessions[by]?.votes.splice(at, 1, it);
    if (isAsked && (shape.isKeyed || shape.silos[at] !== 0)) {
      const repeats = !rules.votesOnce && phase === 'prepared' && intent !== null;
      if (phase !== 'locked') yield [`${at} votes again for ${by}`, vote(repeats ? 'yes' : 'no')];
      else yield [`${at} prepares for ${by}`, (s) => prepare(s, at, by as Owner, rules)];
    }
    if (phase !== 'prepared') continue;
    if (session.phase === 'committed') yield [`${at} is told to apply`, end('apply')];
    if (session.phase === 'aborted' && !rules.distrustsAborts)
      yield [`${at} is told to abort`, end('revert')];
  }
}

/** As `learnOutcome` does. */
function* askingSteps(
  state: State,
  rules: Rules,
  at: number,
  asker: Owner,
  by: Owner,
  finish: (stands: boolean) => (state: State) => void,
): Generator<Step> {
  const { decider } = state;
  const progress = state.grains[at]?.asking[asker];
  const advance = (to: 'closed' | 'fenced') => (s: State) =>
    void s.grains[at]?.asking.splice(asker, 1, to);
  const isOver = ['committed', 'aborted'].includes(state.sessions[by]?.phase as string);
  const answers = by === 1 || state.silos[0] !== 'dead';
  if (progress === 'no' && isOver && answers) yield [`${at} hears "closed"`, advance('closed')];
  if (progress === 'no' && decider.owner !== by) yield [`${at} sees the fence`, advance('fenced')];
  if (progress !== 'no' || !rules.fencesBeforeReading)
    yield [`${at} reads ${decider.hasNote ? 'a' : 'no'} decision`, finish(decider.hasNote)];
}

function prepare(state: State, at: number, by: Owner, rules: Rules): void {
  set(state.grains[at] as Grain, { phase: 'prepared', preparedFor: by, writes: ['intent'] });
  state.sessions[by]?.votes.splice(at, 1, rules.votesWhenDurable ? 'coming' : 'yes');
}

function land(state: State, at: number): void {
  const grain = state.grains[at] as Grain;
  const write = grain.writes.shift();
  grain.intent = write === 'intent' ? grain.preparedFor : null;
  grain.isApplied ||= write === 'apply';
  if (write === 'intent') state.sessions[grain.preparedFor as Owner]?.votes.splice(at, 1, 'yes');
}

function set<Target extends object>(target: Target, changes: Partial<Target>): void {
  Object.assign(target, changes);
}
