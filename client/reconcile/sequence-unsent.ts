/**
 * A scratch copy of a file counts its unsent writes as sequenced, which gives them a history. It then holds a state
 * that a stream could have, in the store's schema, whether the file was behind that or has migrated past it.
 */

import { cellsOf } from '../apply/history.ts';
import { findOrigin } from '../apply/ledger.ts';
import { restateConflicts } from '../conflicts/numbers.ts';
import { judgeMigration, type Migration, withDetour } from '../migrate/migration.ts';
import { rewriteOf, withRewrite } from '../migrate/rewrites.ts';
import type { Session } from '../replica/session.ts';
import { updateEnrolled } from '../replica/state.ts';
import { assignIds, type Definition, memberNames, renamed } from '../schema/definition.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { listOutbox } from '../seal/outbox.ts';
import { type Blanks, blanksOf } from './blanks.ts';
import { receiveUnsent } from './expected.ts';
import type { Places } from './gaps.ts';
import type { Mirror } from './mirror.ts';
import { recordUnsent } from './record-unsent.ts';

export function migrationsOf({ pendings }: Session): Migration[] {
  const transactions = pendings.values().map((pending) => pendings.transactionOf(pending).transaction);
  return transactions.flatMap(({ migration, part }) => (migration && !part ? [migration] : [])).toArray();
}

/** The segments after `uptoSegment` are taken off instead, which a file that has migrated cannot do. */
export function sequenceUnsent(copy: Mirror, uptoSegment = Infinity): Blanks {
  return copy.replica.write((first) => {
    Object.assign(first.state, { renew: 0, schema: 'current', partialSeq: 0 });
    const migrations = migrationsOf(first);
    const blanks = blanksOf(first, migrations);
    const { lacked } = blanks;
    rewriteCells(first, migrations, lacked);
    let { store } = first;
    if (migrations.length === 0) receiveUpto(first, uptoSegment);
    else
      recordUnsent(first, lacked, (migration, changes) => {
        const before = store;
        const verdict = judgeMigration(store, migration, first.state.seq);
        const next = verdict?.definition ?? withDetour(store, migration) ?? store;
        store = withRewrite(next, store, rewriteOf(migration, changes, next, first.state.seq));
        return {
          before,
          repeats: (!verdict || !!verdict.settingsOnly) && isAdditive(shapeOf(store), shapeOf(migration.to)),
        };
      });
    restateConflicts(adopt(first, copy, store));
    return blanks;
  });
}

function receiveUpto(session: Session, uptoSegment: number): void {
  const { db, state, rebase, pendings, outbox } = session;
  // The first parts of a large transaction stay in the outbox after their echoes.
  const echoedUpto = findOrigin(db, state.replica)?.replicaSeq ?? 0;
  for (const { replicaSeq } of listOutbox(db))
    if (replicaSeq > echoedUpto && replicaSeq <= uptoSegment) receiveUnsent(session, outbox, replicaSeq);
  state.localSeq = ([...pendings.values()][0]?.localSeq ?? state.localSeq + 1) - 1;
  rebase.unsequenced.rewindAll();
  for (const pending of [...pendings.values()]) pendings.remove(pending);
  outbox.removeUpto(Infinity);
}

/** Gives the history's columns their names in the file, and takes out the writes whose values it never had. */
function rewriteCells({ db, schema, rebase }: Session, migrations: Migration[], lacked: Places): void {
  if (lacked.isEmpty && migrations.every(({ renames }) => renames.length === 0)) return;
  for (const { id, name } of schema.tables) {
    const follow = (column: string) =>
      migrations.reduce((now, { from, renames }) => renamed(renames, from.members[id] ?? '', now), column);
    const sql = "SELECT mark FROM _tidemark_history WHERE ltrim(mark, 'm') GLOB ? AND cells NOT NULL";
    for (const { mark } of db.all<{ mark: string }>(sql, [`${id}[:#]*`])) {
      const cells = cellsOf(rebase.history.get(mark))
        .map(([column, ...rest]) => [follow(column), ...rest] as const)
        .filter(([column]) => !lacked.has(name, column));
      db.run('UPDATE _tidemark_history SET cells = ? WHERE mark = ?', [JSON.stringify(cells), mark]);
    }
  }
}

/** Makes the copy's schema and the store's one. The store's stands if it extends the file's. */
function adopt(session: Session, copy: Mirror, store: Definition): Session {
  const { db, definition } = session;
  const extended = isAdditive(shapeOf(store), shapeOf(definition));
  const known = new Set(store.lineage.map(({ layout }) => layout));
  const lineage = [...store.lineage, ...definition.lineage.filter(({ layout }) => !known.has(layout))];
  const adopted = extended
    ? { ...store, members: assignIds(memberNames(store), definition.members) }
    : { ...definition, lineage, rewrites: store.rewrites };
  const widened = adopted.layout === definition.layout ? session : copy.reshaper.widen(session, adopted);
  return widened.reopen(() => updateEnrolled(db, { store: adopted, definition: adopted }));
}
