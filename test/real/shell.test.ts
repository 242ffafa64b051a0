import { DatabaseSync } from 'node:sqlite';
import { describe, expect, test } from 'vitest';
import { SCHEMA, TRAPS } from '../capture/traps.ts';
import { converge, dump, useCluster } from '../support/cluster.ts';
import { hasShell, shell } from './programs.ts';

describe.skipIf(!hasShell)('the sqlite3 shell', () => {
  const cluster = useCluster();

  test('is captured through every trap', async () => {
    const [a, b] = await cluster.start(SCHEMA);
    const sql = ['PRAGMA foreign_keys = ON', ...Object.values(TRAPS)].join(';\n');
    const plain = new DatabaseSync(':memory:');
    plain.exec(`${SCHEMA} ${sql}`);
    shell(a, sql);
    await converge([a, b]);
    expect(dump(b.db)).toEqual(dump(plain));
  });

  test('frames a transaction with plain SQL, and never has an unframed one torn', async () => {
    const [a, b] = await cluster.start('CREATE TABLE t(name TEXT PRIMARY KEY, seat UNIQUE)');
    const add = (name, seat = 'NULL') => `INSERT INTO t VALUES ('${name}', ${seat});`;
    const frame = 'INSERT INTO _tidemark_frame DEFAULT VALUES;';
    a.exec(add('winner', 1));
    shell(b, `${add('before')} BEGIN; ${frame} ${add('debit')} ${add('credit', 1)} ${frame} COMMIT; ${add('after')}`);
    b.exec(add('between'));
    shell(b, `BEGIN; DELETE FROM t WHERE name = 'credit'; ${add('one')} ${add('two', 1)} ${add('three')} COMMIT`);
    await converge([a, b]);
    expect(b.rows('SELECT name FROM t ORDER BY 1').flat()).toEqual(['after', 'before', 'between', 'winner']);
  });
});
