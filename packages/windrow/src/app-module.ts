// Loads an application's module, in TypeScript or JavaScript, and finds what a silo should host.

import { existsSync, statSync } from 'node:fs';
import { register } from 'node:module';
import { dirname, extname, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { ConfigurationError, declarations, invalidOption, messageOf, normalizeThrown } from '#core';
import { definitionOf } from '#jobs';
import type { SiloOptions } from './options.js';

type Exports = Record<string, unknown>;

/** All that V8 says of an `@`. It names no file, and it may be one that the app imports. */
const STRAY_CHARACTER = 'Invalid or unexpected token';
const DECORATOR_HINT =
  'Node cannot run a decorator, such as @grain, in a JavaScript file. Rename each file that has ' +
  'one to end in .ts. It needs no types and no build.';

let loaders: Promise<void> | undefined;

/**
 * The options of a silo that hosts every grain class and job that the module exports, alone or in
 * an array. An exported `options` object gives the other options.
 */
export async function loadApp(path: string): Promise<SiloOptions> {
  const file = resolve(path);
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
    throw new ConfigurationError(`There is no file ${file}. Name the module of your grains.`);
  }
  loaders ??= registerLoaders(file);
  await loaders;
  const exported = await importApp(file);
  const { options = {} } = exported as { options?: SiloOptions };
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw invalidOption(`The export "options" of ${path}`, 'an object of silo options', options);
  }
  const values = [...new Set(Object.values(exported).flat())];
  const grains = union(options.grains, values.filter(isGrainClass));
  const jobs = union(options.jobs, values.filter(definitionOf));
  if (grains.length + jobs.length === 0) {
    throw new ConfigurationError(
      `${path} exports no grain and no job. Export a class marked @grain, or a job.`,
    );
  }
  return { ...options, grains, jobs };
}

/** What an app that `loadApp` has loaded exports as `gateway`. */
export async function loadGatewayOptions(path: string): Promise<object | undefined> {
  const { gateway } = await importApp(resolve(path));
  // An app may well have a job or a payment gateway of that name.
  const names = typeof gateway === 'object' && gateway !== null ? Object.keys(gateway) : [];
  const isOurs = ['grains', 'jobs', 'authenticate'].some((name) => names.includes(name));
  return isOurs ? (gateway as object) : undefined;
}

function isGrainClass(value: unknown): boolean {
  return typeof value === 'function' && declarations.grains.has(value);
}

function union<Item>(listed: readonly Item[] | undefined, found: unknown[]): Item[] {
  return [...new Set([listed ?? [], found as Item[]].flat())];
}

async function importApp(file: string): Promise<Exports> {
  try {
    const namespace: Exports = await import(pathToFileURL(file).href);
    // What a CommonJS module exports arrives as its default.
    const { default: inner } = namespace;
    const isBag = typeof inner === 'object' && !Array.isArray(inner) && !definitionOf(inner);
    return isBag ? { ...inner, ...namespace } : namespace;
  } catch (thrown) {
    const cause = normalizeThrown(thrown);
    const message = messageOf(cause);
    const hint = message === STRAY_CHARACTER ? `. ${DECORATOR_HINT}` : '';
    throw new ConfigurationError(`${file} could not be loaded: ${message}${hint}`, { cause });
  }
}

async function registerLoaders(file: string): Promise<void> {
  const extension = extname(import.meta.url);
  // If this file is TypeScript, the process can load that already.
  if (extension !== '.ts') {
    const tsconfig = nearestTsconfig(dirname(file));
    (await import('tsx/esm/api')).register({ tsconfig });
    (await import('tsx/cjs/api')).register();
  }
  register(`./app-format${extension}`, import.meta.url);
}

function nearestTsconfig(folder: string): string | false {
  const path = join(folder, 'tsconfig.json');
  if (existsSync(path)) return path;
  return dirname(folder) !== folder && nearestTsconfig(dirname(folder));
}
