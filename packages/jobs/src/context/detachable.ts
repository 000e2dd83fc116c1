// Lets a handler take `ctx` apart, as in `({ run, sleep }) => …`. A method is bound as it is read,
// so making a context costs nothing more.

type Class = { readonly prototype: object };

/** Gives `target` the methods of these classes, in a form that needs no `this`. */
export function makeDetachable(target: Class, sources: Class[]): void {
  for (const { prototype } of sources) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (name === 'constructor' || typeof value !== 'function') continue;
      Object.defineProperty(target.prototype, name, {
        configurable: true,
        get(): unknown {
          return value.bind(this);
        },
        set(replacement: unknown): void {
          Object.defineProperty(this, name, {
            value: replacement,
            writable: true,
            configurable: true,
          });
        },
      });
    }
  }
}
