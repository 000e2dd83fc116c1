// Decides whether a request may be carried out: is it offered, is it this user's to make, and do its
// arguments pass. It stays synchronous for as long as the application's functions do.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import {
  checkKey,
  describeIssues,
  digest,
  ForbiddenError,
  InvalidKeyError,
  NotFoundError,
  StoredThrow,
  ValidationError,
  withSortedKeys,
} from '#core';
import type { WebKey } from '#runtime';
import { Ask, REPEAT_WITHIN_MS } from '#web/protocol';
import type { Catalog, Member } from './catalog.js';
import type { WebRequest } from './decode.js';
import { Refusal } from './failures.js';
import type { Access, GrainAccess, Settings } from './options.js';
import { isThenable, type Pulse } from './pulse.js';
import type { Visitor } from './users.js';

export type Soon<Value> = Value | Promise<Value>;

export interface Permit {
  access: Access;
  /** As the schemas gave them. */
  args: unknown[];
  keyed: WebKey | undefined;
}

const FORBIDDEN = new Refusal(ForbiddenError, 'You may not do this.');
/** The same whether it is unlisted, unexposed or not there at all. */
export const NOT_OFFERED = new Refusal(
  NotFoundError,
  'The gateway offers no such grain, member or job.',
);
const CANNOT_REPEAT = new Refusal(
  ValidationError,
  'This grain is stateless, so it cannot tell a repeat.',
);
const SESSION_KEY_RETENTION_MS = 6 * REPEAT_WITHIN_MS;

export class Guard {
  constructor(
    readonly catalog: Catalog,
    private readonly settings: Settings,
    private readonly pulse: Pulse,
  ) {}

  memberOf({ type, name }: WebRequest): Member | undefined {
    return this.catalog.grains.get(type)?.get(name);
  }

  /** For a request to a grain. `session` is set if the caller sends its calls again by itself. */
  admit(visitor: Visitor, request: WebRequest, session: string | undefined): Soon<Permit> {
    const { tag, type: grain, key, name: method, args } = request;
    const member = this.memberOf(request);
    if (member === undefined) throw NOT_OFFERED;
    const action = actionOf(tag, member);
    checkText(key, 'A grain key');
    if (request.refusal !== undefined) throw request.refusal;
    const access: GrainAccess = { action, grain, key, method };
    // Before the schemas, which may change the arguments in place.
    const keyed = member.kind === 'writer' ? keyOf(visitor, request, member, session) : undefined;
    const allowing = this.authorize(visitor, access);
    const checked =
      allowing === undefined
        ? this.check(member.schemas, args)
        : allowing.then(() => this.check(member.schemas, args));
    if (Array.isArray(checked)) return { access, args: checked, keyed };
    return checked.then((outputs) => ({ access, args: outputs, keyed }));
  }

  authorize({ user }: Visitor, access: Access): Promise<void> | undefined {
    const { authorize } = this.settings;
    try {
      // A copy, since the same access is asked about again.
      const verdict = authorize(user, { ...access });
      if (isThenable(verdict)) return this.pulse.bound(verdict, 'authorize').then(demand, blame);
      if (verdict === true) return undefined;
    } catch (error) {
      blame(error);
    }
    throw FORBIDDEN;
  }

  /** Gives the schemas' outputs. */
  check(schemas: readonly StandardSchemaV1[], args: unknown[], label?: string): Soon<unknown[]> {
    if (args.length > schemas.length) {
      const count = schemas.length === 1 ? '1 argument' : `${schemas.length} arguments`;
      throw new Refusal(ValidationError, `This takes ${count} at most, but got ${args.length}.`);
    }
    const results = schemas.map((schema, at) => validate(schema, args[at]));
    const outputOf = (result: StandardSchemaV1.Result<unknown>, at: number): unknown => {
      if (!result.issues) return result.value;
      throw new Refusal(ValidationError, describeIssues(result.issues, label ?? `args[${at}]`));
    };
    if (!results.some(isThenable))
      return (results as StandardSchemaV1.Result<unknown>[]).map(outputOf);
    return this.pulse
      .bound(Promise.all(results), 'A schema')
      .then((all) => all.map(outputOf), blame);
  }
}

export function checkText(text: unknown, what: string): asserts text is string {
  try {
    checkKey(text, what);
  } catch (error) {
    throw new Refusal(InvalidKeyError, (error as Error).message);
  }
}

/** A key of the caller's own is one for all of that user's sessions, and for HTTP. */
export function scopedKeyOf(
  { tag }: Visitor,
  { id, notes }: WebRequest,
  session: string | undefined,
): string | undefined {
  if (notes.key === undefined) return session && `web/${tag}/${session}/${id}`;
  checkText(notes.key, 'An idempotency key');
  return `web/${tag}:${digest(notes.key)}`;
}

function keyOf(
  visitor: Visitor,
  request: WebRequest,
  member: Member,
  session: string | undefined,
): WebKey | undefined {
  if (!member.remembersKeys) {
    if (request.notes.isRepeat || request.notes.key !== undefined) throw CANNOT_REPEAT;
    return undefined;
  }
  const idempotencyKey = scopedKeyOf(visitor, request, session);
  if (idempotencyKey === undefined) return undefined;
  if (request.notes.key === undefined) {
    return { idempotencyKey, argsHash: 'web', keyRetentionMs: SESSION_KEY_RETENTION_MS };
  }
  return { idempotencyKey, argsHash: digest(JSON.stringify(withSortedKeys(request.args))) };
}

function actionOf(tag: WebRequest['tag'], { kind }: Member): GrainAccess['action'] {
  if ((tag === Ask.follow) !== (kind === 'log')) {
    const advice =
      kind === 'log'
        ? 'This is a log. Follow it.'
        : 'This is a method, and only a log can be followed.';
    throw new Refusal(ValidationError, advice);
  }
  if (tag === Ask.watch && kind === 'writer') {
    throw new Refusal(ValidationError, 'Only a @readOnly method can be watched.');
  }
  return tag === Ask.call ? 'call' : tag === Ask.watch ? 'watch' : 'follow';
}

function validate(
  schema: StandardSchemaV1,
  value: unknown,
): Soon<StandardSchemaV1.Result<unknown>> {
  try {
    return schema['~standard'].validate(value);
  } catch (error) {
    return Promise.reject(error);
  }
}

function demand(verdict: unknown): void {
  if (verdict !== true) throw FORBIDDEN;
}

/** Marks it as thrown by users' code. */
export function blame(error: unknown): never {
  throw new StoredThrow(error);
}
