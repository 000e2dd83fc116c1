// Checks the user's description of where PostgreSQL is. No message here repeats a password.

import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import { ConfigurationError, checkOptionNames, messageOf } from '#core';

export interface PostgresUrlTarget {
  /** `postgres://user:password@host:5432/database`, or `postgresql://`. */
  url: string;
  username?: string | undefined;
  password?: string | undefined;
  /** `true`, or Node's TLS options, such as `{ ca }`. It takes the place of the URL's `sslmode`. */
  tls?: boolean | ConnectionOptions | undefined;
  /** The service makes each commit durable though it shows `fsync = off`. Default `false`. */
  assumeDurable?: boolean | undefined;
}

export type PostgresTarget = string | PostgresUrlTarget;

export interface Endpoint {
  /** For messages. It holds no secret. */
  label: string;
  options: { connectionString: string; ssl?: true | ConnectionOptions };
  assumeDurable: boolean;
}

const FIELD_TYPES: Record<string, string[]> = {
  url: ['string'],
  username: ['string'],
  password: ['string'],
  tls: ['boolean', 'object'],
  assumeDurable: ['boolean'],
};
const FILE_PARAMETERS = ['sslrootcert', 'sslcert', 'sslkey'];
const TLS_PARAMETERS = ['ssl', 'sslmode', ...FILE_PARAMETERS];
/** In libpq, these accept any certificate. */
const LAX_MODES = ['allow', 'prefer', 'require', 'verify-ca'];

export function endpointOf(target: PostgresTarget): Endpoint {
  if (typeof target === 'string') return endpointOf({ url: target });
  checkFields(target);
  const { username, password, tls, assumeDurable = false } = target;
  const url = urlOf(target.url);
  const { searchParams: parameters } = url;
  // pg prefers the URL to its other options, and the URL's query to the rest of it.
  if (username) parameters.set('user', username);
  if (password) parameters.set('password', password);
  if (tls) for (const name of TLS_PARAMETERS) parameters.delete(name);
  if (LAX_MODES.includes(parameters.get('sslmode') ?? '')) parameters.set('sslmode', 'verify-full');
  for (const name of FILE_PARAMETERS) checkReadable(name, parameters.get(name));
  return {
    label: `PostgreSQL at ${parameters.get('host') ?? url.host}${url.pathname}`,
    options: { connectionString: url.href, ...(tls && { ssl: tls === true || { ...tls } }) },
    assumeDurable,
  };
}

function checkFields(target: PostgresUrlTarget): void {
  checkOptionNames(target, Object.keys(FIELD_TYPES), 'store');
  for (const [field, value] of Object.entries(target)) {
    const types = FIELD_TYPES[field] as string[];
    if (value === undefined || types.includes(typeof value)) continue;
    throw new ConfigurationError(`store.${field} must be a ${types.join(' or an ')}.`);
  }
}

function checkReadable(parameter: string, path: string | null): void {
  try {
    if (path) readFileSync(path);
  } catch (error) {
    throw new ConfigurationError(
      `The store's URL has an ${parameter} that cannot be read (${messageOf(error)}).`,
    );
  }
}

/** An "@" after the host is the end of a password, whose start would be taken for the host. */
function urlOf(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const hasHost = url?.hostname || url?.searchParams.get('host');
  const isEncoded = !/%(?![\da-f]{2})/i.test(text);
  if (url && hasHost && isEncoded && !/[@#]/.test(url.pathname + url.search + url.hash)) return url;
  throw new ConfigurationError(
    "The store's URL must look like postgres://host:5432/database, with any user and password before " +
      'the host. Percent-encode any of "@:/?#%" in the password.',
  );
}
