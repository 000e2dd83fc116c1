// Why a walk stopped, and where. The path is gathered while the stack unwinds, so a walk that
// succeeds pays nothing for it.

import { backingOf } from '../collections.js';
import { LimitError, SerializationError, type WindrowError } from '../errors.js';
import type { ValueLimits } from './format.js';

type Reason = 'size' | 'nesting' | 'unstorable' | 'unreadable' | 'class';

/** A field's name, an index, or ready-made text. */
export type Step = string | number | { text: string };

const PATH_STEPS_MAX = 24;
const NAME_LENGTH_MAX = 60;

export class Refusal {
  /** Innermost first. */
  readonly #trail: { container: object; step: Step }[] = [];

  constructor(
    readonly reason: Reason,
    /** What the value is, what reading it threw, or for a class `{ why, cause? }`. */
    private readonly detail?: unknown,
  ) {}

  static from(thrown: unknown): Refusal {
    // Not `instanceof`, which a getter's throwing a revoked proxy would make throw.
    const isOurs = typeof thrown === 'object' && thrown !== null && #trail in thrown;
    return isOurs ? thrown : new Refusal('unreadable', thrown);
  }

  static within(thrown: unknown, container: object, step: Step): Refusal {
    const refusal = Refusal.from(thrown);
    refusal.#trail.push({ container, step });
    return refusal;
  }

  toError(label: string, limits: ValueLimits): WindrowError {
    const trail = this.#trail.toReversed();
    const steps = trail.map(({ step }) => step);
    const pathTo = (depth: number): string => formatPath(label, steps.slice(0, depth));

    // A cycle is not looked for on the way down: it runs into a limit, and shows in the trail.
    const depths = new Map<object, number>();
    for (const [depth, { container }] of trail.entries()) {
      const first = depths.get(container);
      if (first !== undefined) {
        return new SerializationError(
          `${pathTo(depth)} refers back to ${pathTo(first)}, and a cycle cannot be copied. ` +
            'Replace the link with an id.',
        );
      }
      depths.set(container, depth);
    }

    const path = pathTo(steps.length);
    switch (this.reason) {
      case 'size':
        return new LimitError(
          `${label} is larger than the limit of ${limits.messageBytes} bytes. ` +
            'Split it into smaller parts, or raise the limit.',
        );
      case 'nesting':
        return new LimitError(
          `${label} is nested deeper than the limit of ${limits.nesting} levels, at ${path}. ` +
            'Flatten it, or raise the limit.',
        );
      case 'unreadable':
        return new SerializationError(
          `${path} cannot be copied, because reading it threw an error (see the cause).`,
          { cause: this.detail },
        );
      case 'class': {
        const { why, ...options } = this.detail as { why: string; cause?: unknown };
        return new SerializationError(`${path} cannot be copied: ${why}`, options);
      }
      case 'unstorable':
        return new SerializationError(
          `${path} is ${describe(this.detail)}, which cannot be copied. ${advise(this.detail)}`,
        );
    }
  }
}

/** Names a value's kind and never its contents, which may be secret. */
export function describe(value: unknown): string {
  if (typeof value !== 'object' || value === null) return `a ${typeof value}`;
  const name: unknown = Object.getPrototypeOf(value)?.constructor?.name;
  if (name === 'Promise') return 'a promise';
  if (name === 'Object') return 'an object with a prototype of its own';
  return `an instance of ${typeof name === 'string' && name !== '' ? name : 'an unnamed class'}`;
}

function advise(value: unknown): string {
  if (value instanceof Promise) return 'Await it first.';
  if (backingOf(value)) return 'It can only be the whole initial value of a @persistent field.';
  if (typeof value !== 'object') return 'Use plain data instead.';
  return 'Use plain data instead, or mark a class of your own with @serializable(name).';
}

function formatPath(label: string, steps: Step[]): string {
  if (steps.length <= PATH_STEPS_MAX) return label + steps.map(formatStep).join('');
  const half = PATH_STEPS_MAX / 2;
  return `${formatPath(label, steps.slice(0, half))}…${formatPath('', steps.slice(-half))}`;
}

function formatStep(step: Step): string {
  if (typeof step === 'object') return step.text;
  if (typeof step === 'number') return `[${step}]`;
  const isIdentifier = step.length <= NAME_LENGTH_MAX && /^[A-Za-z_$][\w$]*$/.test(step);
  return isIdentifier ? `.${step}` : `[${quote(step)}]`;
}

function quote(name: string): string {
  return JSON.stringify(
    name.length > NAME_LENGTH_MAX ? `${name.slice(0, NAME_LENGTH_MAX)}…` : name,
  );
}

/** The step to a Map's value. */
export function mapStep(key: unknown, index: number): Step {
  if (typeof key === 'string') return { text: `.get(${quote(key)})` };
  return { text: typeof key === 'number' ? `.get(${key})` : `.values()[${index}]` };
}
