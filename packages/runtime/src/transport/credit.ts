// How far a grain may push ahead of a subscriber. Both ends work out what each push costs, so what
// is on its way or unread is never more than the window and one push.

export type SubscriptionKind = 'watch' | 'follow';

export const WINDOW_BYTES = 1024 * 1024;

/** Only a watch's latest value counts, so few of them are worth having on the way. */
const PUSHES_MAX = { watch: 8, follow: 256 };

export function isSubscription(kind: string | undefined): kind is SubscriptionKind {
  return kind === 'watch' || kind === 'follow';
}

export function costOf(kind: SubscriptionKind, push: Uint8Array): number {
  return Math.max(push.length, WINDOW_BYTES / PUSHES_MAX[kind]);
}
