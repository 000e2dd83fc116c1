// A binary heap from which any item can be taken, since keys leave their turn as often as they reach it.

/** It is in at most one heap. */
export interface Placed {
  /** -1 while it is in none. */
  heapIndex: number;
}

export class Heap<Item extends Placed> {
  private items: Item[] = [];

  constructor(private readonly precedes: (a: Item, b: Item) => boolean) {}

  get first(): Item | undefined {
    return this.items[0];
  }

  /** Adds the item, or moves it to where it now belongs. */
  place(item: Item): void {
    const { items, precedes } = this;
    // Most hold one item for good, and a push would make room for seventeen.
    if (items.length === 0) this.items = [item];
    let at = item.heapIndex < 0 ? items.length : item.heapIndex;
    while (at > 0 && precedes(item, items[(at - 1) >> 1] as Item))
      at = this.pull((at - 1) >> 1, at);
    for (let child = 2 * at + 1; child < items.length; child = 2 * at + 1) {
      const right = items[child + 1];
      if (right && precedes(right, items[child] as Item)) child++;
      if (!precedes(items[child] as Item, item)) break;
      at = this.pull(child, at);
    }
    this.items[at] = item;
    item.heapIndex = at;
  }

  delete(item: Item): void {
    if (item.heapIndex < 0) return;
    const last = this.items.pop() as Item;
    last.heapIndex = item.heapIndex;
    item.heapIndex = -1;
    if (last === item) return;
    this.items[last.heapIndex] = last;
    this.place(last);
  }

  /** Gives the place that it left. */
  private pull(from: number, to: number): number {
    const item = this.items[from] as Item;
    this.items[to] = item;
    item.heapIndex = to;
    return from;
  }
}
