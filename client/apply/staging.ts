/** The parts of a large transaction wait here until its last part arrives. */
import { discard } from '../memory.ts';
import type { Names } from '../schema/names.ts';
import { type Body, decodeBody } from '../seal/codec.ts';
import type { Connection } from '../sqlite/connection.ts';

export const STAGING_TABLES = {
  _tidemark_staged: '(id INTEGER PRIMARY KEY, origin INT, basis INT, plaintext BLOB)',
};

export function stage(db: Connection, origin: number, basis: number, plaintext: Uint8Array): void {
  db.run('INSERT INTO _tidemark_staged VALUES (NULL, ?, ?, ?)', [origin, basis, plaintext]);
}

export function stagedIds(db: Connection, origin: number): number[] {
  return db
    .all<{ id: number }>('SELECT id FROM _tidemark_staged WHERE origin = ? ORDER BY id', [origin])
    .map(({ id }) => id);
}

export function stagedPlaintext(db: Connection, id: number): Uint8Array {
  return (db.get('SELECT plaintext FROM _tidemark_staged WHERE id = ?', [id]) as { plaintext: Uint8Array }).plaintext;
}

/** Its memory is freed at the end of the caller's scope, so no blob of it may be kept beyond that. */
export function borrowStaged(db: Connection, id: number, names: Names): Body & Disposable {
  const plaintext = stagedPlaintext(db, id);
  return { ...decodeBody(plaintext, names), [Symbol.dispose]: () => discard(plaintext) };
}

export function dropStaged(db: Connection, origin: number): void {
  db.run('DELETE FROM _tidemark_staged WHERE origin = ?', [origin]);
}

/** The relay refuses the rest of these, and their author sends the transaction anew. */
export function pruneStaged(db: Connection, horizon: number): void {
  db.run('DELETE FROM _tidemark_staged WHERE basis < ?', [horizon]);
}
