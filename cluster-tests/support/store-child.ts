// A process that uses a store: `write DIRECTORY` commits until it is killed, and prints each
// acknowledged number; `visit TARGET_JSON` opens a store, closes it when input ends, and exits.

import { once } from 'node:events';
import { messageOf } from '#core';
import { openFileStore } from '#store-local';
import { claim, commit, openRemote, rows, TestWriter } from './store-fixtures.js';

const [action, where = ''] = process.argv.slice(2);
const COMMITS_MAX = 100_000;

if (action === 'write') {
  const writer = await TestWriter.join(await openFileStore(where, 'test'), 'child');
  await writer.apply(claim('x'));
  for (let number = 1; number <= COMMITS_MAX; number++) {
    const parts = { body: `${number}`, wakeAt: number, putRows: rows({ last: `${number}` }) };
    await writer.apply(commit('x', number, parts));
    await new Promise((resolve) => process.stdout.write(`${number}\n`, resolve));
  }
} else {
  const target = JSON.parse(where);
  const opening = target.directory ? openFileStore(target.directory, 'test') : openRemote(target);
  const store = await opening.catch((error) => console.log(messageOf(error)));
  if (store) {
    console.log('open');
    await once(process.stdin.resume(), 'end');
    await store.close();
  }
}
