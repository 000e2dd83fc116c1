// Plays one scenario on a simulated cluster. It fails if it has not ended in time.

import { expect } from 'vitest';
import { ignore, sleep } from '#core';
import { SimulatedCluster } from './cluster.js';
import { Machine, World } from './world.js';

type Wait = (ms: number) => Promise<void>;
/** `logs` has the lines of warnings and errors. */
type Scenario = (cluster: SimulatedCluster, wait: Wait, logs: string[]) => Promise<void>;

export async function stage(
  scenario: Scenario,
  onEffect: (name: string) => void = ignore,
  limitMs = 120_000,
  seed = 1,
) {
  const world = new World(seed);
  const logs: string[] = [];
  const onLog = (_: Machine, line: string) => logs.push(line);
  const observer = { level: 'warn', onLog, onEffect, onAlone: ignore };
  const cluster = new SimulatedCluster(world, observer);
  const clock = new Machine(world, 'test');
  const errors: unknown[] = [];
  let isOver = false;
  world.at(0, async () => {
    await scenario(cluster, (ms) => sleep(clock, ms), logs).catch((error) => errors.push(error));
    isOver = true;
  });
  await world.runUntil(
    () => isOver || world.time > limitMs,
    (error) => errors.push(error),
  );
  for (const silo of [...cluster.silos]) cluster.kill(silo, true);
  expect({ isOver, errors }).toEqual({ isOver: true, errors: [] });
}

export function recordsOf(cluster: SimulatedCluster, type: string) {
  return cluster.database.keys().filter((key) => key.startsWith(`r${type}/`));
}
