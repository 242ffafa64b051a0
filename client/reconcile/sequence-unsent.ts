/**
 * A scratch copy of a file counts its unsent writes as sequenced, which gives them a history. It then holds a state
 * that a stream could have, in the store's schema, whether the file was behind that or has migrated past it.
 */

import { cellsOf } from '../apply/history.ts';
import { findOrigin } from '../apply/ledger.ts';
import { judgeMigration, type Migration, withDetour } from '../migrate/migration.ts';
import type { Session } from '../replica/session.ts';
import { updateEnrolled } from '../replica/state.ts';
import { assignIds, type Definition, memberNames, renamed } from '../schema/definition.ts';
import { isAdditive, shapeOf } from '../schema/shape.ts';
import { listOutbox } from '../seal/outbox.ts';
import { foldCase } from '../sqlite/value.ts';
import { receiveUnsent } from './expected.ts';
import { type Gap, Places } from './gaps.ts';
import type { Mirror } from './mirror.ts';
import { recordUnsent } from './record-unsent.ts';

/** Where the copy's history does not account for its values. */
export interface Blanks {
  /** What the store had and the file had not. */
  gaps: Gap[];
  lacked: Places;
  /** What may have been written without capture, and which of that is new since. */
  unwatched: Places;
  added: Places;
}

export function migrationsOf({ pendings }: Session): Migration[] {
  return pendings
    .values()
    .flatMap((pending) => [pendings.transactionOf(pending).transaction.migration ?? []].flat())
    .toArray();
}

/** The segments after `uptoSegment` are taken off instead, which a file that has migrated cannot do. */
export function sequenceUnsent(copy: Mirror, uptoSegment = Infinity): Blanks {
  return copy.replica.write((first) => {
    Object.assign(first.state, { renew: 0, schema: 'current', partialSeq: 0 });
    const migrations = migrationsOf(first);
    const { layout } = first.definition;
    const follow = ([, table, column]: Gap, from = 0): Gap =>
      migrations
        .slice(from)
        .reduce<Gap>(
          ([, name, part], { renames }) => [layout, renamed(renames, name), part && renamed(renames, name, part)],
          [layout, table, column],
        );
    const gaps = lacking(migrations[0]?.from ?? first.definition, first.store).map((gap) => follow(gap));
    const unwatched = migrations.flatMap(({ doubted, to }, i) => {
      const shape = shapeOf(to);
      return Object.entries(doubted).flatMap(([table, columns]) => {
        const isWhole = shape
          .get(foldCase(table))
          ?.columns.keys()
          .every((name) => columns.some((other) => foldCase(other) === name));
        return (isWhole ? [''] : columns).map((column) => follow([layout, table, column], i + 1));
      });
    });
    const added = migrations.flatMap(({ from, to }, i) => lacking(from, to).map((gap) => follow(gap, i + 1)));
    const [lacked, ...others] = [gaps, unwatched, added].map((some) => new Places(first, some));

    rewriteCells(first, migrations, lacked);
    let { store } = first;
    if (migrations.length === 0) receiveUpto(first, uptoSegment);
    else
      recordUnsent(first, lacked, (migration) => {
        const before = store;
        const verdict = judgeMigration(store, migration, first.state.seq);
        store = verdict?.definition ?? withDetour(store, migration) ?? store;
        return { before, repeats: !verdict && isAdditive(shapeOf(store), shapeOf(migration.to)) };
      });
    adopt(first, copy, store);
    return { gaps, lacked, unwatched: others[0], added: others[1] };
  });
}

function receiveUpto(session: Session, uptoSegment: number): void {
  const { db, state, rebase, pendings, outbox } = session;
  // The first parts of a large transaction stay in the outbox after their echoes.
  const echoedUpto = findOrigin(db, state.replica)?.replicaSeq ?? 0;
  for (const { replicaSeq } of listOutbox(db))
    if (replicaSeq > echoedUpto && replicaSeq <= uptoSegment) receiveUnsent(session, outbox, replicaSeq);
  state.localSeq = ([...pendings.values()][0]?.localSeq ?? state.localSeq + 1) - 1;
  rebase.rewindAll();
  for (const pending of [...pendings.values()]) pendings.remove(pending);
  outbox.removeUpto(Infinity);
}

/** The tables and columns of `whole` that `part` lacks. */
function lacking(part: Definition, whole: Definition): Gap[] {
  const held = shapeOf(part);
  return [...shapeOf(whole)].flatMap(([table, { columns }]): Gap[] => {
    const known = held.get(table)?.columns;
    const names = known ? [...columns.keys()].filter((name) => !known.has(name)) : [''];
    return names.map((name) => [whole.layout, table, name]);
  });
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
function adopt(session: Session, copy: Mirror, store: Definition): void {
  const { db, definition } = session;
  const extended = isAdditive(shapeOf(store), shapeOf(definition));
  const known = new Set(store.lineage.map(({ layout }) => layout));
  const lineage = [...store.lineage, ...definition.lineage.filter(({ layout }) => !known.has(layout))];
  const adopted = extended
    ? { ...store, members: assignIds(memberNames(store), definition.members) }
    : { ...definition, lineage };
  const widened = adopted.layout === definition.layout ? session : copy.reshaper.widen(session, adopted);
  widened.reopen(() => updateEnrolled(db, { store: adopted, definition: adopted }));
}
