// What the silos of an audited cluster host: the audited application, and counters to probe.

export { grains, jobs } from '../checkers/app.js';
export { Counter } from './failover-app.js';
