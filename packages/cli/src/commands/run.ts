// `windrow run`: starts a run, and waits for its result.

import type { Command } from 'commander';
import { ConfigurationError } from '#core';
import type { RunHandle, RunOptions, WatchEvent } from '#windrow';
import { type ClientFlags, defineClientCommand, jsonFlag } from '../connection.js';
import { Exit, Failure } from '../failure.js';
import { flag } from '../flags.js';
import { printNote, printValue, textOf } from '../output.js';
import * as parse from '../parse.js';
import { exitCodeOf, stopSignal } from '../signals.js';
import { type TagFlags, tagFlag, tagsOf } from '../tag-flag.js';

interface RunFlags extends ClientFlags, TagFlags {
  id?: string;
  dedupe?: string;
  debounce?: string;
  debounceFor?: number;
  delay?: number;
  priority?: number;
  detach?: boolean;
  timeout?: number;
  progress?: boolean;
}

/** Node's timers overflow beyond this. */
const TIMEOUT_MAX_MS = 2 ** 31 - 1;

export function addRun(program: Command): void {
  const command = program
    .command('run')
    .summary('run a job, and print its result')
    .description('Runs a job, and prints its result. Ctrl-C stops the wait, and not the run.')
    .argument('<job>', "the job's name")
    .argument('[json]', 'its input: JSON, @FILE, or - for standard input');
  const flags = [
    flag('--id <id>', "the run's id; a repeat joins that run", parse.someText),
    flag('--dedupe <key>', 'join an unfinished run of this job with this key', parse.someText),
    flag(
      '--debounce <key>',
      'make one run, with the last input, of all with this key',
      parse.someText,
    ),
    flag('--debounce-for <duration>', 'how long that key must be quiet', parse.duration(0)),
    tagFlag('a tag for the run'),
    flag('--delay <duration>', 'start no sooner than this', parse.duration(0)),
    flag('--priority <number>', 'higher starts first', parse.wholeNumber(-1_000_000_000)),
    flag('--detach', "print the run's id, and don't wait").conflicts(['timeout', 'progress']),
    flag('--timeout <duration>', 'stop waiting after this; the run goes on', parse.duration(1)),
    flag('--progress', 'show progress and logs even when not on a terminal'),
    jsonFlag(),
  ];
  defineClientCommand<RunFlags>(command, flags, (given, [job = '', text]) => {
    const input = text === undefined ? undefined : parse.json(text, `The input of ${job}`);
    const { id, dedupe, delay, priority, detach, json } = given;
    const options = {
      id,
      dedupe,
      delay,
      priority,
      debounce: debounceOf(given),
      tags: tagsOf(given),
    };
    return async (client) => {
      const trigger = (): Promise<RunHandle> => client.jobs.trigger(job, input, options);
      if (detach) return printValue((await trigger()).id, json);
      // Listened for first, since the run exists a moment before its trigger is answered.
      const stopped = stopSignal();
      const run = await Promise.race([trigger(), stopped.then((signal) => cutShort(signal, id))]);
      printValue(await Promise.race([follow(run, given), giveUp(run, given, stopped)]), json);
    };
  });
}

function debounceOf({ debounce: key, debounceFor }: RunFlags): RunOptions['debounce'] {
  if (key !== undefined && debounceFor !== undefined) return { key, for: debounceFor };
  if (key === undefined && debounceFor === undefined) return undefined;
  throw new ConfigurationError('Give --debounce and --debounce-for together.');
}

async function follow(run: RunHandle, { progress }: RunFlags): Promise<unknown> {
  if (progress ?? process.stderr.isTTY) {
    printNote(`Run ${run.id}`);
    for await (const event of run.watch()) printNote(describeEvent(event));
  }
  return run.result();
}

function cutShort(signal: NodeJS.Signals, id: string | undefined): never {
  const lookUp = id === undefined ? 'windrow runs' : `windrow runs show ${id}`;
  throw new Failure(`Stopped waiting. The run may have started: ${lookUp}`, exitCodeOf(signal));
}

function giveUp(
  run: RunHandle,
  { timeout }: RunFlags,
  stopped: Promise<NodeJS.Signals>,
): Promise<never> {
  return new Promise((_resolve, reject) => {
    const fail = (reason: string, exitCode: number): void =>
      reject(new Failure(`${reason} The run goes on: windrow runs show ${run.id}`, exitCode));
    void stopped.then((signal) => fail('Stopped waiting.', exitCodeOf(signal)));
    if (timeout === undefined) return;
    const timeoutMs = Math.min(timeout, TIMEOUT_MAX_MS);
    setTimeout(() => fail('No result within --timeout.', Exit.unavailable), timeoutMs).unref();
  });
}

export function describeEvent(event: WatchEvent): string {
  const at = textOf(event.at);
  if (event.type === 'progress') return `${at}  progress  ${textOf(event.progress)}`;
  if (event.type === 'status') {
    return `${at}  ${event.status}${event.attempt > 1 ? ` (attempt ${event.attempt})` : ''}`;
  }
  const fields = Object.keys(event.fields).length > 0 ? ` ${textOf(event.fields)}` : '';
  return `${at}  ${event.level}  ${event.message}${fields}`;
}
