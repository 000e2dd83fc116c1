// Starts a silo or a client in the real world: on a real store, sockets and clock.

import { clearInterval, setInterval } from 'node:timers';
import { ignore, type Store } from '#core';
import {
  CheckedClock,
  type ClientSettings,
  clientSettings,
  type Environment,
  realClock,
  realHeapPressure,
  realRandom,
  webSocketNetwork,
} from '#runtime';
import { assembleClient, assembleSilo, planSilo } from './assemble.js';
import type { Client, Silo } from './handles.js';
import {
  type ClientOptions,
  CONNECT_OPTION_NAMES,
  checkClientOptions,
  checkSiloOptions,
  type SiloOptions,
  START_OPTION_NAMES,
  webSocketSettings,
} from './options.js';
import { locateStore } from './store.js';
import { variableWarnings, withVariables } from './variables/index.js';

export { postgresSchema } from './store.js';

const RECOVERY_DELAY_MS = 2_000;
const KEEP_ALIVE_MS = 2 ** 30;

/**
 * Starts a silo, and joins it to the cluster in its store. An option that is not given is taken from
 * its `WINDROW_*` variable.
 *
 * @example const silo = await startSilo({ grains: [Account], store: 'redis://127.0.0.1:6379' });
 */
export async function startSilo(options: SiloOptions = {}): Promise<Silo> {
  checkSiloOptions(options);
  return openSilo(readVariables(options, START_OPTION_NAMES));
}

/** Reads no `WINDROW_*` variable, for a caller that has read them or must not. */
export async function openSilo(options: SiloOptions): Promise<Silo> {
  checkSiloOptions(options);
  const plan = planSilo(options);
  const { silo } = await assembleSilo(plan, await openEnvironment(options, plan.settings, true));
  return silo;
}

/**
 * Connects to a cluster without hosting anything.
 *
 * @example const client = await connect({ store: 'redis://127.0.0.1:6379' });
 */
export async function connect(options: ClientOptions = {}): Promise<Client> {
  checkClientOptions(options);
  return openClient(readVariables(options, CONNECT_OPTION_NAMES));
}

/** To `connect` what `openSilo` is to `startSilo`. */
export async function openClient(options: ClientOptions): Promise<Client> {
  checkClientOptions(options);
  const settings = clientSettings(options);
  return assembleClient(settings, await openEnvironment(options, settings, false));
}

function readVariables(given: SiloOptions, names: readonly string[]): SiloOptions {
  const options = withVariables(given, names);
  for (const warning of variableWarnings()) clientSettings(options).log.warn(warning);
  return options;
}

async function openEnvironment(
  options: SiloOptions,
  settings: ClientSettings,
  isSilo: boolean,
): Promise<Environment> {
  const network = webSocketNetwork(webSocketSettings(options, settings.limits));
  const store = await openStore(options, settings, isSilo);
  // The runtime's timers keep no process alive, and with the embedded store nothing else may.
  const keepAlive = setInterval(ignore, KEEP_ALIVE_MS);
  return {
    store,
    network,
    clock: new CheckedClock(realClock),
    systemClock: realClock,
    random: realRandom,
    heapPressure: realHeapPressure,
    recoveryDelayMs: RECOVERY_DELAY_MS,
    close: () => store.close().finally(() => clearInterval(keepAlive)),
  };
}

async function openStore(
  options: SiloOptions,
  { log }: ClientSettings,
  isSilo: boolean,
): Promise<Store> {
  const { cluster, description, open } = await locateStore(options);
  if (isSilo) log.info({ cluster, store: description }, 'The silo is opening its store.');
  return open(log, isSilo);
}
