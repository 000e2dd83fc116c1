// Runs the steps of the set-up scripts. JavaScript, since it runs before anything is installed.

import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));

/**
 * Runs a program in the checkout, with its output shown, and tells whether it succeeded.
 * @param {string} program
 * @param {string[]} args
 * @param {import('node:child_process').SpawnSyncOptions} [options]
 * @returns {boolean}
 */
export function succeeds(program, args, options = {}) {
  return spawnSync(program, args, { cwd: root, stdio: 'inherit', ...options }).status === 0;
}

/**
 * Runs a Node script, and ends this process if it fails.
 * @param {string} step
 * @param {string[]} args
 * @returns {void}
 */
export function runNode(step, args) {
  if (!succeeds(process.execPath, args)) fail(`${step} failed.`);
}

/**
 * @param {string} message
 * @returns {never}
 */
export function fail(message) {
  console.error(message);
  process.exit(1);
}
