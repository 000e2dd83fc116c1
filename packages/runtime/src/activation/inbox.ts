// Receives durable messages. Each is a turn, committed with its stream's marker, so one that comes
// again is passed over. The sender hears how far they got, and it does the retrying.

import { packRecord, unpackRecord } from '#core';
import type { Incoming } from '../cell/incoming.js';
import type { Delivery, Parcel, Receipt } from '../cell/outbox.js';
import { Answer } from '../transport/protocol.js';
import type { Activation } from './activation.js';
import { callMethod } from './call-turn.js';
import { Markers, STREAM_REVIEW_MS, type StreamMarker } from './markers.js';
import { redriveTick, TICK_METHOD } from './reminders.js';
import { findHostOf } from './successor.js';
import { type Failure, TaskTurn } from './turn.js';

export function receiveDelivery(activation: Activation, incoming: Incoming): void {
  const [streamId, senderId, expiresAt, parcels] = unpackRecord(
    incoming.args as Uint8Array,
  ) as Delivery;
  const { cell } = activation;
  const markers = Markers.of(activation);
  const key = `s/${streamId}`;
  const parts = activation.use();
  let marker: StreamMarker | undefined;
  let sequence = 0;

  const answer = (failure: Failure | undefined): void => {
    const error = failure && cell.host.codec.captureError(failure.error);
    const receipt: Receipt = [sequence, failure !== undefined, error];
    parts.held?.delete(incoming);
    markers.unlock(key);
    cell.gate(incoming.prepare(Answer.value, packRecord(receipt), 0));
  };

  const mark = (): void => {
    if (activation.type.isStateless) return;
    const reviewAt = marker?.[0] ?? Math.ceil(cell.host.clock.now() + STREAM_REVIEW_MS);
    const next: StreamMarker = [reviewAt, senderId, sequence, false];
    markers.write(key, next, marker);
    marker = next;
  };

  const applyFrom = (at: number): void => {
    const parcel = parcels[at];
    if (parcel === undefined || incoming.isEnded) {
      answer(undefined);
      return;
    }
    const turn = turnFor(activation, parcel, (failure) => {
      if (failure !== undefined) return answer(failure);
      sequence = parcel[0];
      mark();
      applyFrom(at + 1);
    });
    activation.enqueue(turn);
  };

  parts.held ??= new Set();
  parts.held.add(incoming);
  markers.lock(key, () => {
    if (!cell.isOpen) return;
    markers.lookUp<StreamMarker>(key, (found) => {
      marker = found;
      sequence = found?.[2] ?? 0;
      const isVoid = cell.host.clock.now() > expiresAt;
      applyFrom(isVoid ? -1 : parcels.findIndex((parcel) => parcel[0] > sequence));
    });
  });
}

function turnFor(
  activation: Activation,
  [, name, bytes, headers]: Parcel,
  complete: (failure: Failure | undefined) => void,
): TaskTurn {
  const { type, cell } = activation;
  const method = type.methods.get(name);
  const turn = new TaskTurn(activation, method?.mode ?? type.mode, {
    label: name,
    complete,
    run(): unknown {
      const args = cell.host.caller.roomyCodec.decode(bytes, activation) as unknown[];
      cell.activeAt = cell.host.clock.now();
      if (name === TICK_METHOD) return redriveTick(activation, args);
      if (method === undefined) throw activation.unknownMethodError(name);
      return callMethod(activation, name, args, headers);
    },
  });
  turn.headers = headers;
  turn.isReadOnly = method?.isReadOnly === true;
  const successorId = method || name === TICK_METHOD ? undefined : findHostOf(activation, name);
  if (successorId !== undefined) turn.note().successorId = successorId;
  return turn.isReadOnly ? turn : turn.exactlyOnce();
}
