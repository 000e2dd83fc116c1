// Brings a finished run and its descendants to rest, or says why it can't, and then has it erased.
// A run at rest never goes on again, so what was found here still holds while they are erased.

import { ConflictError, NotFoundError } from '#core';
import { broodsOf, type Step } from '../history/step.js';
import { FOREVER } from '../names.js';
import { type Brood, childrenIn, readBroods } from '../stored/broods.js';
import { endOf, isAtRest, isWindingDown, type RunRecord, statusOf } from '../stored/record.js';
import { Window } from '../window.js';
import { mayAsk } from './askers.js';
import type { Gateway } from './gateway.js';

interface Member {
  id: string;
  run: RunRecord;
  depth: number;
  /** A failed step that compensates, and that a resume would do again. */
  owed?: Step | undefined;
}

const ROUNDS_MAX = 20;

export async function deleteRun(gateway: Gateway, givenId: string): Promise<void> {
  const [runId, run] = await gateway.find(givenId);
  if (!run.deletion) {
    await bringToRest(gateway, runId).catch(async (error: unknown) => {
      // Another delete has got there first.
      if (!(await gateway.peek([runId]))[0]?.deletion) throw error;
    });
  }
  await gateway.call(runId, 'delete', [], { timeoutMs: FOREVER, mustReachHost: true });
}

async function bringToRest(gateway: Gateway, runId: string): Promise<void> {
  const refuse = (id: string, why: string): never => {
    const who = id === runId ? 'It' : `Its descendant "${id}"`;
    throw new ConflictError(`Run "${runId}" was not deleted. ${who} ${why}.`);
  };
  for (let round = 1; ; round++) {
    const [, run] = await gateway.read(runId);
    const root: Member = { id: runId, run, depth: 0 };
    if (!endOf(run.life) && !isWindingDown(run)) refuse(runId, obstacleIn(root) as string);
    const [restless, hasChildren] = await survey(gateway, root);
    const need = await needOf(gateway, run, hasChildren);
    if (need) refuse(runId, need);
    if (restless.length === 0) return;
    if (round === ROUNDS_MAX) refuse(runId, 'or its descendants keep changing. Try again later');

    // A cancel may be on its way from these to the others.
    const winding = restless.filter((it) => isWindingDown(it.run));
    await forEach(winding, async ({ id }) => {
      const later = await gateway
        .awaitRecord(id, (it) => !isWindingDown(it))
        .catch((error: unknown) => {
          if (!(error instanceof NotFoundError)) throw error;
        });
      if (later && isWindingDown(later))
        refuse(id, 'is still winding down. Try again when it has, or cancel() it with "force"');
    });
    if (winding.length > 0) continue;
    for (const member of restless) {
      const obstacle = obstacleIn(member);
      if (obstacle) refuse(member.id, obstacle);
    }
    await giveUp(gateway, restless);
  }
}

/** Why it must not be given up, if it is neither at rest nor winding down. */
function obstacleIn({ run, owed }: Member): string | undefined {
  const { phase } = run.life;
  if (!endOf(run.life)) return `is ${statusOf(run)}. Let it end, or cancel() it`;
  if (owed) {
    return (
      `failed in step ${owed.id}, "${owed.name}", which compensates. ` +
      'resume() it, or cancel() it to give that up'
    );
  }
  if (phase.tag === 'over') return 'failed in a step that compensates. cancel() it to give that up';
  const open = run.openSteps?.find(([, kind]) => kind !== 'sleep' && kind !== 'waitFor');
  return (
    open &&
    `has failed, and step ${open[0]}, "${open[2]}", goes on. Let it end, or cancel() the run`
  );
}

/** What another run may yet ask of it. */
async function needOf(
  gateway: Gateway,
  run: RunRecord,
  hasChildren: boolean,
): Promise<string | undefined> {
  const { parent, successors = [] } = run;
  if (parent && mayAsk((await gateway.peek([parent[0]]))[0], parent, run))
    return `is a child of "${parent[0]}", which may still need it. Delete that run once it has ended`;
  const forks = successors.flatMap(([id, , steps]) => (hasChildren && steps ? id : []));
  const fork = forks[(await gateway.peek(forks)).findIndex((it) => it && !isAtRest(it))];
  return fork && `has the fork "${fork}", which may still need its children. Let that end`;
}

/** The members of the family that are not at rest or hold a failure for someone to see, from the top. */
async function survey(gateway: Gateway, root: Member): Promise<[Member[], hasChildren: boolean]> {
  const restless: Member[] = [];
  let depthCount = 0;
  for (let members = [root]; members.length > 0; depthCount++) {
    const next = new Map<string, Member>();
    await forEach(members, async (member) => {
      const { phase } = member.run.life;
      if (!isAtRest(member.run) || ('isKept' in phase && phase.isKept)) restless.push(member);
      for await (const brood of broodsIn(gateway, member)) {
        for (const [id, run] of await childrenIn(brood, gateway))
          next.set(id, { id, run, depth: member.depth + 1 });
      }
    });
    members = [...next.values()];
  }
  return [restless, depthCount > 1];
}

async function* broodsIn(gateway: Gateway, member: Member): AsyncGenerator<Brood> {
  const { id, run } = member;
  if (!run.history) return;
  const steps = ((await gateway.stepsOf(id, run)) ?? []).map(([step]) => step);
  const redo = new Set(run.redo?.map(([step]) => step));
  member.owed = steps.find((step) => step.mode === 'cleanup' && redo.has(step.id));
  yield* broodsOf(steps, run.nonce);
  if (run.history[0] > 0) yield* readBroods(gateway.rowsOf(id));
}

/** Parents go first. If a resume has overtaken that, their children are still wanted. */
async function giveUp(gateway: Gateway, failed: Member[]): Promise<void> {
  const levels = new Map<number, Member[]>();
  for (const member of failed)
    if (!levels.get(member.depth)?.push(member)) levels.set(member.depth, [member]);
  for (const level of levels.values()) {
    const haveEnded = await forEach(level, ({ id }) => gateway.call(id, 'giveUp', []));
    if (haveEnded.includes(false)) return;
  }
}

function forEach<Value>(members: Member[], work: (it: Member) => Promise<Value>): Promise<Value[]> {
  const window = new Window();
  return Promise.all(members.map((member) => window.add(() => work(member))));
}
