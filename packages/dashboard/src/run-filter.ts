// A filter of runs, read from a request as the command reads it from its flags.

import { ConfigurationError } from '#core';
import type { RunFilter, Tags } from '#windrow';
import { exactJson, type Parser, pastTime, statuses, tags } from '#windrow/variables';
import type { Fields } from './exchange.js';

export const FILTER_NAMES = ['job', 'status', 'tags', 'parentId', 'from', 'to'];

/** `a=1, b=2`; or a JSON object, for values that could be mistaken for that. */
export const tagList: Parser<Tags> = (text, name) =>
  text.startsWith('{')
    ? (exactJson(text, name) as Tags)
    : tags(text.split(/\s*,\s*(?=[^,=]+=)/), name);

export function filterOf(fields: Fields): RunFilter {
  const [from, to] = [fields.parsed('from', pastTime), fields.parsed('to', pastTime)];
  if (from && to && from > to) throw new ConfigurationError('"from" must not be after "to".');
  return {
    job: fields.optionalText('job'),
    status: fields.parsed('status', statuses),
    tags: fields.parsed('tags', tagList),
    parentId: fields.optionalText('parentId'),
    from,
    to,
  };
}
