/** For a callback that has nothing to do, or a rejection that is dealt with elsewhere. */
export function ignore(): void {}
