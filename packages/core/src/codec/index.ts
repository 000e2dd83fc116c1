export { type Captured, Codec } from './codec.js';
export { isPlainPrimitive, kindOfNode } from './format.js';
export { packFrame, packRecord, unpackFrame, unpackRecord } from './pack.js';
export { type Coding, markedNames, markOf } from './registry.js';
export { serializable } from './serializable.js';
