import { rmSync } from 'node:fs';
import { TidemarkError } from '../../protocol/errors.ts';
import { lockPath } from '../migrate/lock.ts';
import { readSchema } from '../schema/schema.ts';
import type { Connection } from '../sqlite/connection.ts';
import type { Environment } from './environment.ts';
import { uninstall } from './install.ts';
import { changesIn } from './replica.ts';
import { type Enrolled, isUnrecorded, readEnrolled, readState } from './state.ts';
import { countUnsent } from './status.ts';

export interface DetachOptions {
  /** Goes ahead though writes are unsent. They stay in this file, and reach no other. */
  force?: boolean;
}

function unsentChanges(db: Connection, enrolled: Enrolled): string[] {
  const { settings, members } = enrolled.definition;
  const state = readState(db);
  if (state.migrating || isUnrecorded(state)) return ['a migration has yet to be compared with the stream'];
  const schema = readSchema(db, settings, members);
  // Without its extension, the tables that a virtual table keeps for itself look like new ones.
  const virtual = schema.objects.filter(({ sql }) => /^CREATE VIRTUAL/i.test(sql));
  const unsynced = schema.unsynced.filter((table) => !virtual.some(({ name }) => table.name.startsWith(`${name}_`)));
  return changesIn(db, { ...schema, unsynced }, enrolled);
}

/** Removes all of Tidemark from the file. The device's key file stays, since a copy of the database may use it. */
export async function detachFile({ db, whenFree }: Environment, { force = false }: DetachOptions): Promise<void> {
  await whenFree(() =>
    db.transaction('BEGIN IMMEDIATE', () => {
      const enrolled = readEnrolled(db);
      if (!enrolled)
        throw new TidemarkError('not-synced', `${db.path} is not a replica.`, { hint: 'There is nothing to detach.' });
      const unsent = enrolled.finished && !force ? countUnsent(db) : 0;
      if (unsent > 0)
        throw new TidemarkError('unsent', `${db.path} has ${unsent} unsent ${unsent === 1 ? 'change' : 'changes'}.`);
      const [change] = enrolled.finished && !force ? unsentChanges(db, enrolled) : [];
      if (change) throw new TidemarkError('unsent', `${db.path} may have writes that were not captured: ${change}.`);
      uninstall(db);
    }),
  );
  rmSync(lockPath(db.path), { force: true });
}
