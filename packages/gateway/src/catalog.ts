// What a gateway offers. Names from the web are only ever looked up in these maps.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import { ConfigurationError, exposedFieldsOf, invalidOption } from '#core';
import { definitionOf } from '#jobs';
import { grainTypesOf } from '#runtime';
import { type GatewayOptions, its } from './options.js';

export interface Member {
  kind: 'writer' | 'reader' | 'log';
  schemas: readonly StandardSchemaV1[];
  /** A stateless grain does not, so a call to one is never made twice. */
  remembersKeys: boolean;
}

export interface Catalog {
  grains: ReadonlyMap<string, ReadonlyMap<string, Member>>;
  /** Each with its input's schema. */
  jobs: ReadonlyMap<string, StandardSchemaV1>;
}

type Class = NonNullable<GatewayOptions['grains']>[number];

export function catalogOf({ grains = [], jobs = [] }: GatewayOptions): Catalog {
  // For its checks of the list as a whole.
  grainTypesOf(grains);
  if (!Array.isArray(jobs)) throw invalidOption(its('jobs'), 'an array of jobs', jobs);
  if (grains.length + jobs.length === 0) {
    throw new ConfigurationError('The gateway offers nothing. List its "grains" or its "jobs".');
  }
  return { grains: new Map(grains.map(membersOf)), jobs: new Map(jobs.map(schemaOf)) };
}

function membersOf(grain: Class): [string, Map<string, Member>] {
  const [{ name, methods, isStateless }] = grainTypesOf([grain]) as [
    ReturnType<typeof grainTypesOf>[number],
  ];
  const members = new Map<string, Member>();
  for (const field of exposedFieldsOf(grain)) {
    members.set(field, { kind: 'log', schemas: [], remembersKeys: false });
  }
  for (const { name: method, schemas, traits } of methods.values()) {
    if (schemas === undefined) continue;
    if (traits.isStream) {
      throw new ConfigurationError(
        `${name}.${method} streams, so it cannot be exposed. Expose a @readOnly method to watch, ` +
          'or a StoredLog to follow.',
      );
    }
    const kind = traits.isReadOnly ? 'reader' : 'writer';
    members.set(method, { kind, schemas, remembersKeys: !isStateless });
  }
  return [name, members];
}

function schemaOf(job: unknown): [string, StandardSchemaV1] {
  const definition = definitionOf(job);
  if (!definition)
    throw invalidOption('Each of a gateway\'s "jobs"', 'made by job() or durable()', job);
  if (definition.schema !== undefined) return [definition.name, definition.schema];
  throw new ConfigurationError(
    `The job "${definition.name}" has no "input" schema, so a gateway cannot offer it.`,
  );
}
