// An audited workload, for the simulation and for real processes alike. Host app.ts on the silos:
//
//   const driving = drive({ clients: () => [client], isDone: () => isDone });
//   ... cause faults, heal them, and set isDone ...
//   const history = await driving;
//   expect(await check(history, client, { store })).toEqual([]);
//   await clear(history, client);
//
// `check` needs a cluster with no other load, and runs are kept for five minutes, so a long soak
// goes in rounds. With `isGraceful`, no call may have failed and no run been interrupted.

export { type CheckOptions, check, clear } from './check.js';
export { type DriveOptions, drive } from './driver.js';
export { History, type Operation } from './history.js';
