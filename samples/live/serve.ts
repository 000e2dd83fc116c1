// What the chat and the agent share: one server for a page and its gateway, and a silo in a process
// of its own, which is started again whenever it dies.

import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';
import { type Client, connect, type SiloOptions, startSilo } from 'windrow';
import { type GatewayOptions, startGateway } from 'windrow/gateway';

export interface Sample {
  /** The URL of its main.ts. Its page.ts and page.html are beside that. */
  main: string;
  port: number;
  silo: SiloOptions & { cluster: string };
  gateway(client: Client): GatewayOptions;
  /** What to do with a POST to each of these paths. */
  routes?(client: Client): Record<string, RequestListener>;
}

export async function serve(sample: Sample): Promise<void> {
  if (process.argv[2] === 'silo') {
    process.on('disconnect', () => process.exit());
    await startSilo(sample.silo);
    process.send?.('ready');
    return;
  }
  const siloIsUp = keepSiloRunning(fileURLToPath(sample.main));
  const files = filesOf(sample.main);
  await siloIsUp;
  const client = await connect({ cluster: sample.silo.cluster });
  const routes = new Map(Object.entries(sample.routes?.(client) ?? {}));
  const server = createServer((request, response) => {
    const [path = ''] = (request.url ?? '').split('?');
    const [type, body] = files.get(path) ?? [];
    const route = request.method === 'POST' ? routes.get(path) : undefined;
    const policy = { 'content-security-policy': "default-src 'self'; img-src data:" };
    if (route !== undefined) route(request, response);
    else if (type === undefined) response.writeHead(404).end();
    else response.writeHead(200, { 'content-type': `${type}; charset=utf-8`, ...policy }).end(body);
  });
  const gateway = await startGateway(client, { ...sample.gateway(client), server });
  await once(server.listen(Number(process.env.PORT ?? sample.port), '127.0.0.1'), 'listening');
  console.log(`Open ${new URL('/', gateway.url)}`);
}

function keepSiloRunning(main: string): Promise<unknown> {
  const silo = fork(main, ['silo']);
  silo.once('message', () => {
    console.log(`The silo is process ${silo.pid}. Try: kill -9 ${silo.pid}`);
    silo.once('exit', () => keepSiloRunning(main));
  });
  return once(silo, 'message');
}

function filesOf(main: string): Map<string, [type: string, body: string]> {
  const read = (path: string): string => readFileSync(new URL(path, main), 'utf8');
  const { outputFiles } = buildSync({
    entryPoints: [fileURLToPath(new URL('page.ts', main))],
    bundle: true,
    format: 'esm',
    write: false,
    // Only so that this repository's tests need no build.
    conditions: process.execArgv.flatMap((it) => /^--conditions=(.*)/.exec(it)?.[1] ?? []),
  });
  return new Map([
    ['/', ['text/html', read('page.html')]],
    ['/page.js', ['text/javascript', outputFiles[0]?.text ?? '']],
    ['/page.css', ['text/css', read('../live/base.css') + read('page.css')]],
  ]);
}
