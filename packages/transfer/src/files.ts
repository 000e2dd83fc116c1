// Where an export's bytes go and come from: a path, or the caller's own stream.

import { randomBytes } from 'node:crypto';
import { type FileHandle, open, realpath, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { addAbortSignal, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { ConfigurationError, ignore, messageOf } from '#core';
import { decodeArchive, SIGNATURE } from './archive.js';
import type { Snapshot } from './snapshot.js';

const OWNER_ONLY = 0o600;
const CHUNK_BYTES = 1024 * 1024;

export type Output = string | NodeJS.WritableStream;
export type Input = string | AsyncIterable<Uint8Array>;

/** A file gets its name only once it is whole, and on the disk. */
export async function writeOutput(
  output: Output,
  bytes: AsyncIterable<Uint8Array>,
  signal: AbortSignal | undefined,
): Promise<void> {
  if (typeof output !== 'string') return pipeline(bytes, output, { signal });
  const existing = await stat(output).catch(ignore);
  // A pipe or a device is written to, and never replaced.
  if (existing && !existing.isFile()) {
    return pipeline(bytes, (await openFile(output, 'w')).createWriteStream(), { signal });
  }
  if (existing?.size) await checkReplaceable(output);
  const path = existing ? await realpath(output) : output;
  const partial = `${path}.${randomBytes(4).toString('hex')}.partial`;
  const file = await openFile(partial, 'wx', output);
  try {
    await pipeline(bytes, file.createWriteStream({ flush: true }), { signal });
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
  // Windows cannot flush a folder, and has no need to.
  const folder = await open(dirname(path)).catch(ignore);
  await folder?.sync().catch(ignore);
  await folder?.close();
}

/** `rehearse` is given what can be read twice, so that a refusal comes before anything is written. */
export async function readInput<Result>(
  input: Input,
  signal: AbortSignal | undefined,
  rehearse: (snapshot: Snapshot) => Promise<unknown>,
  use: (snapshot: Snapshot) => Promise<Result>,
): Promise<Result> {
  const label = typeof input === 'string' ? `The file "${input}"` : 'The input';
  const read = async <Each>(action: (snapshot: Snapshot) => Promise<Each>): Promise<Each> => {
    const stream = await streamOf(input);
    try {
      if (signal) addAbortSignal(signal, stream.on('error', ignore));
      return await action(await decodeArchive(stream[Symbol.asyncIterator](), label));
    } finally {
      stream.destroy();
    }
  };
  if (typeof input === 'string' && (await stat(input).catch(ignore))?.isFile()) {
    await read(rehearse);
  }
  return read(use);
}

async function streamOf(input: Input): Promise<Readable> {
  if (input instanceof Readable) return input;
  if (typeof input !== 'string') return Readable.from(input, { highWaterMark: 1 });
  return (await openFile(input, 'r')).createReadStream({ highWaterMark: CHUNK_BYTES });
}

async function checkReplaceable(path: string): Promise<void> {
  const file = await openFile(path, 'r');
  const { buffer } = await file.read(Buffer.alloc(SIGNATURE.length)).finally(() => file.close());
  if (buffer.equals(SIGNATURE)) return;
  throw new ConfigurationError(
    `The file "${path}" is not an earlier export, so it is not replaced. Name another.`,
  );
}

async function openFile(path: string, flags: string, shownAs = path): Promise<FileHandle> {
  try {
    if ((await stat(path).catch(ignore))?.isDirectory()) throw new Error('it is a folder');
    return await open(path, flags, OWNER_ONLY);
  } catch (cause) {
    const reason = messageOf(cause).replace(/, open .*/s, '');
    throw new ConfigurationError(`Cannot open the file "${shownAs}" (${reason}).`, { cause });
  }
}
