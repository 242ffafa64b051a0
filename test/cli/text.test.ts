import { expect, test } from 'vitest';
import { parseDuration, parsePort, parseReference, parseSize } from '../../client/cli/arguments.ts';
import { parseExactly, toJson, untagged } from '../../client/cli/json.ts';
import { literal, moment, printable } from '../../client/cli/text.ts';

test('JSON keeps 64-bit integers, infinities and blobs', () => {
  expect(JSON.parse(toJson([7n, -(2n ** 63n), -Infinity, Buffer.from([0, 255]), new Uint8Array()]))).toEqual([
    7,
    { $integer: '-9223372036854775808' },
    { $real: '-Infinity' },
    { $blob: '00ff' },
    { $blob: '' },
  ]);
});

test('what JSON keeps is read back', () => {
  const values = [null, 1, 1.5, 1e300, '12345678901234567890', -(2n ** 63n), -Infinity, Uint8Array.of(0, 255)];
  expect(toJson((parseExactly(toJson(values)) as unknown[]).map(untagged))).toBe(toJson(values));
  expect([untagged({ $integer: '-5' }), untagged({ $real: 'Infinity' })]).toEqual([-5n, Infinity]);
  for (const json of [{ $blob: 'f' }, { $integer: '' }, { $real: 'NaN' }, { $blob: '', other: 1 }])
    expect(untagged(json)).toBe(json);
});

test('what can steer a terminal is escaped, in JSON too', () => {
  const text = 'é\x1b[2J\n\x9b\u202e\0';
  expect(printable(text)).toBe(String.raw`é\u001b[2J\n\u009b\u202e\u0000`);
  expect(toJson(text)).toBe(`"${printable(text)}"`);
});

test('values are shown as SQL writes them, and long ones are cut', () => {
  expect([null, 1.5, 2n ** 62n, "it's", new Uint8Array([171])].map(literal)).toEqual([
    'NULL',
    '1.5',
    '4611686018427387904',
    "'it''s'",
    "x'ab'",
  ]);
  expect(literal(new Uint8Array(5 * 2 ** 20))).toBe(`x'${'0'.repeat(60)}…' (5 MiB)`);
  expect([moment(0), moment(2 ** 53)]).toEqual(['1970-01-01 00:00:00 UTC', 'unknown']);
});

test('durations, sizes, ports and references are parsed or refused', () => {
  expect([parseDuration('1.5h'), parseSize('2GiB'), parseSize('500'), parsePort('0')]).toEqual([
    5.4e6,
    2 ** 31,
    500,
    0,
  ]);
  expect(parseReference('note.owner=user', { 'a.b': 'c' })).toEqual({ 'a.b': 'c', 'note.owner': 'user' });
  for (const text of ['5', '0s', '-1h', '1constructor']) expect(() => parseDuration(text)).toThrow('a duration');
  for (const text of ['', '70000', '80.5']) expect(() => parsePort(text)).toThrow('a port');
  expect(() => parseReference('note=user')).toThrow('TABLE.COLUMN=PARENT');
});
