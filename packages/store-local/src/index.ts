// The Store over a synchronous ordered map: LMDB for `file:`, memory for tests and simulation.

export { openFileStore } from './file.js';
export { type EntryCounts, MemoryDatabase, openMemoryStore } from './memory.js';
