// The simulated network. As under TCP, a partition delays what is sent, and only a cut loses it.

import type { Listener, Network, Socket } from '#core';
import { MemorySocket, refusedError } from '../../packages/testing/src/memory-network.js';
import type { Machine, World } from './world.js';

const DIAL_TIMEOUT_MS = 5_000;

/** One direction of one connection. What it carries arrives in order. */
export class Wire {
  isCut = false;
  readonly #fabric: Fabric;
  readonly #from: Machine;
  readonly #to: Machine;
  #lastAt = 0;

  constructor(fabric: Fabric, from: Machine, to: Machine) {
    this.#fabric = fabric;
    this.#from = from;
    this.#to = to;
  }

  readonly carry = (arrive: () => void): void => {
    if (this.#from.isDead || this.isCut) return;
    this.signal(() => {
      if (!this.isCut) arrive();
    });
  };

  /** Arrives even from a dead machine, as its kernel's reset does. */
  signal(arrive: () => void): void {
    this.#lastAt = Math.max(this.#lastAt, this.#fabric.arrivalTime(this.#from, this.#to));
    this.#to.at(this.#lastAt, arrive);
  }
}

interface Connection {
  machines: Machine[];
  wires: [Wire, Wire];
  sockets: [MemorySocket, MemorySocket];
}

export class Fabric {
  latencyMs = 1;
  /** The share of packets that take up to a hundred times as long. */
  spikeShare = 0;
  readonly #world: World;
  readonly #blockedUntil = new Map<string, number>();
  readonly #listeners = new Map<string, [Machine, (socket: Socket) => void]>();
  #connections: Connection[] = [];

  constructor(world: World) {
    this.#world = world;
  }

  arrivalTime(from: Machine, to: Machine): number {
    const world = this.#world;
    const scale = this.spikeShare > 0 && world.chance(this.spikeShare) ? 100 : 1;
    const leavesAt = Math.max(world.time, this.#blockedUntil.get(`${from.name}>${to.name}`) ?? 0);
    return leavesAt + this.latencyMs * scale * world.between(0.2, 1.8);
  }

  block(from: Machine, to: Machine, durationMs: number): void {
    const route = `${from.name}>${to.name}`;
    const until = this.#world.time + durationMs;
    this.#blockedUntil.set(route, Math.max(until, this.#blockedUntil.get(route) ?? 0));
  }

  /** Resets a machine's connections. With `isLossy`, what is on its way is lost. */
  reset(machine: Machine, isLossy: boolean): void {
    if (machine.isDead && this.#listeners.get(machine.name)?.[0] === machine) {
      this.#listeners.delete(machine.name);
    }
    const kept: Connection[] = [];
    for (const connection of this.#connections) {
      const { machines, wires, sockets } = connection;
      if (!machines.includes(machine)) kept.push(connection);
      else {
        for (const wire of wires) wire.isCut = isLossy && this.#world.chance(0.7);
        wires[0].signal(() => sockets[1].destroy());
        wires[1].signal(() => sockets[0].destroy());
      }
    }
    this.#connections = kept;
  }

  networkOf(machine: Machine): Network {
    const { name: address } = machine;
    return {
      listen: async (onSocket): Promise<Listener> => {
        this.#listeners.set(address, [machine, onSocket]);
        const close = async (): Promise<void> => {
          if (this.#listeners.get(address)?.[0] === machine) this.#listeners.delete(address);
        };
        return { address, close };
      },
      dial: (to) => this.#dial(machine, to),
    };
  }

  #dial(from: Machine, address: string): Promise<Socket> {
    // Routes go by name, so this stands for whichever machine has the address.
    const place = { name: address } as Machine;
    return new Promise((resolve, reject) => {
      let hasTimedOut = false;
      const timer = from.after(DIAL_TIMEOUT_MS, () => {
        hasTimedOut = true;
        reject(new Error(`${address} did not answer.`));
      });
      this.#world.at(this.arrivalTime(from, place), () => {
        if (hasTimedOut || from.isDead) return;
        const [to, onSocket] = this.#listeners.get(address) ?? [];
        if (to === undefined || onSocket === undefined) {
          from.at(this.arrivalTime(place, from), () => reject(refusedError(address)));
          return;
        }
        const wires: [Wire, Wire] = [new Wire(this, from, to), new Wire(this, to, from)];
        const sockets = MemorySocket.pair(wires[0].carry, wires[1].carry);
        this.#connections.push({ machines: [from, to], wires, sockets });
        to.at(this.#world.time, () => (to.isDead ? undefined : onSocket(sockets[1])));
        wires[1].signal(() => {
          timer.cancel();
          if (hasTimedOut) sockets[0].destroy();
          else resolve(sockets[0]);
        });
      });
    });
  }
}
