import { join } from 'node:path';
import { batchWriter, type Database, type Driver, openDatabase } from '../harness/sqlite.ts';
import { ALL_TASKS, COUNT_TASKS, GET_VERSION, INSERT_TASK, SET_VERSION, taskTable } from '../harness/tasks.ts';
import type { Client, Open, Opening } from './client.ts';

export function openFile({ folder, variant }: Opening): Database {
  return openDatabase(join(folder, 'app.db'), variant as Driver);
}

/** The application's SQL, which is the same with Tidemark and without. */
export function sqlClient(db: Database): Client {
  const [setVersion, getVersion, count] = [SET_VERSION, GET_VERSION, COUNT_TASKS].map((sql) => db.prepare(sql));
  return {
    insert: batchWriter(db, INSERT_TASK),
    setVersion: (id, version) => void setVersion.run(version, id),
    count: () => count.get()?.count as number,
    versionOf: (id) => getVersion.get(id)?.version as number | undefined,
    stored: () => db.prepare(ALL_TASKS).all(),
    close: () => db.close(),
  };
}

export const open: Open = (opening) => {
  const db = openFile(opening);
  db.exec(taskTable());
  return sqlClient(db);
};
