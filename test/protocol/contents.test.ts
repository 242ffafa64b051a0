// If one of these fails, stores that exist can no longer be read: undo the change, or raise the format's version and keep
// reading the old one. Either way docs/protocol.md must follow.
import { readFileSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import { decode } from '@msgpack/msgpack';
import { expect, test } from 'vitest';
import { Snapshot } from '../../client/checkpoint/cut.ts';
import { define } from '../../client/schema/definition.ts';
import { Names } from '../../client/schema/names.ts';
import { withDefaults } from '../../client/schema/settings.ts';
import { decodeBody, encodeBody } from '../../client/seal/codec.ts';
import { Birth } from '../../client/seal/transaction.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { toHex } from '../../protocol/codec.ts';
import { useScratch } from '../stream/peer.ts';

const path = useScratch();
const manual = readFileSync(new URL('../../docs/protocol.md', import.meta.url), 'utf8');
const [, schemaSql, structure, hex] =
  /### A test vector.*?```sql\n(.*?;).*?```json\n(.*?)```.*?```text\n(.*?)```/s.exec(manual);

function source() {
  const db = new Connection(new DatabaseSync(':memory:'), path());
  db.exec(schemaSql);
  return { db, [Symbol.dispose]: () => db.close(), ...define(db, withDefaults({ journals: [] })) };
}

test("a segment's plaintext has the structure and the bytes that the manual gives", () => {
  using file = source();
  const { schema, definition } = file;
  const [table] = schema.tables;
  const clock = 1_800_000_000_000 * 1024;
  const transaction = (localSeq, follows, change) => ({
    localSeq,
    tag: 0,
    trail: new Uint8Array(6).fill(localSeq),
    follows,
    settles: null,
    revives: [],
    changes: [{ table, clock: clock + localSeq - 1, before: null, assigned: false, own: false, ...change }],
  });
  const body = {
    replica: '0011223344556677',
    layout: definition.layout,
    transactions: [
      transaction(1, [], { after: [1n, 'café', null], assigned: true }),
      transaction(2, [1], {
        before: [new Birth(1, 1n, 'bigint'), undefined, undefined],
        after: [undefined, undefined, 2.5],
        own: true,
      }),
    ],
  };
  const bytes = encodeBody(body);
  const shown = (value) =>
    value instanceof Uint8Array ? `0x${toHex(value)}` : Array.isArray(value) ? value.map(shown) : value;
  expect.soft(JSON.stringify(shown(decode(bytes)))).toBe(JSON.stringify(JSON.parse(structure)));
  expect(toHex(bytes)).toBe(hex.replace(/\s/g, ''));
  expect(decodeBody(bytes, new Names(schema, definition, definition))).toEqual(body);
});

test('a checkpoint file has the tables of this format, and the manual names each of their columns', async () => {
  using origin = source();
  origin.db.exec("INSERT INTO item VALUES (1, 'café', 2.5)");
  const checkpoint = path();
  using snapshot = new Snapshot(origin.db, checkpoint);
  await snapshot.cutFirst(origin.schema, origin.definition);
  using file = new DatabaseSync(checkpoint);
  const tables = file.prepare("SELECT name, sql FROM sqlite_schema WHERE type = 'table' ORDER BY name").all();
  const lines = tables.flatMap(({ name, sql }) => [
    sql.replace(/\s+/g, ' '),
    ...file
      .prepare(`SELECT * FROM ${name}`)
      .all()
      .map((row) => `  ${Object.values(row).join(' | ')}`),
  ]);
  await expect(`${lines.join('\n')}\n`).toMatchFileSnapshot('checkpoint-v1.txt');
  for (const { name } of tables.filter(({ name }) => name !== 't0')) {
    const columns = file.prepare('SELECT name FROM pragma_table_info(?)').all(name);
    expect(manual).toContain(`\`${name}(${columns.map((column) => column.name).join(', ')})\``);
  }
});
