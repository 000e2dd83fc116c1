// Writes the one argument that a script reads with `struct.unpack`. Many arguments cost far more,
// in ioredis and in Redis. Numbers are little-endian, and a field is led by its length.

type LengthSize = 1 | 2 | 4;

/** Below this, a loop copies text faster than a call into Node does. */
const SHORT_TEXT_LENGTH = 48;

export class BlobWriter {
  #buffer: Buffer;
  #at = 0;

  constructor(expectedBytes: number) {
    this.#buffer = Buffer.allocUnsafe(expectedBytes);
  }

  byte(value: number): this {
    this.#reserve(1);
    this.#buffer[this.#at++] = value;
    return this;
  }

  uint32(value: number): this {
    this.#reserve(4);
    this.#at = this.#buffer.writeUInt32LE(value, this.#at);
    return this;
  }

  double(value: number): this {
    this.#reserve(8);
    this.#at = this.#buffer.writeDoubleLE(value, this.#at);
    return this;
  }

  /** Eight bytes that sort as the whole numbers do: big-endian, and offset by 2^63. */
  sortable(value: number): this {
    const bounded = Math.min(Math.max(value, -(2 ** 53)), 2 ** 53);
    this.#reserve(8);
    this.#buffer.writeUInt32BE(Math.floor(bounded / 2 ** 32) + 2 ** 31, this.#at);
    this.#at = this.#buffer.writeUInt32BE(bounded >>> 0, this.#at + 4);
    return this;
  }

  bytes(value: Uint8Array): this {
    this.#reserve(value.length);
    this.#buffer.set(value, this.#at);
    this.#at += value.length;
    return this;
  }

  text(value: string): this {
    this.#reserve(value.length * 3);
    const buffer = this.#buffer;
    let copied = 0;
    if (value.length < SHORT_TEXT_LENGTH) {
      for (; copied < value.length && value.charCodeAt(copied) < 128; copied++) {
        buffer[this.#at + copied] = value.charCodeAt(copied);
      }
    }
    this.#at += copied === value.length ? copied : buffer.write(value, this.#at);
    return this;
  }

  /** A string with a byte in each character. */
  key(value: string): this {
    this.#reserve(value.length);
    for (let at = 0; at < value.length; at++) this.#buffer[this.#at++] = value.charCodeAt(at);
    return this;
  }

  keyField(value: string): this {
    const start = this.begin(2);
    return this.key(value).end(2, start);
  }

  /** Starts a field. Give the result to `end`, with the same size. */
  begin(size: LengthSize): number {
    this.#reserve(size);
    this.#at += size;
    return this.#at;
  }

  end(size: LengthSize, start: number): this {
    this.#buffer.writeUIntLE(this.#at - start, start - size, size);
    return this;
  }

  field(size: LengthSize, value: string | Uint8Array): this {
    const start = this.begin(size);
    if (typeof value === 'string') this.text(value);
    else this.bytes(value);
    return this.end(size, start);
  }

  finish(): Buffer {
    return this.#buffer.subarray(0, this.#at);
  }

  #reserve(bytes: number): void {
    if (this.#at + bytes <= this.#buffer.length) return;
    const grown = Buffer.allocUnsafe(this.#buffer.length * 2 + bytes);
    this.#buffer.copy(grown, 0, 0, this.#at);
    this.#buffer = grown;
  }
}

export const SORTABLE_BYTES = 8;

export function readSortable(bytes: Buffer, at: number): number {
  return (bytes.readUInt32BE(at) - 2 ** 31) * 2 ** 32 + bytes.readUInt32BE(at + 4);
}
