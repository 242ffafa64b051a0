import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from '@tursodatabase/sync';
import { ALL_TASKS, COUNT_TASKS, GET_VERSION, INSERT_TASK, SET_VERSION, taskTable } from '../../harness/tasks.ts';
import type { Open } from '../../side-by-side/client.ts';

/** The local server answers a long poll at once, and pulling with no pause would keep it from taking pushes. */
const PULL_PAUSE_MS = 1;

export const open: Open = async ({ folder, url, invitation, mode, changed }) => {
  const db = await connect({ path: join(folder, 'app.db'), url, longPollTimeoutMs: 1000 });
  await db.exec('PRAGMA synchronous = FULL');
  if (!invitation) await db.exec(taskTable());
  let closing = false;
  let pushing = Promise.resolve();
  let queued = false;

  /** Commits that come during a push share the next one. */
  function pushSoon(): void {
    if (mode !== 'live' || queued) return;
    queued = true;
    pushing = pushing.then(() => {
      queued = false;
      return db.push();
    });
  }

  async function keepPulling(): Promise<void> {
    while (!closing) {
      if (await db.pull()) changed();
      else await sleep(PULL_PAUSE_MS);
    }
  }

  if (!invitation) pushSoon();
  await pushing;
  const pulling = mode === 'live' && invitation ? keepPulling() : undefined;
  const [insert, setVersion] = await Promise.all([db.prepare(INSERT_TASK), db.prepare(SET_VERSION)]);
  const insertAll = db.transaction(async (batch: unknown[][]) => {
    for (const values of batch) await insert.run(...values);
  });

  return {
    insert: (batch) => insertAll(batch).then(pushSoon),
    setVersion: (id, version) => setVersion.run(version, id).then(pushSoon),
    count: async () => (await db.get(COUNT_TASKS)).count,
    versionOf: async (id) => (await db.get(GET_VERSION, id))?.version,
    stored: () => db.all(ALL_TASKS),
    async close() {
      closing = true;
      await Promise.all([pushing, pulling]);
      await db.checkpoint();
      await db.close();
    },
  };
};
