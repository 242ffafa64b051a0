/** Gives rows of the store other keys, along with every value that names them. See drawn-keys.ts. */
import { Footprint } from '../apply/footprint.ts';
import type { Stamp } from '../apply/history.ts';
import { effectOf } from '../capture/net.ts';
import { ViewReader, viewOf } from '../reconcile/diff.ts';
import type { Session } from '../replica/session.ts';
import { rowName, type Table } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';
import { carryHistory } from './descent.ts';
import { type Key, keyName, looksDrawn } from './drawn-keys.ts';

/** The rows that have one of these keys in any column. */
export function* holdersOf({ db, schema }: Session, keys: { has(name: string): boolean }): Generator<[Table, Row]> {
  for (const table of schema.tables)
    for (const row of new ViewReader(db, table, viewOf('main', table)).rows())
      if (row.some((value) => looksDrawn(value) && keys.has(keyName(value)))) yield [table, row];
}

/** `keys` has the new keys by the names of the old. False if a constraint forbids them, and then nothing has changed. */
export function rekey(session: Session, keys: Map<string, Key>, clock: number, stamp: Stamp): boolean {
  const { db, writer, rebase } = session;
  const rows = Array.from(holdersOf(session, keys), ([table, was]) => {
    const now = was.map((value) => (looksDrawn(value) && keys.get(keyName(value))) || value);
    const [name, heir] = [rowName(table, was), rowName(table, now)];
    return { table, was, now, name, heir, locals: name === heir ? undefined : writer.rows(table).readLocals(was) };
  });
  const effects = rows.flatMap(({ table, was, now, name, heir }) =>
    name === heir ? effectOf(table, was, now) : [effectOf(table, was, null), effectOf(table, null, now)],
  );
  if (writer.write(effects)) return false;
  for (const { table, now, locals } of rows) writer.writeLocals(table, now, locals);

  const moved = new Map(rows.filter(({ name, heir }) => name !== heir).map(({ name, heir }) => [name, heir]));
  carryHistory(db, moved);
  for (const name of moved.keys()) rebase.history.deleted(name, stamp, clock);
  // The migration's author has not seen these rows either.
  for (const mark of new Footprint(effects).marks) rebase.history.touch(mark, { ...stamp, contested: true });
  return true;
}
