// What `windrow` exports of this package.

export { durable, job } from './definition.js';
export { jobRef } from './job-ref.js';
export type * from './types/client.js';
export type * from './types/context.js';
export type * from './types/job.js';
export type * from './types/run.js';
export type * from './types/schedules.js';
