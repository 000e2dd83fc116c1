// `@expose` in each decorator mode, and what of a user reaches the store.

import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { transformSync } from 'esbuild';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { background, durable, expose, Grain, grain, type StoredLog, startSilo } from 'windrow';
import { startGateway } from 'windrow/gateway';
import { NotFoundError, ValidationError } from 'windrow/web';
import { scratchFolder } from '../../../cluster-tests/support/cli.js';
import { exposedFieldsOf } from '../../core/src/expose.js';
import { setUp, take, until } from './support.js';

const SOURCE = `
  import { expose, Grain, grain, persistent, StoredLog } from 'windrow';
  import { z } from 'zod';
  class Base extends Grain {
    @persistent @expose() shown = new StoredLog();
    @expose() replaced() {}
  }
  @grain('Derived')
  export class Derived extends Base {
    @persistent hidden = new StoredLog();
    @expose(z.string()) add(text) { this.shown.append(text); }
    replaced() {}
  }`;

test.each([true, false])('experimentalDecorators: %s', async (experimentalDecorators) => {
  const file = join(scratchFolder(), 'app.js');
  const tsconfigRaw = { compilerOptions: { experimentalDecorators } };
  writeFileSync(file, transformSync(SOURCE, { loader: 'ts', target: 'es2022', tsconfigRaw }).code);
  const web = (await setUp({ grains: [(await import(file)).Derived] })).connect();
  const ref = web.grain<Record<'add' | 'replaced', (text?: unknown) => void>>('Derived', 'a');
  const logs = web.follow<Record<'shown' | 'hidden', StoredLog<string>>>('Derived', 'a');
  await ref.add('a');
  await expect(ref.add(1)).rejects.toThrow(ValidationError);
  await expect(ref.replaced()).rejects.toThrow(NotFoundError);
  await expect(logs.hidden().next()).rejects.toThrow(NotFoundError);
  expect(await take(logs.shown(), 1)).toEqual([[0, 'a']]);
});

test('a log is found under a compiler that gives decorators no metadata', () => {
  const initializers: (() => void)[] = [];
  class Late extends Grain {
    log = initializers.map((initialize) => initialize.call(this));
  }
  const addInitializer = (initialize: () => void) => initializers.push(initialize);
  expose()(undefined, { kind: 'field', name: 'log', addInitializer } as never);
  expect(exposedFieldsOf(Late)).toEqual(['log']);
});

test("the store gets a user's id, and nothing else of the user", async () => {
  const seen: unknown[] = [];
  const wait = durable('Wait', (ctx) => seen.push(ctx.user) && ctx.waitFor('never'));

  @grain('Busy')
  class Busy extends Grain {
    @expose() start() {
      this.ctx.send(Busy, 'b').note();
      this.ctx.trigger(wait);
      void this.work();
    }
    note() {
      seen.push(this.ctx.user);
    }
    @background async work() {
      this.note();
    }
  }

  const folder = scratchFolder();
  const logger = pino({ level: 'silent' });
  const silo = await startSilo({ grains: [Busy], jobs: [wait], store: `file:${folder}`, logger });
  onTestFinished(() => silo.stop());
  const authenticate = () => ({ id: 'known-id', apiKey: 'top-secret' });
  const gateway = await startGateway(silo, { grains: [Busy], authenticate, authorize: () => true });
  const headers = { authorization: 'Bearer top-secret', 'idempotency-key': 'a' };
  await fetch(`${gateway.url}/grains/Busy/a/start`, { method: 'POST', headers });
  await until(() => seen.length === 3);
  await gateway.close();
  await silo.stop();
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((it) =>
    it.isFile(),
  );
  const stored = files.map((it) => readFileSync(join(it.parentPath, it.name), 'latin1')).join();
  expect([stored.includes('known-id'), stored.includes('top-secret')]).toEqual([true, false]);
  expect(seen).toEqual(Array(3).fill({ id: 'known-id' }));
});
