// Notices changes to an app's code.

import { once } from 'node:events';
import { existsSync, type Stats } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { type FSWatcher, watch } from 'chokidar';
import { announce } from './logs.js';

/** Not data files: an app that writes one would restart itself for ever. */
const CODE = /\.[cm]?[jt]sx?$|^(tsconfig.*|package)\.json$/;
/** An editor saves in several steps, and a checkout changes many files. */
const SETTLE_MS = 100;

/** The nearest folder above the app that has a package.json, else the app's own. */
export function projectOf(app: string): string {
  const own = dirname(resolve(app));
  for (let folder = own; folder !== dirname(folder); folder = dirname(folder)) {
    if (existsSync(join(folder, 'package.json'))) return folder;
  }
  return own;
}

export async function watchCode(
  folder: string,
  onChange: (path: string) => void,
): Promise<FSWatcher> {
  const root = resolve(folder);
  const ignored = (path: string, stats?: Stats): boolean => {
    const name = basename(path);
    if (resolve(path) === root) return false;
    return (
      name.startsWith('.') || name === 'node_modules' || (!!stats?.isFile() && !CODE.test(name))
    );
  };
  let timer: NodeJS.Timeout | undefined;
  const watcher = watch(root, { ignored, ignoreInitial: true, ignorePermissionErrors: true })
    .on('error', (error) => announce(`Some changes may go unseen: ${(error as Error).message}`))
    .on('all', (_event, path) => {
      if (!CODE.test(basename(path))) return;
      clearTimeout(timer);
      timer = setTimeout(onChange, SETTLE_MS, relative('.', path));
    });
  await once(watcher, 'ready').catch(() => {});
  return watcher;
}
