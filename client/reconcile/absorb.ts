/**
 * Makes a replica of a file whose rows have no known relation to the stream. Equal rows are one row, the store's values
 * stand where they differ, and the file's become conflicts.
 */
import { logWidth, widenLog } from '../capture/log.ts';
import type { Effect } from '../capture/net.ts';
import { sealMigration } from '../migrate/joining.ts';
import type { Engine } from '../replica/engine.ts';
import { beginReplica, createBookkeeping, uninstall } from '../replica/install.ts';
import { enrolledOf, notMigrated, readEnrolled, readState } from '../replica/state.ts';
import { type Definition, define } from '../schema/definition.ts';
import { differences, isAdditive, shapeOf } from '../schema/shape.ts';
import { isNumbered } from '../schema/table.ts';
import type { Change } from '../seal/transaction.ts';
import { foldCase, type Row, same } from '../sqlite/value.ts';
import type { Member } from '../stream/index.ts';
import type { CallOptions } from '../sync/link.ts';
import { alignSchema } from './align-schema.ts';
import { withMirror } from './mirror.ts';
import { changeOf, Reissuer } from './reissuer.ts';
import { takeBookkeeping, takeRows } from './transplant.ts';

const DIFFERS = 'The file held this when it joined, and the store held something else.';

/** With `doubtful`, a row that only the file has may be one that the store has deleted, so it is a conflict too. */
export function absorb(engine: Engine, options: CallOptions & { doubtful: boolean; member?: Member }): Promise<void> {
  const { db } = engine;
  return withMirror(engine, { ...options, from: 'newest' }, async (mirror) => {
    await mirror.follow();
    const { store } = enrolledOf(mirror.db);
    refuseOlder(engine, store);
    // The mirror compares committed rows, so missing tables are made first. They are empty, and harm nothing if this fails.
    const locked = <T>(work: () => T) =>
      engine.environment.whenFree(() => db.transaction('BEGIN IMMEDIATE', work), options.signal);
    const { common, added } = await locked(() => alignSchema(db, store));
    const enrol = () => {
      const { definition, schema } = define(db, store.settings, store.members);
      const width = Math.max(0, logWidth(db));
      uninstall(db);
      createBookkeeping(db, schema);
      widenLog(db, width);
      beginReplica(
        db,
        schema,
        { definition, clock: readState(mirror.db).sequencedClock },
        mirror.member,
        mirror.cursor,
        engine.replicaOptions.newId(),
      );
    };
    await engine.transact(
      (_, open) => {
        const first = open();
        const { definition } = first;
        const offers: { change: Change; locals?: Row; stands: boolean }[] = [];
        const observe = ({ table, before: held, after }: Effect) => {
          const isAdded = (i: number) => added.has(foldCase(`${table.name}.${table.columns[i].name}`));
          const before = held?.map((value, i) => (after && isAdded(i) ? after[i] : value));
          if (!before || after?.every((value, i) => same(value, before[i]))) return;
          const rows = first.writer.rows(table);
          const change = changeOf(table, after, after ? before : (rows.read(before) ?? before));
          offers.push({
            change,
            locals: after ? undefined : rows.readLocals(before),
            stands: !after && !options.doubtful,
          });
        };
        takeRows(first, mirror, { observe });
        let session = takeBookkeeping(first, mirror, () => {});
        if (!isAdditive(shapeOf(store), shapeOf(definition))) session = sealMigration(session, mirror, common);
        const rehome = (change: Change) => ({
          ...change,
          table: session.schema.byName.get(foldCase(change.table.name)) ?? change.table,
        });
        const reissuer = new Reissuer(session);
        // A row under a number that the store has used is not the one that had it, and needs a birth to say so.
        const withBirth = (change: Change) => {
          const { table, after } = change;
          const number = isNumbered(table) ? (after?.[table.key[0]] as bigint) : undefined;
          return { ...change, assigned: number !== undefined && number <= session.rebase.history.top(table) };
        };
        const { sealable, asides } = reissuer.offer(
          offers.filter(({ stands }) => stands).map(({ change }) => withBirth(rehome(change))),
        );
        for (const { change, locals } of offers)
          session.writer.writeLocals(rehome(change).table, change.after as Row, locals);
        for (let i = 0; i < sealable.captures.length; i += 2000)
          reissuer.push({
            ...sealable,
            captures: sealable.captures.slice(i, i + 2000),
            ...partOf(i / 2000, sealable.captures.length > i + 2000),
          });
        for (const aside of asides) reissuer.push(aside);
        for (const { change, stands } of offers) if (!stands) reissuer.push(reissuer.aside([rehome(change)], DIFFERS));
        reissuer.flush();
      },
      { signal: options.signal, prepare: enrol },
    );
    engine.member = mirror.member;
  });
}

/** A replica that has yet to migrate would bring back, as additions of its own, what the store has dropped. */
function refuseOlder({ db, replica }: Engine, store: Definition): void {
  const held = readEnrolled(db);
  if (!held?.finished || replica.schemaChanges.length > 0) return;
  const [ours, theirs] = [shapeOf(held.definition), shapeOf(store)];
  if (isAdditive(theirs, ours) || !store.lineage.some(({ layout }) => layout === held.definition.layout)) return;
  throw notMigrated(differences(ours, theirs).join('; '));
}

function partOf(part: number, more: boolean) {
  return part > 0 || more ? { part, more } : {};
}
