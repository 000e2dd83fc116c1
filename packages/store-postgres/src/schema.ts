// What is checked of a server before it is used, and the making of the schema.

import { ConfigurationError, checkStoredFormat, FORMAT_VERSION, messageOf } from '#core';
import { type Connections, codeOf } from './connections.js';
import { sql } from './sql.js';

const VERSION_MIN = 13;
/** A bad user or password, no such database, and no right. */
const REFUSED = /^(28|3D000|42501)/;

/** Makes the schema `windrow`, if it is run as one transaction on a database that lacks it. */
export const SCHEMA_SCRIPT = `${sql}
create function windrow.stored_format() returns int language sql as 'select ${FORMAT_VERSION}';
`;

/** There is no such schema, or no such function in it. */
export function isSchemaMissing(code: string | undefined): boolean {
  return code === '3F000' || code === '42883';
}

/** `mustSync`: it is refused if it does not flush. */
export async function checkServer(connections: Connections, mustSync: boolean): Promise<void> {
  const { label } = connections;
  const [version, fsync, isStandby] = await ask(
    connections,
    "select current_setting('server_version_num'), current_setting('fsync'), pg_is_in_recovery()",
  );
  const major = Math.floor(Number(version) / 10_000);
  if (major < VERSION_MIN) {
    throw new ConfigurationError(
      `${label} is version ${major}. Windrow needs ${VERSION_MIN} or newer.`,
    );
  }
  if (isStandby === 't') {
    throw new ConfigurationError(`${label} is a standby. Give the address of the primary.`);
  }
  if (mustSync && fsync !== 'on') {
    throw new ConfigurationError(
      `${label} has "fsync = off", so a power cut would lose acknowledged writes. Set "fsync = on", ` +
        'or accept that loss with allowVolatileStore: true (--allow-volatile-store). For a hosted ' +
        'service that is durable by other means, set assumeDurable: true in the store.',
    );
  }
}

export async function hasSchema(connections: Connections): Promise<boolean> {
  try {
    const [format] = await ask(connections, 'select windrow.stored_format()');
    checkStoredFormat(Number(format));
    return true;
  } catch (error) {
    if (isSchemaMissing(codeOf(error))) return false;
    throw error;
  }
}

/** Of silos that race, one makes it. The others wait for that one's commit, and then fail to. */
export async function makeSchema(connections: Connections): Promise<void> {
  try {
    await connections.query('write', SCHEMA_SCRIPT);
  } catch (error) {
    if (await hasSchema(connections)) return;
    if (codeOf(error) === undefined) throw error;
    throw new ConfigurationError(
      `Cannot make the schema "windrow". ${messageOf(error)}. Give this user the right to create ` +
        'it, or have another run the SQL that "windrow schema" prints.',
    );
  }
}

async function ask(connections: Connections, text: string): Promise<(string | null)[]> {
  try {
    const [row = []] = await connections.query('membership', text);
    return row;
  } catch (error) {
    if (!REFUSED.test(codeOf(error) ?? '')) throw error;
    throw new ConfigurationError(
      `${messageOf(error)}. Check the user, its rights, the password and the database.`,
    );
  }
}
