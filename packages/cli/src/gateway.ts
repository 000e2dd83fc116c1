// The gateway of an app that exports `gateway`, in the process of its silo.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Silo } from '#windrow';
import type { Gateway, GatewayOptions } from '#windrow/gateway';

const RETRY_MS = 50;

export type AppGateway = Pick<Gateway, 'url' | 'close'>;

/**
 * `devPort` is where a gateway of the same `windrow dev` has listened. Its silos take turns there:
 * this one's waits until that port is free. If it cannot start, the silo is stopped.
 */
export async function openGateway(
  app: string,
  silo: Silo,
  devPort?: number,
): Promise<AppGateway | undefined> {
  try {
    const { loadGatewayOptions } = await import('#windrow/app-module');
    const given = (await loadGatewayOptions(app)) as GatewayOptions | undefined;
    if (given === undefined) return undefined;
    const { startGateway } = await import('#windrow/gateway');
    const isShared = devPort !== undefined && !given.server && (given.port || devPort) === devPort;
    if (!isShared) return await startGateway(silo, given);
    return await takeTurn(() => startGateway(silo, { ...given, port: devPort }));
  } catch (error) {
    await silo.stop();
    throw error;
  }
}

async function takeTurn(start: () => Promise<Gateway>): Promise<AppGateway> {
  const attempt = (): Promise<Gateway | undefined> =>
    start().catch((error: { cause?: { code?: string } }) => {
      if (error.cause?.code !== 'EADDRINUSE') throw error;
      return undefined;
    });
  let gateway = await attempt();
  let isWanted = true;
  const waiting = (async (): Promise<void> => {
    while (gateway === undefined && isWanted) gateway = await sleep(RETRY_MS).then(attempt);
  })();
  const close = async (): Promise<void> => {
    isWanted = false;
    await waiting;
    await gateway?.close();
  };
  return { url: '', close };
}
