// `windrow/testing`: clusters for an application's own tests.

export { replayHistory } from '#jobs';
export { TestCluster, type TestClusterOptions } from './test-cluster.js';
