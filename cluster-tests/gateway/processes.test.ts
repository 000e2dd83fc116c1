// The gateway of `windrow silo` and `windrow dev`, and one under siege in a small heap.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { connectWeb } from 'windrow/web';
import { WebSocket } from 'ws';
import { openSocket, take } from '../../packages/gateway/test/support.js';
import type { Board } from '../apps/gateway-app.js';
import { scratchFolder, spawnWindrow } from '../support/cli.js';
import { root } from '../support/code-blocks.js';

const APP = join(root, 'cluster-tests/apps/gateway-app.ts');

function connect(url: string) {
  const statuses: string[] = [];
  const web = connectWeb(url, { token: 'honest', WebSocket, onStatus: (it) => statuses.push(it) });
  onTestFinished(() => web.close());
  return {
    statuses,
    board: web.grain<Board>('Board', 'a'),
    notes: web.follow<Board>('Board', 'a').notes(),
  };
}

test('in a 256 MB heap, oversized, malformed and flooding connections are closed, and the others go on', async () => {
  const env = { NODE_OPTIONS: '--max-old-space-size=256' };
  const silo = spawnWindrow(['silo', APP, '--store', `file:${scratchFolder()}`], { env });
  const [, url = ''] = await silo.next(/"url":"([^"]+)","msg":"The gateway/);
  const { board, notes, statuses } = connect(url);
  await board.pin('before');
  const attack = async (
    user: string | undefined,
    frame: (at: number) => string | Buffer,
    count: number,
  ) => {
    const { socket, closed } = await openSocket(url, user);
    for (let at = 0; at < count && socket.readyState === socket.OPEN; at++) {
      await new Promise((resolve) => socket.send(frame(at), resolve));
    }
    return closed;
  };
  const huge = Buffer.alloc(20_000_000, 32);
  // Twenty times larger in the heap than on the wire.
  const ballast = JSON.stringify(Array(80_000).fill({}));
  const hang = (at: number) => `[1,${at},"Board","stuck","hang",[${ballast}]]`;
  const edition = (at: number) => `[1,${at},"Board","a","edition",[]]`;
  const codes = await Promise.all([
    attack(undefined, () => huge, 1),
    attack('large', () => huge, 1),
    attack('odd', () => '['.repeat(200_000), 1),
    attack('quick', (at) => Array(2_000).fill(edition(at)).join('\n'), 100),
    ...Array.from({ length: 60 }, (_, user) => attack(`heavy${user % 20}`, hang, 5)),
  ]);
  // Any reason but that they fell silent in the end.
  expect(codes).not.toContain(1012);
  await board.pin('after');
  expect([await take(notes, 2), statuses]).toEqual([
    [
      [0, 'before'],
      [1, 'after'],
    ],
    ['open'],
  ]);
  silo.kill('SIGKILL');
  expect((await silo.ended).err).toBe('');
});

test('windrow dev keeps one address while it replaces its silos, and refuses bad options', async () => {
  const folder = scratchFolder();
  const app = join(folder, 'app.ts');
  const edit = (from: string, to: string) =>
    writeFileSync(app, readFileSync(APP, 'utf8').replace(from, to));
  edit('', '');
  const dev = spawnWindrow([
    'dev',
    app,
    '--watch',
    folder,
    '--port',
    '0',
    '--store',
    `file:${folder}/.store`,
  ]);
  const [, url = ''] = await dev.next(/Gateway: (\S+)/);
  await dev.next(/Watching/);
  const { board, notes } = connect(url);
  await board.pin(await board.edition());
  edit('authorize:', 'authorise:');
  await dev.next(/Did you mean "authorize".*The old silos go on/s);
  edit("'first'", "'second'");
  await dev.next(/Every silo runs the new code/);
  await board.pin(await board.edition());
  expect(await take(notes, 2)).toEqual([
    [0, 'first'],
    [1, 'second'],
  ]);
  dev.kill('SIGTERM');
  expect(await dev.ended).toMatchObject({ code: 0, err: '' });
});
