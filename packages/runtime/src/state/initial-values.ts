// Tells whether a grain class's fields start out the same every time. If they may not, as with
// `randomUUID()` or `Date.now()`, they must be stored before anyone sees them. No instance is made
// just to compare, since a constructor may have effects.

import { declarations, prototypeChain } from '#core';

export class InitialValues {
  readonly #prototype: object;
  #first: unknown[] | undefined;
  #isVarying = false;
  /** The first instance's properties when it first drew on time or chance. */
  #setBeforeDraw: string[] | undefined;

  constructor(prototype: object) {
    this.#prototype = prototype;
  }

  onDraw(): void {
    this.#setBeforeDraw ??= Object.keys(declarations.grainInConstructor ?? {});
  }

  /** Two instances may well agree on a die's roll or on today's date, so the first is watched. */
  construct<Instance>(type: new () => Instance): Instance {
    if (this.#first !== undefined) return new type();
    const drawn = (value: number): number => {
      this.onDraw();
      return value;
    };
    return withDraws(drawn, drawn, () => new type());
  }

  /** A shared copy of `frozen`, if that is known to be what every instance starts with. */
  share(frozen: unknown[], live: () => [name: string, value: unknown][]): unknown[] | undefined {
    if (this.#first === undefined) {
      this.#first = frozen;
      const [fields, before] = [new Map(live()), this.#setBeforeDraw];
      // With nothing to compare it to, only what the class spells out is known to be constant.
      const isKnown = isSpelledOut([...fields.values()], sourceOfFields(this.#prototype));
      const isAfterFields = isKnown && [...fields.keys()].every((name) => before?.includes(name));
      this.#isVarying = before !== undefined && !isAfterFields;
      if (!isKnown) return undefined;
    }
    this.#isVarying ||= !areSame(frozen, this.#first);
    return this.#isVarying ? undefined : this.#first;
  }
}

/** While `work` runs, each reading of the time and each random number goes through these. */
export function withDraws<Result>(
  time: (real: number) => number,
  chance: (real: number) => number,
  work: () => Result,
): Result {
  const [realDate, realRandom] = [Date, Math.random];
  const now = (): number => time(realDate.now());
  globalThis.Date = new Proxy(realDate, {
    apply: () => new realDate(now()).toString(),
    construct: (target, args, type) =>
      Reflect.construct(target, args.length ? args : [now()], type),
    get: (target, name) => (name === 'now' ? now : Reflect.get(target, name)),
  });
  Math.random = (): number => chance(realRandom());
  try {
    return work();
  } finally {
    [globalThis.Date, Math.random] = [realDate, realRandom];
  }
}

export function areSame(a: unknown[], b: unknown[]): boolean {
  for (let at = 0; at < a.length; at++) if (!isSame(a[at], b[at])) return false;
  return a.length === b.length;
}

export function isSame(a: unknown, b: unknown): boolean {
  if (Object.is(a, b)) return true;
  return a instanceof Uint8Array && b instanceof Uint8Array && Buffer.compare(a, b) === 0;
}

/** The text of the class and its bases, without their methods. */
function sourceOfFields(prototype: object): string {
  const sources = prototypeChain(prototype).map((each) => {
    const { constructor: _, ...members } = Object.getOwnPropertyDescriptors(each);
    const methods = Object.values(members).filter(({ value }) => typeof value === 'function');
    return methods.reduce((text, { value }) => text.replace(`${value}`, ''), `${each.constructor}`);
  });
  return sources.join('\n');
}

function isSpelledOut(values: unknown[], source: string): boolean {
  const tokens = source.match(/(?<![\w$])(\d|\.\d)[\w.]*/g) ?? [];
  const numbers = new Set(tokens.map((token) => Number(token.replace(/_|n$/g, ''))));
  const isLiteral = (value: unknown): boolean => {
    if (!value || value === true || Math.abs(typeof value === 'number' ? value : 0) === Infinity) {
      return true;
    }
    if (typeof value === 'string')
      return [...`"'\``].some((it) => source.includes(it + value + it));
    if (typeof value !== 'object') return numbers.has(Math.abs(Number(value)));
    if (value instanceof Map || value instanceof Set) return [...value].every(isLiteral);
    return !(value instanceof Date) && Object.values(value).every(isLiteral);
  };
  return values.every(isLiteral);
}
