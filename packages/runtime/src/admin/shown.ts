// Stored values as a tool shows them. One of a class that this process lacks is shown as its error.

import { messageOf } from '#core';
import type { ClientServices } from '../client/extension-client.js';
import { isHead } from '../state/collection-rows.js';
import { mapFields, type StoredFields } from '../state/stored-grain.js';

export function show(client: ClientServices, value: unknown): unknown {
  try {
    return value instanceof Uint8Array ? client.caller.roomyCodec.decode(value, client) : value;
  } catch (error) {
    return `(${messageOf(error)})`;
  }
}

/** Leaves out collections. */
export function showFields(client: ClientServices, fields: StoredFields): Record<string, unknown> {
  const plain = [...mapFields(fields, (value) => value)].filter(([, value]) => !isHead(value));
  return Object.fromEntries(plain.map(([name, value]) => [name, show(client, value)]));
}
