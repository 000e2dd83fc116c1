// One call of a handler: its signal, its headers, and the port that turns what it starts into steps.

import {
  type CallOptions,
  type Clock,
  grainId,
  type Headers,
  mergeHeaders,
  type Transaction,
  type TransactionOptions,
} from '#core';
import type { ExtensionHost } from '#runtime/extension';
import type { Gateway } from '../client/gateway.js';
import { Port } from '../client/port.js';
import type { RunRequest } from '../client/requests.js';
import { RUN } from '../names.js';
import type { Encoded } from '../protocol.js';
import type { StepRequest, Transacting } from '../replay/host.js';
import { Aborter, onAbort } from '../signals.js';
import type { FeedItem } from '../stored/log.js';

type Shared = Pick<ExtensionHost, 'codec' | 'random' | 'services' | 'log' | 'grain'>;

/** The run, as a handler's context needs it. */
export interface Stage {
  readonly id: string;
  readonly record: { job: string; headers?: Headers; life: { attempt: number } };
  readonly host: Shared & { clock: Clock; limits: { batch: number; commitBytes: number } };
  /** Used only by effects, which a check of a saved history never starts. */
  readonly gateway: Gateway;
  feed(item: FeedItem): void;
}

export type TransactionWork = (tx: Transaction) => unknown;

const NO_HEADERS: Headers = {};

export abstract class Scope extends Port {
  headers: Headers;
  /** Its attempt has ended or left memory, so what the handler still does has no effect. */
  isClosed = false;
  protected readonly aborter = new Aborter();

  constructor(readonly stage: Stage) {
    super(stage.gateway, stage.host.codec, stage.host.limits.batch, stage.host.limits.commitBytes);
    this.headers = Object.freeze(stage.record.headers ?? NO_HEADERS);
  }

  abstract readonly isReplaying: boolean;
  abstract begin(request: StepRequest): Promise<unknown>;
  abstract grain(type: unknown, key: string, options?: CallOptions): object;
  /** Takes the arguments of `ctx.transaction`. */
  abstract transact(...args: unknown[]): Promise<unknown>;
  /** Adds an item to the run's stream. */
  abstract emit(item: Encoded): void | Promise<void>;

  get signal(): AbortSignal {
    return this.aborter.signal;
  }

  abort(reason: Error): void {
    this.aborter.abort(reason);
  }

  override isOwnSignal(signal: AbortSignal): boolean {
    return this.aborter.owns(signal);
  }

  /** What is no step of its own must wait for this, as a held step would. A cancel rejects it. */
  hold(_what: 'yield'): Promise<unknown> | undefined {
    return undefined;
  }

  bindReference(type: string, key: string): object {
    return this.grain(type, key);
  }

  start({ job, input, options }: RunRequest, waits: boolean): Promise<unknown> {
    const headers = this.headersWith(options);
    const areInherited = headers === (this.stage.record.headers ?? NO_HEADERS);
    const details = areInherited ? options : { ...options, headers };
    return this.begin({ kind: waits ? 'run' : 'trigger', name: job, input, details });
  }

  result(id: string, isForeign: boolean, signal?: AbortSignal): Promise<unknown> {
    const result = this.begin({
      kind: 'result',
      name: id,
      details: isForeign ? { id, isForeign } : { id },
    });
    if (!signal || this.isOwnSignal(signal)) return result;
    return new Promise((resolve, reject) =>
      onAbort(signal, result.then(resolve, reject), () => reject(signal.reason)),
    );
  }

  /** Its calls carry the run's headers. */
  protected transacting(work: TransactionWork, options?: TransactionOptions): Transacting {
    const withHeaders: TransactionWork = (tx) =>
      work({
        grain: (type, key, given) =>
          tx.grain(type, key, { ...given, headers: this.headersWith(given) }),
      });
    const checked = typeof work === 'function' ? withHeaders : work;
    return (host, epoch, step) =>
      host.transact(epoch.principal(), grainId(RUN, this.stage.id), checked, options, step);
  }

  protected headersWith(options: { headers?: Headers } | undefined): Headers {
    return mergeHeaders(this.headers, options?.headers);
  }
}
