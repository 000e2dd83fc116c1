export { type Captured, Codec } from './codec.js';
export { isPlainPrimitive } from './format.js';
export { packFrame, packRecord, unpackFrame, unpackRecord } from './pack.js';
export { markedNames, serializable } from './registry.js';
