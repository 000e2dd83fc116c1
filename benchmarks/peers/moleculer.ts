// Moleculer: an echo in one process, or between two over its TCP transporter. It has no logger,
// validator, metrics or tracing. It listens on every interface, so it runs only in the namespace.

import { type Context, ServiceBroker } from 'moleculer';
import { check, closedLoop, type Figures, type Parameters } from '../harness/load.js';
import { freePort, LOOPBACK } from '../harness/redis.js';
import { serve, startWorker } from '../harness/worker.js';

async function startBroker(nodeID: string, urls?: string): Promise<ServiceBroker> {
  const broker = new ServiceBroker({
    ...{ nodeID, logger: false, validator: false, metrics: false, tracing: false },
    transporter: urls
      ? { type: 'TCP', options: { udpDiscovery: false, urls, gossipPeriod: 1 } }
      : null,
  });
  // Gossip advertises these. Left alone, they are the machine's own name and addresses.
  Object.assign(broker.registry.nodes.localNode ?? {}, { hostname: LOOPBACK, ipList: [LOOPBACK] });
  if (nodeID !== 'client') {
    broker.createService({ name: 'echo', actions: { reply: (ctx: Context) => ctx.params } });
  }
  await broker.start();
  return broker;
}

async function serveEcho(urls: string): Promise<void> {
  await startBroker('server', urls);
}

async function echoLoop(broker: ServiceBroker, parameters: Parameters): Promise<Figures> {
  await broker.waitForServices('echo', 15_000, 50);
  return closedLoop(parameters, async (i) => {
    const reply: { i: number } = await broker.call('echo.reply', { i, text: 'hello' });
    check(reply.i === i, 'the echo');
  });
}

async function remoteCall(parameters: Parameters): Promise<Figures> {
  const urls = `${LOOPBACK}:${await freePort()}/server,${LOOPBACK}:${await freePort()}/client`;
  await startWorker<{ serveEcho: typeof serveEcho }>().ask('serveEcho', urls);
  return echoLoop(await startBroker('client', urls), parameters);
}

async function localCall(parameters: Parameters): Promise<Figures> {
  return echoLoop(await startBroker('solo'), parameters);
}

serve({ serveEcho, remoteCall, localCall });
