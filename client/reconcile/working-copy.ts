import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { forgetUnlinked } from '../apply/links.ts';
import { lastLogId } from '../capture/log.ts';
import { withScratch } from '../checkpoint/scratch.ts';
import type { Engine } from '../replica/engine.ts';
import { readState } from '../replica/state.ts';
import type { CallOptions } from '../sync/link.ts';
import { Mirror, openMirrorFile } from './mirror.ts';

/** Runs `work` on a scratch copy of the file, taken when all its writes are sealed. */
export function withCopy<T>(engine: Engine, options: CallOptions, work: (copy: Mirror) => Promise<T>): Promise<T> {
  return withScratch(engine.db.path, async (folder) => {
    const path = join(folder, 'copy');
    for (; ; rmSync(path)) {
      await engine.afterSealing(() => {}, options);
      await engine.environment.whenFree(() => engine.db.run('VACUUM INTO ?', [path]), options.signal);
      const db = openMirrorFile(engine, path);
      try {
        // The copy and the file would each seal a write that slipped in, and might not agree on its id.
        if (lastLogId(db) !== 0n || readState(db).migrating) continue;
        if (engine.member.horizon > 0) forgetUnlinked(db);
        return await work(new Mirror(engine, db, engine.member, folder, options));
      } finally {
        db.close();
      }
    }
  });
}
