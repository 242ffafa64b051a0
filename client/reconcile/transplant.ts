import { TidemarkError } from '../../protocol/errors.ts';
import type { Writer } from '../apply/writer.ts';
import type { Effect } from '../capture/net.ts';
import { raiseSequences } from '../checkpoint/restore.ts';
import { STREAM_TABLES, startCapture } from '../replica/install.ts';
import type { Session } from '../replica/session.ts';
import { addMembers, enrolledOf, membershipOf, readState, updateEnrolled } from '../replica/state.ts';
import { assignIds, memberNames } from '../schema/definition.ts';
import { readSchema } from '../schema/schema.ts';
import { foldCase, type Row } from '../sqlite/value.ts';
import { diff, viewOf, withLive } from './diff.ts';
import type { Mirror } from './mirror.ts';

const BATCH_EFFECTS = 1000;

/** For each table that both have, the effects that turn the file's committed rows into the mirror's. */
export function compare<T>(
  { db, schema }: Pick<Session, 'db' | 'schema'>,
  mirror: Mirror,
  use: (effects: Iterable<Effect>) => T,
): T {
  function* effects() {
    for (const table of schema.tables) {
      const theirs = mirror.replica.schema.byName.get(foldCase(table.name));
      if (theirs) yield* diff(mirror.db, table, viewOf('live', table), viewOf('main', theirs, table));
    }
  }
  return withLive(mirror.db, db.path, () => use(effects()));
}

interface Taking {
  /** Sees each effect first. */
  observe?(effect: Effect): void;
  /** True if the store's row of this name is another row, which only shares its number with the file's. */
  isStranger?(name: string): boolean;
}

/** Makes the file's rows the mirror's, writing only those that differ. */
export function takeRows(session: Session, mirror: Mirror, { observe, isStranger }: Taking = {}): void {
  const { writer } = session;
  // A row can be in the way of another's unique value until its own turn comes, so it leaves and comes back at the end.
  const blocked: { effect: Effect; locals?: Row }[] = [];
  const put = (effects: Effect[]) => {
    if (!writer.write(effects)) return;
    for (const effect of effects) {
      const { table, before, after } = effect;
      if (!writer.write([effect])) continue;
      const current = before && writer.rows(table).read(before);
      const locals = current ? writer.rows(table).readLocals(current) : undefined;
      if (current) writer.write([{ ...effect, after: null }]);
      const whole = after?.map((value, i) => (value === undefined ? current?.[i] : value)) ?? null;
      blocked.push({ effect: { ...effect, before: null, after: whole }, locals });
    }
  };
  compare(session, mirror, (effects) => {
    let batch: Effect[] = [];
    for (const effect of effects) {
      observe?.(effect);
      if (effect.before && effect.after && isStranger?.(effect.name)) {
        batch.push({ ...effect, after: null }, { ...effect, before: null });
      } else batch.push(effect);
      if (batch.length < BATCH_EFFECTS) continue;
      put(batch);
      batch = [];
    }
    put(batch);
  });
  for (const { effect, locals } of blocked) putBack(writer, effect, locals);
}

function putBack(writer: Writer, effect: Effect, locals: Row | undefined): void {
  const refusal = writer.write([effect]);
  if (refusal) throw new TidemarkError('database', `A row of the store does not fit this file. ${refusal.reason}`);
  writer.writeLocals(effect.table, effect.after as Row, locals);
}

/**
 * Gives the file the mirror's cursor and bookkeeping, after {@link takeRows}. `change` edits the outbox meanwhile. The
 * log must be empty, since tables can get other ids.
 */
export function takeBookkeeping(session: Session, mirror: Mirror, change: () => void): Session {
  const { db, state, definition } = session;
  const { store } = enrolledOf(mirror.db);
  return session.reopen(() => {
    for (const name of Object.keys(STREAM_TABLES)) {
      db.run(`DELETE FROM ${name}`);
      const sql = `SELECT * FROM ${name}`;
      for (const row of mirror.db.rows(sql, [], (_, i) => [`${sql} LIMIT 1 OFFSET ?`, [BigInt(i)]])) {
        db.run(`INSERT INTO ${name} VALUES (${row.map(() => '?')})`, row);
      }
    }
    db.run('DELETE FROM _tidemark_member');
    addMembers(db, mirror.member.membership());
    const members = assignIds(memberNames(definition), store.members);
    const { relay, deviceId } = mirror.member;
    // A reseeded stream counts from 1 again.
    if (state.membership !== membershipOf(mirror.member)) state.rejectedSeq = 0;
    state.membership = membershipOf(mirror.member);
    updateEnrolled(db, { relay, deviceId, store, definition: { ...definition, members } });
    const schema = readSchema(db, definition.settings, members);
    startCapture(db, schema);
    raiseSequences(db, schema);
    const { seq, hash, sequencedClock, checkpointSeq, backlog } = readState(mirror.db);
    const clock = Math.max(state.clock, sequencedClock);
    Object.assign(state, { seq, hash, head: seq, sequencedClock, clock, checkpointSeq, backlog, schema: 'current' });
    state.partialSeq = definition.layout === store.layout ? 0 : Math.min(state.partialSeq || 1, seq);
    change();
  });
}
