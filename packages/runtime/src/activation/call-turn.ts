// The turn that serves one call.

import { CallTimeoutError, CanceledError, type Headers, OverloadedError } from '#core';
import type { Handler, Incoming } from '../cell/incoming.js';
import type { InterceptedCall } from '../settings.js';
import { Answer, type Trail } from '../transport/protocol.js';
import type { Activation } from './activation.js';
import { followProbe } from './deadlock.js';
import type { Method } from './grain-type.js';
import { openStream } from './streams.js';
import { type Failure, Turn } from './turn.js';

export const NO_HEADERS: Headers = Object.freeze({});

export class CallTurn extends Turn implements Handler {
  readonly incoming: Incoming;
  readonly method: Method;

  constructor(activation: Activation, incoming: Incoming, method: Method) {
    super(activation, method.mode);
    this.incoming = incoming;
    this.method = method;
    this.isReadOnly = method.isReadOnly;
    this.headers = incoming.extras?.headers;
    incoming.handler = this;
  }

  get label(): string {
    return this.incoming.label;
  }

  isMoot(now: number): boolean {
    const { incoming } = this;
    if (incoming.origin.isFarBehind) {
      const message = `${this.label} did not run, as its caller has too many answers to read.`;
      this.activation.cell.host.fail(incoming, new OverloadedError(`${message} Try it again.`));
      return true;
    }
    if (incoming.timeoutMs === 0 || now < incoming.arrivedAt + incoming.timeoutMs) return false;
    const error = new CallTimeoutError(`${this.label} timed out in its queue, and did not run.`);
    this.activation.cell.host.fail(incoming, error);
    return true;
  }

  execute(): unknown {
    return callMethod(this.activation, this.method.name, this.arguments(), this.headers);
  }

  accept(value: unknown): void {
    if (typeof value === 'object' && value !== null && Symbol.asyncIterator in value) {
      const number = openStream(this, value as AsyncIterable<unknown>);
      this.incoming.prepare(Answer.stream, number, 0);
      return;
    }
    const { codec } = this.activation.cell.host;
    this.incoming.prepare(Answer.value, codec.capture(value, 'result'), codec.lastSizeBytes);
  }

  complete(failure: Failure | undefined, isWithinLease: boolean): void {
    const { cell } = this.activation;
    if (failure !== undefined) {
      this.incoming.prepare(Answer.error, cell.host.codec.captureError(failure.error), 0);
    }
    this.beforeAnswer();
    if (isWithinLease) cell.gateWithinLease(this.incoming);
    else cell.gate(this.incoming);
  }

  drop(hasStarted: boolean, hint: string | undefined): void {
    this.activation.turnAway(this.incoming, hasStarted, hint);
  }

  onCancel(): void {
    if (this.isQueued) this.withdraw();
    else this.aborter.abort(new CanceledError(`The caller of ${this.label} has stopped waiting.`));
  }

  onProbe(trail: Trail): void {
    followProbe(this, this.incoming, trail);
  }

  protected arguments(): unknown[] {
    const { activation } = this;
    return activation.cell.host.codec.restore(this.incoming.args, activation) as unknown[];
  }

  protected beforeAnswer(): void {}
}

export function callMethod(
  { instance, cell }: Activation,
  method: string,
  args: unknown[],
  headers: Headers | undefined,
): unknown {
  const { interceptors } = cell.host.settings;
  const body = instance[method] as (...args: unknown[]) => unknown;
  if (interceptors.length === 0) return body.apply(instance, args);
  const grain = cell.type.name;
  const call: InterceptedCall = {
    grain,
    key: cell.key,
    method,
    args,
    headers: headers ?? NO_HEADERS,
  };
  const proceed = async (at: number): Promise<unknown> => {
    const interceptor = interceptors[at];
    return interceptor ? interceptor(call, () => proceed(at + 1)) : body.apply(instance, call.args);
  };
  return proceed(0);
}
