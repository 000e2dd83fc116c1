// The parent's handle on one silo process.

import { type ChildProcess, fork } from 'node:child_process';
import { extname } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { ConfigurationError, serializable } from '#core';
import type { ClientOptions } from '#windrow';
import { Exit, Failure, type FailureReport } from '../failure.js';
import { printLogLine } from './logs.js';
import type { Launch, Report } from './protocol.js';

const ENTRY = fileURLToPath(new URL(`./child${extname(import.meta.url)}`, import.meta.url));
/** Beyond the drain's own timeout. Code that blocks the event loop never hears "stop". */
const KILL_GRACE_MS = 10_000;

export class SiloProcess {
  /** Rejects if the app does not load, or the silo does not join. */
  readonly started: Promise<ClientOptions>;
  /** Gives the exit code or the signal. */
  readonly ended: Promise<string>;
  /** Set once it has started, if it has opened a gateway at a new address. */
  gatewayUrl: string | undefined;
  readonly #child: ChildProcess;
  readonly #stopTimeoutMs: number;
  #hasLoaded = false;

  constructor(
    readonly name: string,
    launch: Launch,
  ) {
    const child = fork(ENTRY, {
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
      serialization: 'advanced',
    });
    this.#child = child;
    this.#stopTimeoutMs = launch.stopTimeoutMs;
    for (const input of [child.stdout, child.stderr] as Readable[]) {
      createInterface({ input }).on('line', (line) => printLogLine(name, line));
    }
    const kill = (): boolean => child.kill('SIGKILL');
    process.on('exit', kill);
    this.ended = new Promise((resolve) => {
      child.on('exit', (code, signal) => {
        process.off('exit', kill);
        // A turn of the event loop later, so that its last message and lines come first.
        setImmediate(resolve, signal ?? `exit code ${code}`);
      });
    });
    this.started = new Promise((resolve, reject) => {
      child.on('error', reject).on('message', (report: Report) => {
        // The app may send messages of its own.
        if (!(report instanceof Object)) return;
        if ('classNames' in report) {
          this.#hasLoaded = true;
          // The dashboard runs here, without the app. A stand-in lets it show an instance's fields.
          for (const name of report.classNames) serializable(name)(class {});
        }
        if ('gatewayUrl' in report) this.gatewayUrl = report.gatewayUrl;
        if ('options' in report) resolve(report.options);
        if ('failure' in report) reject(toError(report.failure));
      });
      void this.ended.then((how) =>
        reject(new Failure(`${launch.app} ended while it was starting (${how}).`, Exit.usage)),
      );
    });
    child.send(launch);
  }

  /** Safe, since a silo joins the cluster only after that. */
  killIfLoading(): void {
    if (!this.#hasLoaded) this.#child.kill('SIGKILL');
  }

  async stop(): Promise<void> {
    this.killIfLoading();
    const waitMs = Math.min(this.#stopTimeoutMs + KILL_GRACE_MS, 2 ** 31 - 1);
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), waitMs);
    if (this.#child.connected) this.#child.send('stop');
    await this.ended;
    clearTimeout(timer);
  }
}

function toError({ message, exitCode }: FailureReport): Error {
  return exitCode === Exit.usage ? new ConfigurationError(message) : new Failure(message, exitCode);
}
