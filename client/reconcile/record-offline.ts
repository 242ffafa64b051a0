/** A change of schema outside `migrate` is usually measured against the stream. After the relay's loss there is none. */

import { join } from 'node:path';
import { createMissing } from '../checkpoint/restore.ts';
import { withScratch } from '../checkpoint/scratch.ts';
import { sealBystanders } from '../migrate/bystanders.ts';
import { recordFromLog } from '../migrate/outside.ts';
import { isInterruptedRun, recordChange } from '../migrate/record.ts';
import type { Engine } from '../replica/engine.ts';
import { uncaptured } from '../replica/install.ts';
import { enrolledOf } from '../replica/state.ts';
import { readSchema } from '../schema/schema.ts';
import type { Table } from '../schema/table.ts';
import type { CallOptions } from '../sync/link.ts';
import { openMirrorFile } from './mirror.ts';

/** Where the log is not enough, records it as a migration that says where capture may have missed writes, and leaves finding those to the recovery. */
export async function recordOffline(engine: Engine, options: CallOptions): Promise<void> {
  const { db } = engine;
  await withScratch(db.path, (folder) =>
    engine.transact((state, open) => {
      if (recordFromLog(engine, state, open)) return;
      const { definition } = enrolledOf(db);
      const earlier = openMirrorFile(engine, join(folder, `earlier-${definition.layout}`));
      try {
        createMissing(earlier, definition.objects);
        const schema = readSchema(earlier, definition.settings, definition.members);
        const unwatched = uncaptured(db, schema);
        const ordinary = !isInterruptedRun(db, state);
        const doubts = (table?: Table) => !ordinary || !table || unwatched.includes(table);
        const doubted = Object.fromEntries(
          schema.tables.filter(doubts).map(({ name, columns }) => [name, columns.map((column) => column.name)]),
        );
        sealBystanders(engine, schema, state);
        if (recordChange({ db, state, open, earlier, schema, ordinary, skips: () => true, doubts })) return;
        if (Object.keys(doubted).length === 0) return;
        const migration = { from: definition, to: definition, renames: [], ordinary, replaced: [], seen: {}, doubted };
        open().seal([{ tag: 0, captures: [], migration }]);
        state.schema = 'migrated';
      } finally {
        earlier.close();
      }
    }, options),
  );
}
