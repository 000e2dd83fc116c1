import { inspect } from 'node:util';

const ONE_LINE = { breakLength: Infinity, compact: true, maxArrayLength: 10, maxStringLength: 200 };

/** The message of anything that was thrown. Never throws. */
export function messageOf(error: unknown): string {
  try {
    if (typeof error !== 'object' || error === null) return String(error);
    const { message } = error as { message?: unknown };
    if (typeof message === 'string') return message;
    if (error instanceof Error) return String(message ?? '');
    // Plain data would otherwise read as "[object Object]".
    const isData = error.toString === undefined || error.toString === Object.prototype.toString;
    return isData ? inspect(error, ONE_LINE) : String(error);
  } catch {
    return '[unreadable]';
  }
}
