// Turns a list's `where` into a range of an index's keys.

import { types } from 'node:util';
import { AFTER_TEXT, checkOptionNames, invalidOption, ValidationError } from '#core';
import { INDEX_KEY_BYTES_MAX, wholeKeyOf } from '../state/index-keys.js';

const VALUES = 'a string, a number, a big integer, a boolean or a date';

export class Condition {
  readonly field: string;
  /** Whole keys: from the first, inclusive, to the second, exclusive. */
  readonly #range: [from: string, to: string];
  /** Set if only one key can match. */
  readonly only: string | undefined;

  constructor(where: unknown) {
    const fields = typeof where === 'object' && where !== null ? Object.entries(where) : [];
    if (fields.length !== 1)
      throw invalidOption('where', 'one indexed field, as in { cents: { lt: 0 } }', where);
    const [field, test] = fields[0] as [string, unknown];
    const isValue = typeof test !== 'object' || test === null || types.isDate(test);
    const what = `where.${field}`;
    if (!isValue) checkOptionNames(test, ['lt', 'lte', 'gt', 'gte'], what);
    // A bound that is `undefined` by mistake would widen the query, so it is refused.
    const bounds = Object.entries(isValue ? { gte: test, lte: test } : test).map(
      ([name, value]) => {
        const key = wholeKeyOf(value);
        if (key === undefined)
          throw invalidOption(isValue ? what : `${what}.${name}`, VALUES, value);
        return [name, key] as const;
      },
    );
    const kinds = new Set(bounds.map(([, key]) => key[0]));
    const [kind] = kinds;
    if (kind === undefined || kinds.size > 1) {
      throw new ValidationError(
        `${what} needs a value, or lt, lte, gt or gte with values of one kind.`,
      );
    }
    // No key has a zero, so this is the least bound above both a key and all of its entries.
    const boundsOf = (exact: string, above: string): string[] =>
      bounds.flatMap(([name, key]) => (name === exact ? key : name === above ? `${key}\x01` : []));
    const from = [kind, ...boundsOf('gte', 'gt')].sort().at(-1) as string;
    this.field = field;
    this.#range = [from, [kind + AFTER_TEXT, ...boundsOf('lt', 'lte')].sort()[0] as string];
    this.only = isValue ? from.slice(0, INDEX_KEY_BYTES_MAX) : undefined;
  }

  /** Of the entries that may match. Those with a key that was cut are all taken. */
  get bounds(): { from: string; to: string } {
    const [from, to] = this.#range;
    const cut = (bound: string): string => bound.slice(0, INDEX_KEY_BYTES_MAX);
    return { from: cut(from), to: to.length > INDEX_KEY_BYTES_MAX ? `${cut(to)}\x01` : to };
  }

  /** `key` is that of the record's entry now. `value` is asked for only if that may have been cut. */
  matches(key: string | undefined, value: () => unknown): boolean {
    const whole = key?.length === INDEX_KEY_BYTES_MAX ? wholeKeyOf(value()) : key;
    return whole !== undefined && whole >= this.#range[0] && whole < this.#range[1];
  }
}
