// The grain's end of its streaming methods. Each item is a turn that the caller asks for.

import { CanceledError, StreamClosedError } from '#core';
import type { Incoming } from '../cell/incoming.js';
import { endsWithin } from '../environment.js';
import { Answer } from '../transport/protocol.js';
import type { Activation } from './activation.js';
import type { CallTurn } from './call-turn.js';
import { followProbe } from './deadlock.js';
import { type Failure, Mode, TaskTurn, type Turn } from './turn.js';

/** How long a generator that is inside an await has to heed its signal. */
const WIND_UP_MS = 1_000;

interface Stream {
  number: number;
  opener: CallTurn;
  iterator: AsyncIterator<unknown>;
  /** The turn that is getting the next item. */
  pulling: Turn | undefined;
  onCallerGone(): void;
}

export function openStream(opener: CallTurn, source: AsyncIterable<unknown>): number {
  const parts = opener.activation.use();
  parts.streams ??= new Streams(opener.activation);
  return parts.streams.open(opener, source[Symbol.asyncIterator]());
}

export function serveStreamCall(activation: Activation, incoming: Incoming): void {
  if (activation.parts?.streams?.serve(incoming)) return;
  activation.cell.host.fail(incoming, closedError(incoming));
}

export class Streams {
  readonly #activation: Activation;
  readonly #open = new Map<unknown, Stream>();

  constructor(activation: Activation) {
    this.#activation = activation;
  }

  get count(): number {
    return this.#open.size;
  }

  /** Subscriptions that wait for their next item, which may never come. */
  get endlessCount(): number {
    const waiting = [...this.#open.values()].map(({ pulling }) => pulling);
    return waiting.filter((turn) => turn?.isRunning && turn.notes?.isEndless).length;
  }

  open(opener: CallTurn, iterator: AsyncIterator<unknown>): number {
    const { cell } = this.#activation;
    // Not a counter, which a later activation would use again.
    const number = Math.floor(cell.host.environment.random.fraction() * 2 ** 48);
    const onCallerGone = (): void => this.#close(stream, undefined);
    const stream: Stream = { number, opener, iterator, pulling: undefined, onCallerGone };
    this.#open.set(number, stream);
    opener.incoming.origin.closeListeners.add(onCallerGone);
    opener.incoming.handler = { onCancel: onCallerGone };
    if (opener.incoming.isEnded || !cell.isServing) queueMicrotask(onCallerGone);
    return number;
  }

  serve(incoming: Incoming): boolean {
    const stream = this.#open.get(incoming.args);
    if (stream === undefined) return false;
    if (incoming.extras?.kind === 'close') this.#close(stream, incoming);
    else this.#pull(stream, incoming);
    return true;
  }

  closeAll(): void {
    for (const stream of this.#open.values()) this.#close(stream, undefined);
  }

  #pull(stream: Stream, incoming: Incoming): void {
    const { cell } = this.#activation;
    const turn = this.#turn(stream, {
      isMoot: (): boolean => {
        if (!this.#open.has(stream.number)) cell.host.fail(incoming, closedError(incoming));
        return incoming.isEnded;
      },
      async run(): Promise<void> {
        const { done, value } = await stream.iterator.next();
        const item = done ? undefined : cell.host.codec.capture([value], 'item', 1);
        incoming.prepare(Answer.value, item, cell.host.codec.lastSizeBytes);
      },
      complete: (failure: Failure | undefined): void => {
        stream.pulling = undefined;
        const error = this.#open.has(stream.number) ? failure?.error : closedError(incoming);
        if (failure !== undefined || error !== undefined) {
          incoming.prepare(Answer.error, cell.host.codec.captureError(error), 0);
          this.#close(stream, undefined);
        } else if (incoming.payload === undefined) this.#forget(stream);
        cell.gate(incoming);
      },
      drop: (): void => cell.host.fail(incoming, closedError(incoming)),
    });
    if (turn.mode === Mode.interleave) turn.note().isEndless = true;
    stream.pulling = turn;
    incoming.handler = {
      onCancel: stream.onCallerGone,
      onProbe: (trail) => followProbe(turn, incoming, trail),
    };
    this.#activation.enqueue(turn);
  }

  #close(stream: Stream, incoming: Incoming | undefined): void {
    if (!this.#forget(stream)) return;
    const activation = this.#activation;
    const { cell } = activation;
    const { opener, pulling } = stream;
    if (pulling?.isRunning && pulling.notes?.isEndless) activation.cutShort(pulling);
    opener.aborter.abort(new CanceledError(`The stream ${opener.label} has been closed.`));
    const finish = async (): Promise<unknown> => stream.iterator.return?.();
    if (!cell.isOpen) {
      finish().catch(() => undefined);
      if (incoming !== undefined) cell.host.fail(incoming, closedError(incoming));
      return;
    }
    const turn = this.#turn(stream, {
      run: () => (pulling ? endsWithin(cell.host.systemClock, WIND_UP_MS, finish()) : finish()),
      complete(failure: Failure | undefined): void {
        if (failure)
          cell.host.log.error({ err: failure.error }, `${opener.label} threw as it closed.`);
        if (incoming !== undefined) cell.gate(incoming);
      },
      drop: () => incoming && cell.host.fail(incoming, closedError(incoming)),
    });
    turn.note().isWindingUp = !cell.isServing;
    activation.enqueue(turn);
  }

  #forget(stream: Stream): boolean {
    stream.opener.incoming.origin.closeListeners.delete(stream.onCallerGone);
    return this.#open.delete(stream.number);
  }

  /** A stream's turns are scheduled as its method is, and share its signal and headers. */
  #turn({ opener }: Stream, task: Omit<ConstructorParameters<typeof TaskTurn>[2], 'label'>): Turn {
    const turn = new TaskTurn(this.#activation, opener.mode, {
      label: opener.method.name,
      ...task,
    });
    turn.isReadOnly = opener.isReadOnly;
    turn.headers = opener.headers;
    turn.lazyAbort = opener.aborter;
    return turn;
  }
}

function closedError({ label }: Incoming): StreamClosedError {
  return new StreamClosedError(
    `The stream ${label} ended, as its grain moved or stopped. Open it again.`,
  );
}
