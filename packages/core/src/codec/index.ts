export { type Captured, Codec } from './codec.js';
export { isPlainPrimitive } from './format.js';
export { packFrame, packRecord, unpackFrame, unpackRecord } from './pack.js';
export { serializable } from './registry.js';
