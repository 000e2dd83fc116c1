// What a tool that writes stored records must know of the runtime's.

export { TICK_METHOD } from './activation/ticks.js';
export { packEnvelope, unpackEnvelope } from './commit/envelope.js';
export { emptyCommit } from './commit/gate.js';
export { DEAD_LETTER_TYPE } from './record/outbox.js';
export { letterEntries } from './system/dead-letter.js';
