// A filter of runs, read from a request as the command reads it from its flags.

import { ConfigurationError } from '#core';
import type { RunFilter } from '#windrow';
import { pastTime, statuses } from '#windrow/variables';
import type { Fields } from './exchange.js';

export const FILTER_NAMES = ['job', 'status', 'parentId', 'from', 'to'];

export function filterOf(fields: Fields): RunFilter {
  const [from, to] = [fields.parsed('from', pastTime), fields.parsed('to', pastTime)];
  if (from && to && from > to) throw new ConfigurationError('"from" must not be after "to".');
  return {
    job: fields.optionalText('job'),
    status: fields.parsed('status', statuses),
    parentId: fields.optionalText('parentId'),
    from,
    to,
  };
}
