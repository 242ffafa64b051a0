// JSON that loses nothing. What a JSON number or string can't hold for every parser becomes an object with one `$` key.
import { fromHex, toHex } from '../../protocol/codec.ts';
import { TidemarkError } from '../../protocol/errors.ts';
import { printable } from './text.ts';

function plain(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : { $integer: `${value}` };
  if (typeof value === 'number' && !Number.isFinite(value)) return { $real: `${value}` };
  if (value instanceof Uint8Array) return { $blob: toHex(value) };
  if (!(value instanceof TidemarkError)) return value;
  const { kind, message, hint, retryAfterMs } = value;
  return { kind, message, hint, retryAfterMs };
}

/** One line. */
export function toJson(value: unknown): string {
  // The holder has the value as it was before `toJSON`, which would turn a Buffer into an array of numbers.
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key) {
    return plain(this[key]);
  });
  return printable(text);
}

/** Reads JSON with its integers exact, as bigints where a number would round them. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_, value, { source = '' }: { source?: string } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value,
  );
}

/** The value that {@link toJson} wrote as `json`. Anything else stays as it is. */
export function untagged(json: unknown): unknown {
  const [[tag, text] = [], ...others] = typeof json === 'object' ? Object.entries(json ?? {}) : [];
  if (typeof text !== 'string' || others.length > 0) return json;
  if (tag === '$integer' && /^-?\d+$/.test(text)) return BigInt(text);
  if (tag === '$real' && /^-?Infinity$/.test(text)) return Number(text);
  if (tag === '$blob' && text.length % 2 === 0 && !/[^\da-f]/i.test(text)) return fromHex(text.toLowerCase());
  return json;
}
