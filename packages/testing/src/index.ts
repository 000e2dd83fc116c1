// `windrow/testing`: clusters for an application's own tests.

export { replayHistory } from '#jobs';
export {
  ProcessCluster,
  type ProcessClusterOptions,
  type ProcessExit,
  type ProcessSilo,
  type ProcessSiloOptions,
} from './process-cluster.js';
export { TestCluster, type TestClusterOptions } from './test-cluster.js';
