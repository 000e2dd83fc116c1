// Checks a value against a Standard Schema.

import type { StandardSchemaV1 } from '@standard-schema/spec';

const ISSUES_SHOWN = 5;
const PROBLEM_LENGTH_MAX = 500;

export function isSchema(schema: unknown): schema is StandardSchemaV1 {
  return typeof (schema as StandardSchemaV1 | undefined)?.['~standard']?.validate === 'function';
}

/** The first few, each with its path from `label`. */
export function describeIssues(issues: readonly StandardSchemaV1.Issue[], label: string): string {
  const problems = issues.slice(0, ISSUES_SHOWN).map(({ path = [], message }) => {
    const keys = path.map((part) => String(typeof part === 'object' ? part.key : part));
    return `${[label, ...keys].join('.')}: ${message}`.slice(0, PROBLEM_LENGTH_MAX);
  });
  return problems.join('; ');
}
