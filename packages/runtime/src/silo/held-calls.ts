// Weighs the calls of peers that a silo has not yet answered, so that it can refuse more before
// its heap runs out. Values grow as they are decoded, so their size on the wire is not enough.

/** What it costs to hold a call, beside its arguments. */
const CALL_OVERHEAD_BYTES = 768;
const HELD_BYTES_MAX = 512 * 1024 * 1024;
/** Below this, calls are not what fills the heap. */
const HELD_BYTES_MIN = 8 * 1024 * 1024;
const BYTES_PER_HEAP_CHECK = 512 * 1024;
const HEAP_PRESSURE_MAX = 0.75;

export class HeldCalls {
  readonly #heapPressure: () => number;
  #heldBytes = 0;
  #uncheckedBytes = 0;
  #isHeapTight = false;

  constructor(heapPressure: () => number) {
    this.#heapPressure = heapPressure;
  }

  get isFull(): boolean {
    return this.#heldBytes > (this.#isHeapTight ? HELD_BYTES_MIN : HELD_BYTES_MAX);
  }

  add(sizeBytes: number): void {
    this.#heldBytes += sizeBytes + CALL_OVERHEAD_BYTES;
    if (this.#heldBytes <= HELD_BYTES_MIN) return;
    this.#uncheckedBytes += sizeBytes + CALL_OVERHEAD_BYTES;
    if (this.#uncheckedBytes < BYTES_PER_HEAP_CHECK) return;
    this.#uncheckedBytes = 0;
    this.#isHeapTight = this.#heapPressure() > HEAP_PRESSURE_MAX;
  }

  remove(sizeBytes: number): void {
    this.#heldBytes -= sizeBytes + CALL_OVERHEAD_BYTES;
  }
}
