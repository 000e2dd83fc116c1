// The scope of one execution of a durable handler, in which everything is a step.

import { type CallOptions, type Clock, type GrainIdentity, type Random, REFERENCE } from '#core';
import type { Gateway } from '../client/gateway.js';
import { attempt, type Work } from '../client/port.js';
import type { Execution } from '../replay/execution.js';
import type { StepRequest } from '../replay/host.js';
import { callOnce } from './grain-call.js';
import { Scope, type Stage } from './scope.js';

export interface DurableStage extends Stage {
  readonly clock: Clock;
  readonly random: Random;
  /** Used only by effects, which a check of a saved history never starts. */
  readonly gateway: Gateway;
  identify(type: unknown, key: string, options: CallOptions | undefined): GrainIdentity;
}

export class DurableScope extends Scope {
  readonly isDurable = true;
  recordsInFlight = 0;
  hasEmitted = false;

  constructor(
    override readonly stage: DurableStage,
    readonly execution: Execution,
  ) {
    super(stage);
  }

  get isReplaying(): boolean {
    return this.execution.isReplaying;
  }

  /** The caller is a record's function, which runs once and may use the real time and chance. */
  get isInRecord(): boolean {
    return !this.execution.isInTurn && this.recordsInFlight > 0;
  }

  begin(request: StepRequest): Promise<unknown> {
    return this.execution.begin(request);
  }

  checkCancel(): void {
    this.execution.checkCancel();
  }

  emit(item: Uint8Array): void {
    this.hasEmitted = true;
    this.execution.take({ kind: 'yield', name: '', input: item });
  }

  perform<Value>(
    runId: string,
    method: string,
    args: unknown[],
    work: Work<Value>,
  ): Promise<Value> {
    return this.begin({
      kind: 'handle',
      name: method,
      input: this.codec.encode([runId, ...args], 'args', 1),
      details: { id: runId },
      effect: (token, signal) => work(this.stage.gateway, token, signal),
    }) as Promise<Value>;
  }

  grain(type: unknown, key: string, options: CallOptions | undefined): object {
    const identity = this.stage.identify(type, key, options);
    return new Proxy(
      { [REFERENCE]: identity },
      {
        get: (target, method) => {
          if (typeof method === 'symbol' || method in target) return Reflect.get(target, method);
          if (method === 'then' || method === 'toJSON') return undefined;
          return (...args: unknown[]) =>
            attempt(this, () => this.call(identity, method, args, options));
        },
      },
    );
  }

  private call(
    grain: GrainIdentity,
    method: string,
    args: unknown[],
    options: CallOptions | undefined,
  ): Promise<unknown> {
    const input = this.codec.encode([grain.key, ...args], 'args', 1);
    const headers = this.headersWith(options?.headers);
    this.checkCancel();
    return this.begin({
      kind: 'call',
      name: `${grain.type}.${method}`,
      input,
      effect: (token, signal) => {
        const { client } = this.stage.gateway;
        const copies = (this.codec.decode(input, client) as unknown[]).slice(1);
        const idempotencyKey = options?.idempotencyKey ?? token;
        const sent = { timeout: options?.timeout, headers, idempotencyKey };
        return callOnce(client, grain, method, copies, sent, signal);
      },
    });
  }
}
