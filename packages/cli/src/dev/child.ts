// One silo process of `windrow dev`. It stops when told to, or when its parent has gone.

import { once } from 'node:events';
import { markedNames } from '#core';
import { clientOptionsOf } from '../connection.js';
import { describeFailure } from '../failure.js';
import { openGateway } from '../gateway.js';
import { hostApp, startApp, stopApp } from '../hosting.js';
import type { Launch, Report } from './protocol.js';

function report(message: Report): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}

// Ctrl-C reaches the whole group, and the parent decides what follows.
process.on('SIGINT', () => {});
// A parent that was killed takes the other end of these with it.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

const [{ app, flags, stopTimeoutMs, gatewayPort }] = (await once(process, 'message')) as [Launch];
const stopped = Promise.race(
  ['message', 'disconnect', 'SIGTERM'].map((name) => once(process, name)),
);
try {
  // Several silos share this machine, so the app's own address would clash.
  const options = await hostApp(app, { ...flags, port: 0, advertise: undefined });
  await report({ classNames: markedNames() });
  const running = await startApp(options);
  const gateway = await openGateway(app, running.silo, gatewayPort);
  if (gateway?.url) await report({ gatewayUrl: gateway.url });
  await report({ options: clientOptionsOf(running.options) });
  await stopped;
  await gateway?.close();
  await stopApp(running, stopTimeoutMs);
  process.exit(0);
} catch (error) {
  await report({ failure: describeFailure(error) });
  process.exit(1);
}
