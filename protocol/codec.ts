// The building blocks of every binary format. A format is declared once and gives both directions.
// What is signed must have exactly one encoding, and no length may be believed before its bytes are there; general
// formats such as MessagePack promise neither.
import { Buffer } from 'node:buffer';
import { TidemarkError } from './errors.ts';
import { PROTOCOL_VERSION } from './limits.ts';

export interface Codec<T> {
  write(out: Writer, value: T): void;
  read(input: Reader): T;
}
export type Value<C> = C extends Codec<infer T> ? T : never;

export const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
export const toHex = (bytes: Uint8Array): string => asBuffer(bytes).toString('hex');
export const fromHex = (text: string): Uint8Array => Buffer.from(text, 'hex');
export const totalBytes = (parts: readonly Uint8Array[]): number => parts.reduce((sum, part) => sum + part.length, 0);

class Writer {
  readonly #parts: Uint8Array[] = [];
  #small: number[] = [];

  byte(value: number): void {
    this.#small.push(value);
  }

  bytes(value: Uint8Array): void {
    if (value.length <= 64) {
      for (const byte of value) this.#small.push(byte);
      return;
    }
    this.#parts.push(new Uint8Array(this.#small), value);
    this.#small = [];
  }

  /** The result owns its whole ArrayBuffer, so it can be stored or cloned without its neighbours. */
  finish(): Uint8Array<ArrayBuffer> {
    const result = new Uint8Array(totalBytes(this.#parts) + this.#small.length);
    let at = 0;
    for (const part of this.#parts) {
      result.set(part, at);
      at += part.length;
    }
    result.set(this.#small, at);
    return result;
  }
}

class Reader {
  readonly #bytes: Uint8Array;
  readonly #what: string;
  #at = 0;

  constructor(bytes: Uint8Array, what: string) {
    this.#bytes = bytes;
    this.#what = what;
  }

  get remaining(): number {
    return this.#bytes.length - this.#at;
  }

  byte(): number {
    return this.#bytes[this.#at++] ?? this.fail('it is cut short');
  }

  bytes(length: number): Uint8Array {
    if (length > this.remaining) this.fail('it is cut short');
    this.#at += length;
    return new Uint8Array(this.#bytes.buffer, this.#bytes.byteOffset + this.#at - length, length);
  }

  length(max: number): number {
    const length = uint.read(this);
    if (length > max)
      throw new TidemarkError('too-large', `A length in the ${this.#what} is ${length}; the limit is ${max}.`);
    return length;
  }

  fail(reason: string): never {
    throw new TidemarkError('malformed', `The ${this.#what} is malformed: ${reason}.`);
  }

  newer(detail: string): never {
    throw new TidemarkError('newer-format', `The ${this.#what} has ${detail}, which this release does not know.`);
  }
}

/** An integer from 0 to 2^53 - 1, as the shortest LEB128. */
export const uint: Codec<number> = {
  write(out, value) {
    if (!Number.isSafeInteger(value) || value < 0) throw new RangeError(`${value} is not an unsigned integer`);
    let rest = value;
    for (; rest >= 128; rest = Math.floor(rest / 128)) out.byte((rest % 128) + 128);
    out.byte(rest);
  },
  read(input) {
    let value = 0;
    for (let scale = 1; scale <= 2 ** 49; scale *= 128) {
      const byte = input.byte();
      value += (byte & 127) * scale;
      if (byte >= 128) continue;
      if ((byte === 0 && scale > 1) || !Number.isSafeInteger(value)) break;
      return value;
    }
    return input.fail('an integer is too long');
  },
};

export function oneOf<const T>(...values: T[]): Codec<T> {
  return {
    write: (out, value) => uint.write(out, values.indexOf(value)),
    read: (input) => values[uint.read(input)] ?? input.fail('a choice is out of range'),
  };
}

export const bool = oneOf(false, true);

/** Bytes of a fixed length, which the API shows as lower-case hex. */
export function hex(length: number): Codec<string> {
  return {
    write(out, value) {
      const bytes = fromHex(value);
      if (bytes.length !== length) throw new RangeError(`"${value}" is not ${length} bytes of hex`);
      out.bytes(bytes);
    },
    read: (input) => toHex(input.bytes(length)),
  };
}

function writeLength(out: Writer, length: number, max: number): void {
  if (length > max) throw new TidemarkError('too-large', `A length is ${length}; the limit is ${max}.`);
  uint.write(out, length);
}

/** Reading gives a view of the input, not a copy. */
export function blob(maxBytes: number): Codec<Uint8Array> {
  return {
    write(out, value) {
      writeLength(out, value.length, maxBytes);
      out.bytes(value);
    },
    read: (input) => input.bytes(input.length(maxBytes)),
  };
}

export function text(maxBytes: number): Codec<string> {
  const bytes = blob(maxBytes);
  return {
    write: (out, value) => bytes.write(out, Buffer.from(value)),
    read: (input) => asBuffer(bytes.read(input)).toString(),
  };
}

export function list<T>(item: Codec<T>, maxLength: number): Codec<T[]> {
  return {
    write(out, values) {
      writeLength(out, values.length, maxLength);
      for (const value of values) item.write(out, value);
    },
    read(input) {
      const values: T[] = [];
      for (let left = input.length(maxLength); left > 0; left--) values.push(item.read(input));
      return values;
    },
  };
}

export function nullable<T>(item: Codec<T>): Codec<T | null> {
  return {
    write(out, value) {
      bool.write(out, value !== null);
      if (value !== null) item.write(out, value);
    },
    read: (input) => (bool.read(input) ? item.read(input) : null),
  };
}

type Fields = Record<string, Codec<unknown>>;

/** The fields in the order of their declaration, with no names on the wire. */
export function struct<F extends Fields>(fields: F): Codec<{ [K in keyof F]: Value<F[K]> }> {
  const entries = Object.entries(fields);
  return {
    write(out, value) {
      for (const [name, field] of entries) field.write(out, value[name]);
    },
    read(input) {
      const value: Record<string, unknown> = {};
      for (const [name, field] of entries) value[name] = field.read(input);
      return value as { [K in keyof F]: Value<F[K]> };
    },
  };
}

type Tagged<V> = { [K in keyof V]: { type: K } & Value<V[K]> }[keyof V];

/** A union on `type`. A variant's tag is its position, so new variants go last. */
export function union<V extends Record<string, Codec<object>>>(variants: V): Codec<Tagged<V>> {
  const names = Object.keys(variants);
  const codecs = Object.values(variants);
  return {
    write(out, value) {
      const tag = names.indexOf(value.type as string);
      uint.write(out, tag);
      codecs[tag].write(out, value);
    },
    read(input) {
      const tag = uint.read(input);
      if (tag >= codecs.length) input.newer(`the type ${tag}`);
      return Object.assign(codecs[tag].read(input), { type: names[tag] }) as Tagged<V>;
    },
  };
}

export interface Format<T> {
  encode(value: T): Uint8Array<ArrayBuffer>;
  /** Throws `malformed`, `too-large` or `newer-format`, and nothing else. */
  decode(bytes: Uint8Array): T;
}

/** A whole message: the version byte, the value, and nothing after it. `what` names it in errors. */
export function format<T>(what: string, codec: Codec<T>): Format<T> {
  return {
    encode(value) {
      const out = new Writer();
      out.byte(PROTOCOL_VERSION);
      codec.write(out, value);
      return out.finish();
    },
    decode(bytes) {
      const input: Reader = new Reader(bytes, what);
      const version = input.byte();
      // Versions stay below the printable characters, so that an HTML page is not taken for a newer release.
      if (version === 0 || version > 8) input.fail('it does not start with a version');
      if (version > PROTOCOL_VERSION) input.newer(`the version ${version}`);
      const value = codec.read(input);
      if (input.remaining > 0) input.fail('bytes follow its end');
      return value;
    },
  };
}
