// Checks a job's input against its Standard Schema.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import { describeIssues, normalizeThrown, ValidationError } from '#core';

/** The schema's output: at once if the schema is synchronous. Throws `ValidationError`. */
export function validate(
  job: string,
  schema: StandardSchemaV1,
  input: unknown,
  label = 'input',
): { value: unknown } | Promise<{ value: unknown }> {
  const check = (result: StandardSchemaV1.Result<unknown>): { value: unknown } => {
    if (!result.issues) return result;
    const problems = describeIssues(result.issues, label);
    throw new ValidationError(`The job "${job}" refuses this input. ${problems}`);
  };
  try {
    const result = schema['~standard'].validate(input);
    return result instanceof Promise ? result.then(check).catch(rethrow) : check(result);
  } catch (error) {
    return rethrow(error);
  }
}

function rethrow(error: unknown): never {
  throw normalizeThrown(error);
}
