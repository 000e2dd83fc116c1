// Plays one scenario on a simulated cluster. It fails if it has not ended in two simulated minutes.

import { expect } from 'vitest';
import { ignore, sleep } from '#core';
import { SimulatedCluster } from './cluster.js';
import { Machine, World } from './world.js';

type Scenario = (cluster: SimulatedCluster, wait: (ms: number) => Promise<void>) => Promise<void>;

export async function stage(scenario: Scenario, onEffect: (name: string) => void = ignore) {
  const world = new World(1);
  const observer = { level: 'silent', onLog: ignore, onEffect, onAlone: ignore };
  const cluster = new SimulatedCluster(world, observer);
  const clock = new Machine(world, 'test');
  const errors: unknown[] = [];
  let isOver = false;
  world.at(0, async () => {
    await scenario(cluster, (ms) => sleep(clock, ms)).catch((error) => errors.push(error));
    isOver = true;
  });
  await world.runUntil(
    () => isOver || world.time > 120_000,
    (error) => errors.push(error),
  );
  for (const silo of [...cluster.silos]) cluster.kill(silo, true);
  expect({ isOver, errors }).toEqual({ isOver: true, errors: [] });
}

export function recordsOf(cluster: SimulatedCluster, type: string) {
  return cluster.database.keys().filter((key) => key.startsWith(`r${type}/`));
}
