// Signing in. Nothing here is exposed: only this server calls it.

import { createHash, randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import type { RequestListener } from 'node:http';
import { json } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { type Client, Grain, grain, persistent, readOnly, type User } from 'windrow';
import { z } from 'zod';

const Credentials = z.object({
  name: z
    .string()
    .toLowerCase()
    .regex(/^[a-z0-9]{1,20}$/),
  password: z.string().min(4).max(200),
});

@grain('Account')
export class Account extends Grain {
  @persistent password?: { salt: Buffer; hash: Buffer };

  /** The first password that is given for a name becomes its own. */
  async accepts(password: string): Promise<boolean> {
    const salt = this.password?.salt ?? randomBytes(16);
    const hash = (await promisify(scrypt)(password, salt, 32)) as Buffer;
    this.password ??= { salt, hash };
    return timingSafeEqual(hash, this.password.hash);
  }
}

/** Its key is the hash of a token, so the store holds no token. */
@grain('Session')
export class Session extends Grain {
  @persistent name?: string;

  open(name: string): void {
    this.name = name;
    this.ctx.reminders.set('expire', { after: '7d' });
  }

  @readOnly user(): User | undefined {
    return this.name === undefined ? undefined : { id: this.name };
  }

  override onReminder(): void {
    this.ctx.clearState();
  }
}

export function findUser(client: Client, token: string): Promise<User | undefined> {
  return client.grain(Session, sessionKey(token)).user();
}

/** Answers `{ name, password }` with a token. */
export function signInRoute(client: Client): RequestListener {
  return async (request, response) => {
    try {
      if (!(Number(request.headers['content-length']) < 1000)) throw new Error('It is too long.');
      const { name, password } = Credentials.parse(await json(request));
      if (!(await client.grain(Account, name).accepts(password)))
        throw new Error('Wrong password.');
      const token = randomBytes(24).toString('base64url');
      await client.grain(Session, sessionKey(token)).open(name);
      response.end(JSON.stringify({ name, token }));
    } catch {
      response.writeHead(401).end();
    }
  };
}

function sessionKey(token: string): string {
  return createHash('sha256').update(token).digest('base64url');
}
