import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { context, propagation, SpanStatusCode, trace } from '@opentelemetry/api';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { pino } from 'pino';
import { Registry } from 'prom-client';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  connect,
  createMetrics,
  durable,
  Grain,
  grain,
  job,
  type SiloOptions,
  startSilo,
} from 'windrow';

@grain('Ledger')
class Ledger extends Grain {
  post() {}
  note() {}
  headers() {
    return this.ctx.headers;
  }
  fail() {
    throw new RangeError('no funds');
  }
}

@grain('Shop')
class Shop extends Grain {
  async order() {
    await this.ctx.grain(Ledger, 'a').post();
    this.ctx.send(Ledger, 'a').note();
    return this.ctx.trigger(checkout);
  }
  arm() {
    this.ctx.reminders.set('soon', { after: 0 });
  }
  override async onReminder() {
    await this.ctx.grain(Ledger, 'a').note();
  }
}

const charge = job('Charge', async (ctx) => ctx.grain(Ledger, 'b').post());

const replays: boolean[] = [];
const checkout = durable('Checkout', async (ctx) => {
  replays.push(ctx.isReplaying);
  await ctx.run(charge);
  await ctx.waitFor('shipped');
  await ctx.record('mail', () => trace.getTracer('app').startSpan('mail').end());
  await ctx.run(charge);
});

function cluster() {
  const folder = mkdtempSync(join(tmpdir(), 'windrow-telemetry-'));
  const shared = { store: `file:${folder}`, logger: pino({ level: 'silent' }) };
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const closing = <Handle extends { close(): Promise<void> }>(handle: Handle) => {
    onTestFinished(() => handle.close());
    return handle;
  };
  return {
    silo: (options: SiloOptions) => startSilo({ ...shared, ...options }).then(closing),
    client: () => connect(shared).then(closing),
  };
}

function registerSdk() {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  onTestFinished(() => {
    for (const api of [trace, context, propagation]) api.disable();
  });
  const spans = () => exporter.getFinishedSpans();
  const edges = () =>
    spans()
      .map(({ name, parentSpanContext }) => {
        const parent = spans().find(
          (span) => span.spanContext().spanId === parentSpanContext?.spanId,
        );
        return `${parentSpanContext ? parent?.name : ''} > ${name}`;
      })
      .sort();
  return { spans, edges };
}

function inRequest<Value>(work: () => Promise<Value>) {
  return trace
    .getTracer('app')
    .startActiveSpan('request', (span) => work().finally(() => span.end()));
}

const CHECKOUT_EDGES = [
  'start Checkout > Charge',
  'start Checkout > Charge',
  'start Checkout > Checkout',
  'start Checkout > mail',
  'Charge > Ledger.post',
  'Charge > Ledger.post',
];

test.each([
  [
    'a traced call',
    [
      'Shop.order > Ledger.note',
      'Shop.order > Ledger.post',
      'Shop.order > start Checkout',
      'request > Shop.order',
      ' > request',
    ],
  ],
  ['a traced trigger', ['request > start Checkout', ' > request']],
  ['an untraced trigger', [' > start Checkout']],
])('%s makes one trace across silos, and replay repeats no span', async (origin, expected) => {
  const { spans, edges } = registerSdk();
  const { silo, client: open } = cluster();
  await silo({ grains: [Ledger] });
  const hosted = { grains: [Shop], jobs: [checkout, charge] };
  const first = await silo(hosted);
  const client = await open();
  const trigger = async () => (await client.jobs.trigger(checkout)).id;
  const start = origin === 'a traced call' ? () => client.grain(Shop, 'a').order() : trigger;
  const run = client.jobs.get(
    await (origin === 'an untraced trigger' ? start() : inRequest(start)),
  );

  const waitsFor = async () => (await run.info().catch(() => undefined))?.waitingFor[0]?.name;
  await vi.waitUntil(async () => (await waitsFor()) === 'shipped', 20_000);
  replays.length = 0;
  await first.stop();
  await silo(hosted);
  await run.send('shipped');
  await run.result();

  expect(replays).toContain(true);
  await vi.waitFor(() => expect(edges()).toEqual([...CHECKOUT_EDGES, ...expected].sort()), 20_000);
  expect(new Set(spans().map((span) => span.spanContext().traceId)).size).toBe(1);
});

test("a call that throws marks its span, and a tick does not join a bystander's trace", async () => {
  const { spans, edges } = registerSdk();
  const silo = await cluster().silo({ grains: [Ledger, Shop] });
  await inRequest(() => silo.grain(Shop, 'a').arm());
  await vi.waitUntil(() => spans().some(({ name }) => name === 'Ledger.note'), 20_000);
  expect(edges()).toEqual([' > Ledger.note', ' > request', 'request > Shop.arm']);

  await expect(silo.grain(Ledger, 'a').fail()).rejects.toThrow('no funds');
  expect(spans().at(-1)?.status).toEqual({ code: SpanStatusCode.ERROR, message: 'no funds' });
});

test('a transaction has a span over its calls, and is counted', async () => {
  const { edges } = registerSdk();
  const silo = await cluster().silo({ grains: [Ledger] });
  const metrics = await createMetrics(silo, { registry: new Registry() });
  await inRequest(() =>
    silo.transaction(async (tx) => {
      await tx.grain(Ledger, 'a').post();
      expect(await metrics.render()).toContain('windrow_locked_grains{phase="running"} 1');
    }),
  );
  expect(edges()).toEqual([' > request', 'request > transaction', 'transaction > Ledger.post']);
  await expect(silo.transaction((tx) => tx.grain(Ledger, 'a').fail())).rejects.toThrow('no funds');
  const text = await metrics.render();
  expect(text).toContain('windrow_transactions_committed_total 1');
  expect(text).toContain('windrow_transaction_aborts_total{reason="other"} 1');
});

test('a silo that starts with no SDK installs nothing', async () => {
  const silo = await cluster().silo({ grains: [Ledger] });
  const { edges } = registerSdk();
  expect(await inRequest(() => silo.grain(Ledger, 'a').headers())).toEqual({});
  expect(edges()).toEqual([' > request']);
});

test('metrics count calls, and more keys make no more series', async () => {
  const silo = await cluster().silo({ grains: [Ledger] });
  const metrics = await createMetrics(silo, { registry: new Registry() });
  const scrape = async () => {
    const lines = (await metrics.render()).split('\n').filter((line) => /^\w/.test(line));
    return Object.fromEntries(
      lines.map((line) => line.split(' ')).map(([name, value]) => [name, Number(value)]),
    );
  };
  const before = await scrape();
  await Promise.all(Array.from({ length: 50 }, (_, i) => silo.grain(Ledger, `key-${i}`).post()));
  await expect(silo.grain(Ledger, 'key-0').fail()).rejects.toThrow();
  await scrape();
  const after = await scrape();
  expect(Object.keys(after)).toEqual(Object.keys(before));
  expect(after).toMatchObject({
    windrow_ready: 1,
    windrow_calls_total: 51,
    windrow_calls_failed_total: 1,
    'windrow_activations{grain="Ledger"}': 50,
    'windrow_call_duration_seconds_bucket{le="+Inf"}': 51,
    windrow_call_duration_seconds_count: 51,
  });
});

test("a span's error shows no secret", async () => {
  const { spans } = registerSdk();
  const pay = job('Pay', () => {
    throw new Error('POST https://bob:hunter2@pay.test got 500');
  });
  const silo = await cluster().silo({ jobs: [pay] });
  await expect(silo.jobs.run(pay)).rejects.toThrow('hunter2');
  const exported = JSON.stringify(spans().map(({ status, events }) => [status, events]));
  expect(exported).toContain('"exception.message":"POST https://***@pay.test got 500"');
  expect(exported).not.toContain('hunter2');
});
