// What the codec's tests share.

import type { ReferenceBinder } from '../../reference.js';
import { Codec, packFrame, unpackFrame } from '../index.js';

export const codec = new Codec({ messageBytes: 16 * 2 ** 20, nesting: 200 });

export const binder: ReferenceBinder = {
  bindReference: (type, key) => ({ bound: `${type}/${key}` }),
};

/** The value as it arrives on the same silo, over the wire, and from the store. */
export function copiesOf<Value>(value: Value): Value[] {
  const [sent] = unpackFrame(packFrame([codec.capture(value, 'value')]));
  return [
    codec.restore(codec.capture(value, 'value'), binder),
    codec.restore(sent, binder),
    codec.decode(codec.encode(value, 'value'), binder),
  ] as Value[];
}

export function nested(levels: number, wrap: (inner: unknown) => unknown): unknown {
  let value: unknown;
  for (let level = 0; level < levels; level++) value = wrap(value);
  return value;
}
