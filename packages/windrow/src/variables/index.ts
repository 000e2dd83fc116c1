// What the command shares with the library. It loads no runtime, so `windrow --help` stays quick.

export * from './parse.js';
export * from './read.js';
export * from './settings.js';
export * from './typed.js';
