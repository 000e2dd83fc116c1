// OpenTelemetry spans for calls, durable messages and runs. A trace travels in headers, which are
// stored with messages and runs, so it outlives any silo.
// The API is pinned to 1.9: a copy ignores an SDK that was registered through an older minor.

import {
  type Context,
  context,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import { type Headers, maskSecrets, messageOf, normalizeThrown } from '#core';
import type { JobCall, JobInterceptor } from '#jobs';
import type { Interceptor } from '#runtime';

/** `"<start time> <run id>"`: that run's start span exists. Children inherit it, hence the id. */
const STARTED_HEADER = 'windrow-run';

export function ambientHeaders(): Headers | undefined {
  const headers = headersOf(context.active());
  return Object.keys(headers).length === 0 ? undefined : headers;
}

export const traceCall: Interceptor = ({ grain, key, method, headers }, next) => {
  const attributes = {
    'rpc.system': 'windrow',
    'rpc.service': grain,
    'rpc.method': method,
    'windrow.grain.key': key,
  };
  const [span, inner] = begin(`${grain}.${method}`, { kind: SpanKind.SERVER, attributes }, headers);
  return endAfter(span, context.with(inner, next));
};

/** One span for all of its attempts and its commit. Their calls are its children. */
export function traceTransaction(run: () => Promise<unknown>): Promise<unknown> {
  const span = trace.getTracer('windrow').startSpan('transaction');
  return endAfter(span, context.with(trace.setSpan(context.active(), span), run));
}

export const traceAttempt: JobInterceptor = (call, next) => {
  if (call.ctx.isDurable) return traceDurable(call, next);
  const { job, ctx } = call;
  const [span, inner] = begin(job, spanOptionsOf(call), ctx.headers);
  ctx.headers = { ...ctx.headers, ...headersOf(inner) };
  return endAfter(
    span,
    context.with(inner, async () => next()),
  );
};

/**
 * A span cannot stay open while its run is out of memory. So one marks the start, and is the parent
 * of all that the run does; and one is made when an attempt ends, reaching back to that start.
 */
async function traceDurable(call: JobCall, next: () => Promise<unknown>): Promise<unknown> {
  const { job, ctx } = call;
  let [, startedAt, runId] = /^(\d+) (.*)$/s.exec(ctx.headers[STARTED_HEADER] ?? '') ?? [];
  if (runId !== encodeURIComponent(ctx.runId)) {
    startedAt = String(Date.now());
    const [span, inner] = begin(`start ${job}`, spanOptionsOf(call), ctx.headers);
    span.end();
    const started = `${startedAt} ${encodeURIComponent(ctx.runId)}`;
    ctx.headers = { ...ctx.headers, ...headersOf(inner), [STARTED_HEADER]: started };
    call.keepHeaders?.();
  }
  const { headers } = ctx;
  const options = { ...spanOptionsOf(call), startTime: new Date(Number(startedAt)) };
  const outcome = context.with(propagation.extract(ROOT_CONTEXT, headers), async () => next());
  await Promise.allSettled([outcome]);
  return endAfter(begin(job, options, headers)[0], outcome);
}

function spanOptionsOf({ job, ctx }: JobCall): SpanOptions {
  const attributes = {
    'windrow.job': job,
    'windrow.run.id': ctx.runId,
    'windrow.run.attempt': ctx.attempt,
  };
  return { kind: SpanKind.CONSUMER, attributes };
}

function begin(name: string, options: SpanOptions, headers: Headers): [Span, Context] {
  const outer = propagation.extract(ROOT_CONTEXT, headers);
  const span = trace.getTracer('windrow').startSpan(name, options, outer);
  return [span, trace.setSpan(outer, span)];
}

async function endAfter(span: Span, outcome: Promise<unknown>): Promise<unknown> {
  try {
    return await outcome;
  } catch (thrown) {
    const error = maskSecrets(normalizeThrown(thrown));
    span.recordException(error instanceof Error ? error : messageOf(error));
    span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
    throw thrown;
  } finally {
    span.end();
  }
}

function headersOf(source: Context): Headers {
  const headers: Record<string, string> = {};
  propagation.inject(source, headers);
  return headers;
}
