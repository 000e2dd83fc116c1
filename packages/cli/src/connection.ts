// The flags that say where a cluster is, and a client that lasts as long as one command.

import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Command } from 'commander';
import { pino } from 'pino';
import type { Client, ClientOptions, SiloOptions } from '#windrow';
import { overlay, type Settings, storeOf } from '#windrow/variables';
import { Exit, Failure } from './failure.js';
import { define, flag, setting, withVariable } from './flags.js';
import * as parse from './parse.js';

export interface ClientFlags extends Settings {
  app?: string;
  json?: boolean;
}

export interface PageFlags extends ClientFlags {
  limit: number;
  cursor?: string;
}

const OWN_FOLDER = fileURLToPath(new URL('../..', import.meta.url));

type Flags = Parameters<typeof define>[1];

/** For a command that talks to the store, and to no silo. */
export function storeFlags(): Flags {
  return [
    setting(
      '--store <url>',
      'redis[s]://…, postgres://…, file:DIR or JSON (default: file:.windrow)',
    ),
    setting('--cluster <name>', "the cluster's name (default: default)"),
    setting('--min-replicas <count>', 'replicas that must confirm a write'),
  ].map((option) => option.helpGroup('Connection:'));
}

export function connectionFlags(): Flags {
  return [
    ...storeFlags(),
    setting('--call-timeout <duration>', 'how long a call waits (default: 30s)'),
    setting('--tls-ca <file>', "the authority that signed the silos' certificates"),
    setting('--tls-cert <file>', "this process's certificate"),
    setting('--tls-key <file>', "that certificate's key"),
    setting('--tls-servername <name>', "the name in the silos' certificates"),
  ].map((option) => option.helpGroup('Connection:'));
}

export function appFlag(): Flags[number] {
  const description = "load the app's options and @serializable classes";
  return withVariable(flag('--app <file>', description, parse.someText)).helpGroup('Connection:');
}

export function jsonFlag(): Flags[number] {
  return flag('--json', 'print JSON, for scripts');
}

export function pageFlags(): Flags {
  return [
    flag('--limit <count>', 'the size of the page', parse.wholeNumber(1, 1_000), '50'),
    flag('--cursor <cursor>', 'go on from the page before', parse.someText),
    jsonFlag(),
  ];
}

/** The app's options, with the flags and variables that were given laid over them. */
export function withFlags(app: SiloOptions, flags: Settings & SiloOptions): SiloOptions {
  return overlay(app, flags, (name) => `--${name}`);
}

export async function loadApp(path: string): Promise<SiloOptions> {
  const loader = await import('#windrow/app-module');
  return loader.loadApp(path).catch((error: Error) => {
    // No stack is printed, so the line says where the app's own code threw.
    const stack = error.cause instanceof Error ? (error.cause.stack ?? '') : '';
    const places = [...stack.matchAll(/^ +at (?:.*\()?(.+:\d+):\d+\)?$/gm)].map(
      ([, at]) => `${at}`,
    );
    const place = places.find(
      (at) => !/^(async )?node:|node_modules/.test(at) && !at.includes(OWN_FOLDER),
    );
    error.message = error.message.replace(/\s*\n\s*/g, ' ') + (place ? ` (at ${place})` : '');
    throw error;
  });
}

export async function optionsOf(given: ClientFlags): Promise<SiloOptions> {
  return withFlags(given.app === undefined ? {} : await loadApp(given.app), given);
}

export function clientOptionsOf(options: SiloOptions): ClientOptions {
  const { store, cluster, tls, minReplicas, callTimeout, limits } = options;
  return { store, cluster, tls, minReplicas, callTimeout, limits };
}

export async function withClient(
  options: ClientOptions,
  work: (client: Client) => Promise<void>,
): Promise<void> {
  const { openClient } = await import('#windrow/start');
  const client = await openClient({ ...options, logger: pino({ level: 'silent' }) });
  try {
    await work(client);
  } finally {
    await client.close();
  }
}

/** `prepare` checks the arguments before anything is opened, and returns the work. */
export function defineClientCommand<Own extends ClientFlags>(
  command: Command,
  flags: Flags,
  prepare: (flags: Own, args: string[]) => (client: Client) => Promise<void>,
): void {
  define<Own>(command, [...flags, ...connectionFlags(), appFlag()], async (given, args) => {
    const work = prepare(given, args);
    const options = await optionsOf(given);
    checkStoreExists(options);
    await withClient(clientOptionsOf(options), work);
  });
}

/** Connecting would make an empty store, and show a command in the wrong folder an idle cluster. */
function checkStoreExists(options: SiloOptions): void {
  const target = storeOf(options);
  if (typeof target !== 'string' || !target.startsWith('file:')) return;
  const path = target.startsWith('file:///') ? new URL(target) : resolve(target.slice(5));
  if (existsSync(path)) return;
  throw new Failure(
    `There is no store at ${path}. Start "windrow dev" there, or set --store or WINDROW_STORE.`,
    Exit.unavailable,
  );
}
