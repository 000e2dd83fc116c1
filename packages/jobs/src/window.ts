// Bounds how many calls are in flight. A task is a callback, so a waiting one costs no promise.

import Denque from 'denque';

/** Calls `done` exactly once, at any time. */
export type Task = (done: () => void) => void;

export class Window {
  private waiting: Denque<Task> | undefined;
  private running = 0;
  private isPumping = false;

  constructor(private readonly size: number) {}

  add(task: Task): void {
    if (this.running < this.size && !this.waiting?.length) {
      this.running++;
      task(this.done);
    } else {
      this.waiting ??= new Denque();
      this.waiting.push(task);
    }
  }

  private readonly done = (): void => {
    this.running--;
    if (this.isPumping) return;
    this.isPumping = true;
    while (this.running < this.size && this.waiting?.length) {
      this.running++;
      (this.waiting.shift() as Task)(this.done);
    }
    this.isPumping = false;
  };
}
