// Loads tracing only where an OpenTelemetry SDK is registered. Elsewhere nothing is installed.

/** Where every 1.x copy of the API keeps what is registered. */
const REGISTRY = Symbol.for('opentelemetry.js.api.1');

export type Tracing = typeof import('./tracing.js');

export function loadTracing(): Promise<Tracing> | undefined {
  const registry = (globalThis as { [REGISTRY]?: { trace?: unknown } })[REGISTRY];
  return registry?.trace === undefined ? undefined : import('./tracing.js');
}
