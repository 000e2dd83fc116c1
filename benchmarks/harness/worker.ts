// A worker is a process that answers commands from its parent, and exits when the parent goes.

import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';

type Commands = Record<string, (...args: never[]) => unknown>;
type Request = { id: number; name: string; args: never[] };
type Reply = { id: number; value?: unknown; error?: string };

export interface Worker<C extends Commands> {
  readonly child: ChildProcess;
  ask<Name extends keyof C & string>(
    name: Name,
    ...args: Parameters<C[Name]>
  ): Promise<Awaited<ReturnType<C[Name]>>>;
}

export function serve(commands: Commands): void {
  process.on('disconnect', () => process.exit());
  process.on('message', async ({ id, name, args }: Request) => {
    try {
      const command = commands[name];
      if (command === undefined) throw new Error(`There is no workload named ${name}.`);
      process.send?.({ id, value: await command(...args) });
    } catch (error) {
      process.send?.({ id, error: (error as Error).stack ?? String(error) });
    }
  });
}

/** Starts a program that is stopped when this process exits. */
export function startProgram(
  [program = '', ...args]: string[],
  options: SpawnOptions = {},
  stopSignal: NodeJS.Signals = 'SIGKILL',
): ChildProcess {
  const child = spawn(program, args, { stdio: ['ignore', 2, 2], ...options });
  const stop = (): boolean => child.kill(stopSignal);
  process.once('exit', stop);
  return child.once('exit', () => process.off('exit', stop));
}

/** By default the worker is another copy of the running script. */
export function startWorker<C extends Commands>(
  commandLine = [process.execPath, String(process.argv[1])],
  options: SpawnOptions = {},
): Worker<C> {
  const child = startProgram(commandLine, { stdio: ['ignore', 1, 2, 'ipc'], ...options });
  const waiting = new Map<number, (reply: Reply) => void>();
  const failAll = (error: string): void => {
    for (const [id, settle] of waiting) settle({ id, error });
  };
  child.on('message', (reply: Reply) => waiting.get(reply.id)?.(reply));
  child.on('exit', (code, signal) => failAll(`The process ended (${signal ?? code}).`));
  child.on('error', (error) => failAll(error.message));
  let lastId = 0;
  return {
    child,
    ask: (name, ...args) =>
      new Promise((resolve, reject) => {
        waiting.set(++lastId, ({ id, value, error }) => {
          waiting.delete(id);
          if (error === undefined) resolve(value as never);
          else reject(new Error(error.replace(/^Error: /, '')));
        });
        child.send({ id: lastId, name, args });
      }),
  };
}

export async function kill({ child }: { child: ChildProcess }): Promise<void> {
  child.kill('SIGKILL');
  await once(child, 'exit');
}
