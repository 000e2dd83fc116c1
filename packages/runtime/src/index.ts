export { type GrainType, grainTypesOf } from './activation/grain-type.js';
export { AdminClient } from './admin/admin.js';
export type * from './admin/admin-types.js';
export { GrainLists } from './admin/grain-lists.js';
export type * from './admin/grains-types.js';
export { type AppClock, CheckedClock } from './base/checked-clock.js';
export { BUCKET_BOUNDS_MS, type Histogram } from './base/counters.js';
export * from './base/environment.js';
export type * from './base/lifecycle.js';
export { realHeapPressure } from './base/memory.js';
export * from './base/settings.js';
export { Caller, WRAPPING_BYTES } from './client/caller.js';
export { ClientServices } from './client/extension-client.js';
export { followLog, type LogBatch } from './client/follow.js';
export { followReference, watchReference } from './client/live.js';
export type { LiveRequest } from './client/subscription.js';
export { watchMethod } from './client/watch.js';
export { WebCaller, type WebKey } from './client/web-caller.js';
export type { CallSource, Limits } from './extension.js';
export { SiloRuntime } from './silo/silo.js';
export {
  type TlsSettings,
  type WebSocketSettings,
  webSocketNetwork,
} from './transport/websocket.js';
