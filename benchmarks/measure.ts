// Measures a row: both sides in turn, run after run, and then the medians and the verdict.

import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { type Figures, type Parameters, quantile } from './harness/load.js';
import { runTrial, type Trial } from './harness/trial.js';
import type { Result, Row, Section, Side } from './rows.js';

export interface Settings {
  runs: number;
  isQuick: boolean;
  hasPeers: boolean;
  node: string;
  timeoutMs: number;
  profileFolder: string | undefined;
}

const DEFAULTS: Parameters = {
  inFlight: 256,
  warmUpMs: 1000,
  durationMs: 3000,
  size: 1000,
  timesEach: true,
};

/** Rows that ask for the same trial share it. */
const trials = new Map<string, Promise<Figures>>();

function shortened(parameters: Parameters): Parameters {
  const { size } = parameters;
  const smaller = size < 100 ? Math.min(size, 10) : Math.ceil(size / 50);
  return { ...parameters, warmUpMs: 100, durationMs: 200, size: smaller };
}

function medians(runs: Figures[]): Figures {
  const median = (name: string): number =>
    quantile(
      runs.map((figures) => Number(figures[name])),
      0.5,
    );
  return Object.fromEntries(Object.keys(runs[0] ?? {}).map((name) => [name, median(name)]));
}

export async function measureRow(section: Section, row: Row, settings: Settings): Promise<Result> {
  const { name, title, metric, target, limit } = row;
  const { node, timeoutMs, profileFolder } = settings;
  const against = section === 'peers' && !settings.hasPeers ? undefined : row.against;
  const errors: string[] = [];

  const measureSide = async (side: Side, label: string, runs: Figures[]): Promise<void> => {
    const full = { ...DEFAULTS, ...side.parameters };
    const parameters = settings.isQuick ? shortened(full) : full;
    if (profileFolder && side === row.windrow) parameters.profilePrefix = join(profileFolder, name);
    const { script, workload } = side;
    const isIsolated = script.startsWith('peers/') || (section === 'peers' && settings.hasPeers);
    const trial: Trial = { script, workload, parameters, node, isIsolated, timeoutMs };
    const key = JSON.stringify([trial, runs.length]);
    const outcome = trials.get(key) ?? runTrial(trial);
    trials.set(key, outcome);
    await outcome.then(
      (figures) => runs.push(figures),
      (error: Error) => errors.push(`${label}: ${error.message}`),
    );
  };

  const [ours, theirs]: [Figures[], Figures[]] = [[], []];
  for (let run = 0; run < settings.runs && errors.length === 0; run++) {
    await measureSide(row.windrow, 'Windrow', ours);
    if (against) await measureSide(against, against.label, theirs);
  }

  const [figures, other] = [medians(ours), medians(theirs)[metric]];
  const figure = figures[metric];
  const each = (runs: Figures[]): number[] => runs.map((run) => Number(run[metric]));
  const result: Result = {
    ...{ section, name, title, metric, target, limit, figures },
    node: execFileSync(node, ['--version'], { encoding: 'utf8' }).trim(),
    against: against && { label: against.label, figure: other },
    runs: { windrow: each(ours), against: each(theirs) },
  };
  if (errors.length > 0 || figure === undefined) {
    return { ...result, holds: false, error: errors.join('\n') || `No ${metric} was measured.` };
  }
  if (other !== undefined) result.ratio = metric === 'perSecond' ? figure / other : other / figure;
  // A quick run has other sizes, so it gets no verdict.
  if (settings.isQuick) return result;
  if (limit !== undefined) result.holds = figure <= limit;
  if (target !== undefined && result.ratio !== undefined) result.holds = result.ratio >= target;
  return result;
}
