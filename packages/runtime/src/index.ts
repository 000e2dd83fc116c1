export { Activation } from './activation/activation.js';
export { type GrainType, grainTypesOf } from './activation/grain-type.js';
export type { Cell } from './cell/cell.js';
export { AdminClient } from './client/admin.js';
export type * from './client/admin-types.js';
export { Caller, WRAPPING_BYTES } from './client/caller.js';
export { ClientServices } from './client/extension-client.js';
export * from './environment.js';
export type { Limits } from './extension.js';
export * from './settings.js';
export { BUCKET_BOUNDS_MS, type Histogram } from './silo/counters.js';
export { SiloRuntime } from './silo/silo.js';
export {
  type TlsSettings,
  type WebSocketSettings,
  webSocketNetwork,
} from './transport/websocket.js';
