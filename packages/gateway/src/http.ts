// `POST /grains/TYPE/KEY/METHOD`, for callers with no WebSocket.

import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  errorClasses,
  LimitError,
  NotFoundError,
  OverloadedError,
  ValidationError,
  type WindrowError,
} from '#core';
import { TOKEN_LENGTH_MAX, type WireError } from '#web/protocol';
import { decodeCall } from './decode.js';
import { toBareJson } from './encode.js';
import { explain, Refusal } from './failures.js';
import type { Parts } from './parts.js';
import { BAD_TOKEN, BUSY, type Visitor } from './users.js';

const ROUTE = /^\/grains\/([^/]+)\/([^/]+)\/([^/]+)$/;
const NO_ROUTE = new Refusal(NotFoundError, 'Use POST /grains/TYPE/KEY/METHOD, or a WebSocket.');
const TOO_FAST = new Refusal(OverloadedError, 'You have made too many requests. Try again later.');
const NO_BODY = new Refusal(ValidationError, 'The body did not arrive in time.');

const STATUS_OF: Record<string, number> = {
  ValidationError: 400,
  InvalidKeyError: 400,
  AuthenticationError: 401,
  ForbiddenError: 403,
  NotFoundError: 404,
  ConflictError: 409,
  LimitError: 413,
  PublicError: 422,
  OutcomeUnknownError: 502,
  OverloadedError: 503,
  StoreUnavailableError: 503,
  CallTimeoutError: 504,
};

const PREFLIGHT = {
  'access-control-allow-methods': 'POST',
  'access-control-allow-headers': 'authorization, content-type, idempotency-key',
  'access-control-max-age': '600',
};

/** `path` is what follows the gateway's own. The request's origin has been allowed. */
export async function serveHttp(
  parts: Parts,
  request: IncomingMessage,
  response: ServerResponse,
  path: string,
): Promise<void> {
  const { method, headers } = request;
  const about: Record<string, string> = { path };
  if (headers.origin !== undefined)
    response.setHeader('access-control-allow-origin', headers.origin);
  if (method === 'OPTIONS')
    return void response.writeHead(204, { ...PREFLIGHT, vary: 'origin' }).end();
  try {
    const names = method === 'POST' ? namesOf(path) : undefined;
    if (names === undefined) throw NO_ROUTE;
    const [, token] = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
    if (token === undefined || token.length > TOKEN_LENGTH_MAX) throw BAD_TOKEN;
    const visitor = await parts.users.signIn(token);
    about.userId = visitor.user.id;
    reply(response, 200, toBareJson(await call(parts, visitor, request, names)));
  } catch (thrown) {
    try {
      refuse(response, explain(thrown, parts.services.log, about));
    } catch (error) {
      refuse(response, explain(error, parts.services.log, about));
    }
  }
}

export function refuse(response: ServerResponse, error: WireError): void {
  const { name, message, data } = error;
  const { code } = errorClasses[name] as unknown as typeof WindrowError;
  const body = toBareJson({ error: { name, code, message, data } });
  const status = error === TOO_FAST ? 429 : (STATUS_OF[name] ?? 500);
  if (status === 401) response.setHeader('www-authenticate', 'Bearer');
  if (status === 429 || status === 503) response.setHeader('retry-after', '1');
  // Or the rest of its body would be read.
  if (!response.req.complete) response.setHeader('connection', 'close');
  reply(response, status, body);
}

function reply(response: ServerResponse, status: number, body: string): void {
  response.writeHead(status, {
    'content-type': 'application/json; charset=utf-8',
    'content-length': Buffer.byteLength(body),
    'cache-control': 'no-store',
    'x-content-type-options': 'nosniff',
  });
  response.end(body);
}

function namesOf(path: string): [string, string, string] | undefined {
  try {
    return ROUTE.exec(path)?.slice(1).map(decodeURIComponent) as
      | [string, string, string]
      | undefined;
  } catch {
    throw new Refusal(ValidationError, 'The path has a bad percent escape.');
  }
}

async function call(
  parts: Parts,
  visitor: Visitor,
  incoming: IncomingMessage,
  names: [string, string, string],
): Promise<unknown> {
  const { users, guard, settings } = parts;
  const { messageBytes } = settings.limits;
  const length = Number(
    incoming.headers['content-length'] ??
      (incoming.headers['transfer-encoding'] ? messageBytes : 0),
  );
  if (length > messageBytes) throw tooLarge(messageBytes);
  const allowance = users.allowanceOf(visitor);
  // What it weighs is known only once it has been read.
  const share = 1 + 4 * length;
  let held = 0;
  const hold = (weight: number): void => {
    if (!users.hold(allowance, weight)) throw BUSY;
    held += weight;
  };
  if (!allowance.begin(share)) throw TOO_FAST;
  try {
    hold(share);
    const body = await parts.pulse
      .bound(readBody(incoming, messageBytes), 'The body')
      .catch((error: unknown) => {
        throw error instanceof Refusal ? error : NO_BODY;
      });
    const request = decodeCall(names, body, {
      key: incoming.headers['idempotency-key'] as string | undefined,
    });
    hold(request.weight);
    const { args, keyed } = await guard.admit(visitor, request, undefined);
    return await new Promise((resolve, reject) =>
      visitor.caller.call(...names, args, keyed, resolve, reject),
    );
  } finally {
    allowance.end(share);
    users.release(allowance, held);
  }
}

function readBody(request: IncomingMessage, bytesMax: number): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    if (request.destroyed) reject(NO_BODY);
    request.on('data', (chunk: Buffer) => {
      sizeBytes += chunk.length;
      if (sizeBytes <= bytesMax) chunks.push(chunk);
      else {
        request.pause();
        reject(tooLarge(bytesMax));
      }
    });
    request.on('end', () => resolve(Buffer.concat(chunks).toString())).on('error', reject);
  });
}

function tooLarge(bytesMax: number): Refusal {
  return new Refusal(LimitError, `The gateway takes requests of up to ${bytesMax} bytes.`);
}
