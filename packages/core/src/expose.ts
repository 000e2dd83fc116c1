// `@expose`: what of a grain a gateway may offer to web callers.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import { metadataOf, prototypeChain } from './declarations.js';
import { type FieldDecorator, type MethodDecorator, methodDecorator } from './decorators.js';
import { ConfigurationError } from './errors.js';
import { invalidOption } from './options.js';
import { isSchema } from './schema.js';

type Context = ClassMethodDecoratorContext | ClassFieldDecoratorContext<object> | string;

/** By the class's prototype, or in standard mode by its metadata object. */
const KEY: unique symbol = Symbol.for('windrow.exposedFields');
const shared = globalThis as { [KEY]?: { byOwner: WeakMap<object, string[]>; areLate: boolean } };
shared[KEY] ??= { byOwner: new WeakMap(), areLate: false };
const fields = shared[KEY];

/**
 * Lets a gateway's callers call this method, or follow this `StoredLog`. It takes a Standard Schema
 * for each argument, and the method is given their outputs. Other callers are not checked.
 *
 * @example \@expose(z.string().max(2000)) post(text: string) { … }
 */
export function expose(...schemas: StandardSchemaV1[]): MethodDecorator & FieldDecorator {
  const odd = schemas.findIndex((schema) => !isSchema(schema));
  if (odd >= 0) {
    const expected = 'a Standard Schema, as in @expose(z.string()), or @expose() for none';
    throw invalidOption('Each argument of @expose', expected, schemas[odd]);
  }
  const exposeMethod = methodDecorator('@expose', { schemas }) as (...args: unknown[]) => void;
  return (target: unknown, context: unknown, descriptor?: PropertyDescriptor): void => {
    const given = context as Context;
    const isField =
      typeof given === 'object' ? given.kind === 'field' : !(descriptor?.value ?? descriptor?.get);
    if (isField) exposeField(target, given, schemas.length);
    else exposeMethod(target, given, descriptor);
  };
}

export function exposedFieldsOf(type: new () => object): string[] {
  try {
    if (fields.areLate) new type();
  } catch {
    // An initializer has used `ctx`. The fields after it stay closed until a silo has made one.
  }
  const owners = prototypeChain(type.prototype).flatMap((each) => [each, metadataOf(each)]);
  return owners.flatMap((owner) => fields.byOwner.get(owner) ?? []);
}

function exposeField(target: unknown, context: Context, schemaCount: number): void {
  const isStandard = typeof context === 'object';
  const name = isStandard ? context.name : context;
  const isPublic = isStandard ? !context.static && !context.private : typeof target === 'object';
  if (!isPublic || typeof name !== 'string') {
    throw new ConfigurationError(`@expose is for public members, and ${String(name)} is not.`);
  }
  if (schemaCount > 0)
    throw new ConfigurationError(`@expose takes no schema on the field ${name}.`);
  const declare = (owner: object): void => {
    const known = fields.byOwner.get(owner) ?? [];
    if (!known.includes(name)) fields.byOwner.set(owner, [...known, name]);
  };
  if (!isStandard) declare(target as object);
  else if (context.metadata) declare(context.metadata);
  else {
    // This compiler tells of the class only when an instance is made.
    fields.areLate = true;
    context.addInitializer(function (this: unknown) {
      declare(Object.getPrototypeOf(this));
    });
  }
}
