// The tree of commands, and how a mistake in typing one is reported.

import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { maskText } from '#core';
import { checkVariableNames, variableWarnings } from '#windrow/variables';
import { describeFailure, Exit } from '../failure.js';
import { variableNames } from '../flags.js';
import { printNote } from '../output.js';
import { addCall } from './call.js';
import { addDashboard } from './dashboard.js';
import { addDeadLetters } from './dead-letters.js';
import { addDev } from './dev.js';
import { addGrains } from './grains.js';
import { addReminders, addSilos } from './lists.js';
import { addMoving } from './moving.js';
import { addRun } from './run.js';
import { addRuns } from './runs.js';
import { addSchedules } from './schedules.js';
import { addSchema } from './schema.js';
import { addSilo } from './silo.js';

const EPILOGUE = `
Examples:
  windrow dev app.ts
  windrow call Account alice deposit 5
  windrow run Checkout '{"orderId":7}'
  windrow runs --status failed

Exit codes:
  0  done
  1  the call or the run failed
  2  a wrong flag, variable, argument or app
  3  no such grain type, method, job, run or dead letter
  4  the store or the cluster did not answer, so the outcome may be unknown`;

/** Returns the exit code. */
export async function runCommand(args: readonly string[]): Promise<number> {
  try {
    await createProgram().parseAsync(args, { from: 'user' });
    return Exit.ok;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? Exit.ok : Exit.usage;
    const { message, exitCode } = describeFailure(error);
    printNote(`windrow: ${message}`);
    return exitCode;
  }
}

export function createProgram(): Command {
  const { version } = createRequire(import.meta.url)('../../../../package.json');
  const program = new Command('windrow')
    .description('Runs and operates a Windrow cluster.')
    .version(version)
    .addHelpText('after', EPILOGUE)
    .exitOverride()
    .configureOutput({ outputError: (text) => printNote(`windrow: ${toOneLine(maskText(text))}`) })
    .hook('preAction', () => {
      checkVariableNames([...variableNames]);
      for (const warning of variableWarnings()) printNote(`windrow: ${warning}`);
    });
  const commands = [
    addDev,
    addSilo,
    addSilos,
    addCall,
    addGrains,
    addRun,
    addRuns,
    addSchedules,
    addReminders,
  ];
  for (const add of [...commands, addDeadLetters, addMoving, addDashboard, addSchema]) add(program);
  return program;
}

/** The value of a misspelt `--flag=value` is left out, since it may hold a password. */
function toOneLine(complaint: string): string {
  return complaint
    .trim()
    .replace(/^error: /, '')
    .replace(/^(unknown option '[^=]*)=.*'/s, "$1'")
    .replace('\n(Did you mean', ' (Did you mean');
}
