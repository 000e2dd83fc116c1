// The activations that may be at work, so that a step of virtual time need not look at them all.
// It watches each way into a cell from outside, which costs a real silo nothing.

import { Activation, type Cell, type SiloRuntime } from '#runtime';

export class StirredCells {
  readonly #stirred = new Set<Cell>();
  /** Grains that were still busy when their turns had ended. */
  readonly #lingering = new Set<Cell>();

  watch({ core }: SiloRuntime): void {
    for (const type of core.types.values()) {
      for (const cell of type.cells.values()) this.#watchCell(cell);
      beforeEachCall(type.cells, 'set', (_key, cell: Cell) => this.#watchCell(cell));
    }
  }

  /** Those that are loading, stopping, or have a turn to finish. */
  atWork(): Cell[] {
    for (const cell of this.#stirred) {
      if (isResident(cell) && (!cell.isServing || cell.tenant?.isRunning)) continue;
      this.#stirred.delete(cell);
      if (isBusyGrain(cell)) this.#lingering.add(cell);
      else this.#lingering.delete(cell);
    }
    return [...this.#stirred];
  }

  hasBusyGrain(): boolean {
    if (this.atWork().some(isBusyGrain)) return true;
    for (const cell of this.#lingering) {
      if (isBusyGrain(cell)) return true;
      this.#lingering.delete(cell);
    }
    return false;
  }

  #watchCell(cell: Cell): void {
    const stir = (): void => void this.#stirred.add(cell);
    stir();
    for (const method of ['deliver', 'onAlarm', 'stop', 'release', 'discard'] as const)
      beforeEachCall(cell, method, stir);
    // A timer's turn goes straight to the activation.
    const watchTenant = (): void => {
      if (cell.tenant instanceof Activation) beforeEachCall(cell.tenant, 'enqueue', stir);
    };
    watchTenant();
    beforeEachCall(cell, 'onStarted', watchTenant);
  }
}

function isResident(cell: Cell): boolean {
  return cell.type.cells.get(cell.key) === cell;
}

function isBusyGrain(cell: Cell): boolean {
  return isResident(cell) && cell.tenant instanceof Activation && cell.tenant.isBusy;
}

function beforeEachCall<Name extends string>(
  target: Record<NoInfer<Name>, (...args: never[]) => unknown>,
  name: Name,
  listener: (...args: never[]) => void,
): void {
  const method = target[name];
  target[name] = (...args: never[]): unknown => {
    listener(...args);
    return method.apply(target, args);
  };
}
