/** Holds a checkpoint on the relay against the state that the stream before it rebuilds. */
import { hash } from 'node:crypto';
import { join } from 'node:path';
import { TidemarkError } from '../../protocol/errors.ts';
import { birthsSince } from '../apply/births.ts';
import { type View, ViewReader, viewOf, withLive } from '../reconcile/diff.ts';
import type { Mirror } from '../reconcile/mirror.ts';
import { enrolledOf } from '../replica/state.ts';
import type { Table } from '../schema/table.ts';
import type { Connection } from '../sqlite/connection.ts';
import { resultCode } from '../sqlite/failure.ts';
import { exactText } from '../sqlite/value.ts';
import { type CallOptions, transferOptions } from '../sync/link.ts';
import { type About, requireCheckpointFormat } from './file.ts';

/** SQLite's answers to a file that is no checkpoint, as against a disk that fails. */
const UNREADABLE = ['ERROR', 'NOTADB', 'CORRUPT'];

/** What must agree besides the rows. The rest of a conflict, and a history's cells, go by each file's order of columns. */
const BOOKKEEPING = [
  '* FROM {}._tidemark_origin',
  '* FROM {}._tidemark_top',
  '* FROM {}._tidemark_birth',
  'id, seq, kind, settledSeq FROM {}._tidemark_conflict',
  'mark, seq, origin, otherSeq, bornSeq, bornClock, birth, diedSeq FROM {}._tidemark_history',
  'origin, basis, plaintext FROM {}._tidemark_staged',
];

/** Says in what the checkpoint at the mirror's cursor differs from the mirror, if it does. */
export async function findFault(mirror: Mirror, options: CallOptions): Promise<string | undefined> {
  const path = join(mirror.folder, 'candidate');
  const { seq, hash } = mirror.cursor;
  try {
    const cursor = await mirror.member.getCheckpoint(path, { ...transferOptions(options, 'download'), seq });
    return cursor.hash === hash ? withLive(mirror.db, path, () => compare(mirror)) : 'its cursor';
  } catch (error) {
    const isDamaged =
      error instanceof TidemarkError
        ? error.kind === 'bad-checkpoint'
        : error instanceof SyntaxError || UNREADABLE.includes(resultCode(error) ?? '');
    if (!isDamaged) throw error;
    return 'its form';
  }
}

function compare({ db, replica }: Mirror): string | undefined {
  const about = db.get<{ format: number; json: string }>('SELECT * FROM live.about');
  if (!about) return 'its form';
  requireCheckpointFormat(about.format);
  const { definition } = JSON.parse(about.json) as Partial<About>;
  if (definition?.layout !== enrolledOf(db).store.layout) return 'its schema';
  for (const table of replica.schema.tables) {
    const view = viewOf('main', table);
    if (digestOf(db, table, view) !== digestOf(db, table, { ...view, from: `live.t${table.id}` }))
      return `the table ${table.name}`;
  }
  const differs = (query: string, a: string, b: string) =>
    db.get(`SELECT ${query.replace('{}', a)} EXCEPT SELECT ${query.replace('{}', b)} LIMIT 1`);
  // Where an earlier release has pruned, each file has kept other births.
  const births = birthsSince(db) === 0 && birthsSince(db, 'live') === 0 ? ['* FROM {}._tidemark_born'] : [];
  return [...BOOKKEEPING, ...births].some((query) => differs(query, 'main', 'live') || differs(query, 'live', 'main'))
    ? 'its bookkeeping'
    : undefined;
}

/** The sum of the rows' hashes, which depends on no order and needs no index. */
function digestOf(db: Connection, table: Table, view: View): bigint {
  let sum = 0n;
  for (const row of new ViewReader(db, table, view).rows()) sum += BigInt(`0x${hash('sha256', exactText(row))}`);
  return sum;
}
