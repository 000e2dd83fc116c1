// Finds grain types' names in stored bytes. All that is stored is MessagePack, often inside more of
// it, and a reference looks the same at any depth. So this needs no list of what is stored where.

import { grainId, isSystemType, kindOfNode, packRecord, splitGrainId, unpackRecord } from '#core';
import { TICK_METHOD } from '#runtime/stored';

/** New names by old. They all apply at once, so two types can swap. */
export type Renames = ReadonlyMap<string, string>;

/** The codec's tag for a reference, as it looks in a string. Few other strings have it. */
const REFERENCE_TAG = '\x0d';
/** What stands before a type's name in an index's name, or in the catalog. */
const TYPED_NAME = /^(grain:|layout:|[gf]\/)([^/]+)/;
/** In the message that starts a fork, this field has the packed steps that it begins with. */
const HISTORY_FIELD = 'history';

interface Scope {
  /** Windrow's own grains pass encoded values about as strings and buffers. A user's do not. */
  readonly nestsValues: boolean;
  /** A run's own structure, as opposed to the values in it. */
  readonly hasSteps: boolean;
}

export class Rewriter {
  readonly #renames: Renames;
  /** Bytes with none of these are left unread. */
  readonly #needles: Buffer[];
  #changeCount = 0;

  constructor(renames: Renames) {
    this.#renames = renames;
    // Only ASCII looks the same in bytes that are kept as a string.
    const longestAscii = (name: string): string =>
      name.split(/[^ -~]/).reduce((a, b) => (a.length < b.length ? b : a));
    this.#needles = [...renames.keys()].map((name) => Buffer.from(longestAscii(name)));
  }

  id(id: string): string {
    const { type, key } = splitGrainId(id);
    return grainId(this.#type(type), key);
  }

  /** A step's name is the type, a dot and the method. */
  call(name: string): string {
    const dot = name.lastIndexOf('.');
    return dot < 0 ? name : this.#type(name.slice(0, dot)) + name.slice(dot);
  }

  /** Of an index, or in the catalog. */
  name(name: string): string {
    return name.replace(TYPED_NAME, (_, start, type) => start + this.#type(type));
  }

  /**
   * Gives the same bytes back if nothing in them changes. Those that `mayBeOpaque` may be a user's,
   * which then are not one whole value with a reference in it.
   */
  bytes(bytes: Uint8Array, scope: Scope, mayBeOpaque = false): Uint8Array {
    const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    if (bytes.length === 0 || !this.#needles.some((needle) => buffer.includes(needle)))
      return bytes;
    let tree: unknown;
    try {
      tree = unpackRecord(bytes);
    } catch (error) {
      if (mayBeOpaque) return bytes;
      throw error;
    }
    const before = this.#changeCount;
    tree = this.#visit(tree, scope);
    return this.#changeCount === before ? bytes : packRecord(tree);
  }

  /** Changes containers in place. */
  #visit(node: unknown, scope: Scope): unknown {
    if (typeof node === 'string') return scope.nestsValues ? this.#text(node) : node;
    if (typeof node !== 'object' || node === null) return node;
    // The codec tags a user's bytes, so these are Windrow's.
    if (node instanceof Uint8Array) return this.bytes(node, { ...scope, hasSteps: false });
    if (Array.isArray(node)) this.#list(node, scope);
    else {
      const fields = node as Record<string, unknown>;
      for (const [name, value] of Object.entries(fields)) {
        const isHistory =
          name === HISTORY_FIELD && scope.nestsValues && kindOfNode(value) === 'bytes';
        fields[name] = this.#visit(value, isHistory ? { ...scope, hasSteps: true } : scope);
      }
    }
    return node;
  }

  #list(list: unknown[], given: Scope): void {
    const kind = kindOfNode(list);
    if (kind === 'reference') list[2] = this.#type(list[2] as string);
    if (kind === 'bytes' && given.nestsValues)
      list[3] = this.bytes(list[3] as Uint8Array, given, true);
    if (kind === 'reference' || kind === 'bytes' || kind === 'text') return;
    const scope = isMessage(list) ? this.#message(list) : given;
    for (let at = 0; at < list.length; at++) {
      const isCall = scope.hasSteps && list[at - 1] === 'call' && typeof list[at] === 'string';
      list[at] = isCall ? this.call(list[at] as string) : this.#visit(list[at], scope);
    }
  }

  /** Gives the scope of its arguments. Those of a dead tick hold its encoded schedule. */
  #message(message: Message): Scope {
    const [sender, type, , method] = message;
    if (typeof sender === 'string') message[0] = this.id(sender);
    message[1] = this.#type(type);
    return { nestsValues: isSystemType(type) || method === TICK_METHOD, hasSteps: false };
  }

  #text(text: string): string {
    if (!text.includes(REFERENCE_TAG)) return text;
    const bytes = Buffer.from(text, 'latin1');
    const rewritten = this.bytes(bytes, { nestsValues: true, hasSteps: false }, true);
    return rewritten === bytes ? text : Buffer.from(rewritten).toString('latin1');
  }

  #type(type: string): string {
    const renamed = this.#renames.get(type);
    if (renamed !== undefined) this.#changeCount += 1;
    return renamed ?? type;
  }
}

/** An unsent one starts with its number, and a dead letter with its sender's id. */
type Message = [first: unknown, type: string, key: string, method: string, args: Uint8Array];

/** No user's value looks like this, for its untagged bytes; and in fields, those stand elsewhere. */
function isMessage(list: unknown[]): list is Message {
  return list[4] instanceof Uint8Array && [1, 2, 3].every((at) => typeof list[at] === 'string');
}
