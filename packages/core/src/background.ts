// `@background`. Unlike the other decorators it replaces its method, since a call from inside the
// grain must start the work too, and not run it.

import { type BackgroundBody, declarations } from './declarations.js';
import { methodDecorator } from './decorators.js';
import { ConfigurationError } from './errors.js';

/** The member of a `ctx` that such a call reaches. */
export const CALL_BACKGROUND: unique symbol = Symbol.for('windrow.callBackground');

export interface BackgroundContext {
  [CALL_BACKGROUND](name: string, body: BackgroundBody, args: unknown[]): unknown;
}

/** Its callers do not wait for its end, so it has no result. */
type Work = (...args: never[]) => Promise<void> | void;

/**
 * Calling the method commits that it is running, and returns at once. It then runs beside the turns,
 * and is started again after any failure, until it returns or `ctx.stopBackground` names it.
 *
 * @example \@background async importAll() { while (await this.importPage()) await this.ctx.save(); }
 */
export function background<This, Method extends Work>(
  method: Method,
  context: ClassMethodDecoratorContext<This>,
): Method;
export function background<Method extends Work>(
  prototype: object,
  name: string,
  descriptor: TypedPropertyDescriptor<Method>,
): void;
export function background(
  target: object,
  context: ClassMethodDecoratorContext | string,
  descriptor?: PropertyDescriptor,
): unknown {
  const isStandard = typeof context === 'object';
  const name = String(isStandard ? context.name : context);
  const body: BackgroundBody = isStandard ? target : descriptor?.value;
  const declare = methodDecorator('@background', { background: body });
  Reflect.apply(declare, undefined, [target, context, descriptor]);
  if (/Generator/.test(Object.prototype.toString.call(body))) {
    throw new ConfigurationError(`@background is not for ${name}, which is a generator.`);
  }
  function call(this: { ctx: BackgroundContext }, ...args: unknown[]): unknown {
    return this.ctx[CALL_BACKGROUND](name, body, args);
  }
  Object.defineProperty(call, 'name', { value: name });
  const { methodsByFunction } = declarations;
  methodsByFunction.set(call, { ...methodsByFunction.get(body) });
  if (descriptor !== undefined) descriptor.value = call;
  return isStandard ? call : undefined;
}
