import { DatabaseSync } from 'node:sqlite';
import { decode, encode } from '@msgpack/msgpack';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { define } from '../../client/schema/definition.ts';
import { Names } from '../../client/schema/names.ts';
import { withDefaults } from '../../client/schema/settings.ts';
import { decodeBody, encodeBody } from '../../client/seal/codec.ts';
import { Birth } from '../../client/seal/transaction.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { RawText } from '../../client/sqlite/value.ts';
import { TidemarkError } from '../../protocol/errors.ts';

const db = new Connection(new DatabaseSync(':memory:'), ':memory:');
db.exec('CREATE TABLE t(id INTEGER PRIMARY KEY, up REFERENCES t, v); CREATE TABLE loose(a, b)');
const { schema, definition } = define(db, withDefaults({}));
const names = new Names(schema, definition, definition);
const [t, loose] = schema.tables;

const change = (table, before, after, assigned = false) => ({
  table,
  clock: 5000,
  before,
  after,
  assigned,
  own: false,
});
const transaction = (localSeq, changes, rest) => ({
  localSeq,
  tag: 7,
  trail: Uint8Array.of(1, 2, 3, 4, 5, localSeq),
  follows: [],
  settles: null,
  revives: [],
  changes,
  ...rest,
});
const BODY = {
  replica: 'ab'.repeat(8),
  layout: definition.layout,
  transactions: [
    transaction(1, [change(t, null, [1n, null, 'é😀'], true), change(loose, null, [2n ** 63n - 1n, -Infinity])]),
    transaction(2, [change(t, [new Birth(1, 1n, 'bigint'), undefined, undefined], [undefined, 1n, Buffer.of(1, 2)])], {
      follows: [1],
    }),
    transaction(4, [change(loose, [new RawText(Buffer.of(255)), ''], null), change(t, null, [2n, null, 0.5], true)], {
      settles: 'cd:1',
      revives: [[1, 1, '9']],
    }),
  ],
};
const BYTES = encodeBody(BODY);
const RUNS = { seed: 1, numRuns: 4000 };

/** Damage is refused by its kind, or else gives a body that a merge can rely on, and that encodes back to itself. */
function expectSound(bytes) {
  let body: ReturnType<typeof decodeBody>;
  try {
    body = decodeBody(bytes, names);
  } catch (error) {
    expect(error).toBeInstanceOf(TidemarkError);
    expect(['segment', 'newer-format']).toContain(error.kind);
    return;
  }
  expect(body.replica).toBeTypeOf('string');
  for (const { follows, revives, changes, localSeq } of body.transactions) {
    expect([follows, revives, changes].every(Array.isArray)).toBe(true);
    expect(follows.every((other) => other >= 1 && other < localSeq)).toBe(true);
    expect(
      revives.every(
        ([, , number]) => typeof number === 'string' && BigInt(number) === BigInt.asIntN(64, BigInt(number)),
      ),
    ).toBe(true);
    expect(changes.flatMap(({ before, after }) => [before, after].flat())).not.toContain(Number.NaN);
  }
  expect(Buffer.compare(encodeBody(decodeBody(encodeBody(body), names)), encodeBody(body))).toBe(0);
}

test('a body comes back as it was written', () => {
  expect(decodeBody(BYTES, names)).toEqual(BODY);
});

test('every truncation of a body is refused', () => {
  for (let length = 0; length < BYTES.length; length++) {
    expect(() => decodeBody(BYTES.subarray(0, length), names)).toThrow(expect.objectContaining({ kind: 'segment' }));
  }
});

test('a body with bytes changed, added or dropped is refused or sound', () => {
  const edit = fc.tuple(fc.nat(BYTES.length - 1), fc.nat(2), fc.uint8Array({ maxLength: 2 }));
  const damaged = (edits) => edits.reduce((bytes, [at, drop, add]) => bytes.toSpliced(at, drop, ...add), [...BYTES]);
  fc.assert(
    fc.property(fc.array(edit, { minLength: 1, maxLength: 2 }), (edits) =>
      expectSound(Uint8Array.from(damaged(edits))),
    ),
    RUNS,
  );
});

test('a body with any one field of another type or size is refused or sound', () => {
  const odd = [
    null,
    true,
    -1,
    0,
    1,
    9,
    0.5,
    2 ** 53,
    Number.NaN,
    '',
    'x',
    '9'.repeat(30),
    [],
    [0],
    [[]],
    Uint8Array.of(),
    Uint8Array.of(1),
    new Uint8Array(8).fill(255),
  ];
  function* variants(value) {
    yield* odd;
    if (!Array.isArray(value)) return;
    for (const [i, item] of value.entries()) for (const variant of variants(item)) yield value.with(i, variant);
  }
  for (const variant of variants(decode(BYTES))) expectSound(encode(variant));
});

test('a body of a later format asks for an upgrade', () => {
  expect(() => decodeBody(encode([99]), names)).toThrow(expect.objectContaining({ kind: 'newer-format' }));
});
