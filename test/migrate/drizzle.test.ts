import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { drizzle } from 'drizzle-orm/better-sqlite3';
import { migrate } from 'drizzle-orm/better-sqlite3/migrator';
import { beforeAll, expect, test } from 'vitest';
import { lost, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const IMPORTS = "import { integer, sqliteTable, text } from 'drizzle-orm/sqlite-core';";
const ID = 'id: integer().primaryKey({ autoIncrement: true })';
const VERSIONS = [
  `export const task = sqliteTable('task', { ${ID}, title: text(), views: integer().default(0) });
  export const step = sqliteTable('step', { ${ID}, task: integer().references(() => task.id), note: text() });`,
  // drizzle-kit rebuilds task, drops a column of step, and adds a table and a unique index.
  `export const task = sqliteTable('task', { ${ID}, title: text().notNull(), views: integer().notNull().default(0) });
  export const step = sqliteTable('step', { ${ID}, task: integer().references(() => task.id) });
  export const label = sqliteTable('label', { ${ID}, name: text().unique() });`,
];
/** A custom migration, which follows those. */
const SEED = `UPDATE task SET title = json_extract(title, '$.text');--> statement-breakpoint
  INSERT INTO task(id, title) VALUES (100, 'Inbox');--> statement-breakpoint
  INSERT INTO label(name) VALUES ('urgent');`;
const folderOf = (version) => join(cluster.folder, `version-${version}`);

beforeAll(() => {
  const cwd = join(cluster.folder, 'app');
  mkdirSync(cwd);
  symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  [...VERSIONS, VERSIONS[1]].forEach((schema, i) => {
    writeFileSync(join(cwd, 'schema.ts'), `${IMPORTS}\n${schema}`);
    const options = [
      'generate',
      '--dialect=sqlite',
      '--schema=schema.ts',
      '--out=out',
      ...(i === 2 ? ['--custom'] : []),
    ];
    execFileSync(process.execPath, [resolve('node_modules/drizzle-kit/bin.cjs'), ...options], { cwd });
    const file = readdirSync(join(cwd, 'out')).find((name) => name.startsWith(`000${i}`));
    const backfill = '--> statement-breakpoint\nUPDATE task SET views = views + 1000;';
    if (i > 0) writeFileSync(join(cwd, 'out', file), i === 2 ? `\n${SEED}` : backfill, { flag: 'a' });
    cpSync(join(cwd, 'out'), folderOf(i + 1), { recursive: true });
  });
});

const tool = (peer, version) => () => migrate(drizzle(peer.db), { migrationsFolder: folderOf(version) });

/** Starts them all at once, and returns what `migrate` told each. */
async function startProcesses(peer, count) {
  const program = new URL('drizzle-app.ts', import.meta.url);
  const all = Array.from({ length: count }, () =>
    fork(program, [peer.path, peer.options.keys, folderOf(2)], { execArgv: [] }),
  );
  const answer = (child) => Promise.race([once(child, 'message'), once(child, 'close')]).then(([value]) => value);
  await Promise.all(all.map(answer));
  const answers = all.map(answer);
  for (const child of all) child.send('start');
  return Promise.all(answers);
}

test('twenty processes start at once, and one of them migrates', { timeout: 180_000 }, async () => {
  const a = cluster.peer({ driver: 'better-sqlite3' });
  tool(a, 1)();
  a.exec("INSERT INTO task(title) VALUES ('first'); INSERT INTO step(task) VALUES (1)");
  await cluster.create(a, { counters: ['task.views'] });
  const b = cluster.peer({ driver: 'better-sqlite3' });
  await cluster.join(a, b, { migrate: tool(b, 1) });
  b.exec("PRAGMA foreign_keys = OFF; INSERT INTO task(title) VALUES ('other')");
  await b.store.migrate(tool(b, 2));

  const answers = await startProcesses(a, 20);
  expect(answers.sort()).toEqual([...Array(19).fill(false), true]);
  const c = await cluster.settle([a, b]);
  expect(b.rows('SELECT title, count(*), sum(views) FROM task GROUP BY 1')).toEqual([
    ['first', 1, 1060],
    ['other', 1, 1000],
    ['started', 60, 0],
  ]);
  expect(b.rows('SELECT * FROM step')).toEqual([[1, 1]]);
  expect(lost(a)).toEqual([]);
  for (const peer of [a, b, c]) {
    expect(await peer.store.migrate(tool(peer, 2))).toMatchObject({ changed: false });
    expect(peer.rows('SELECT count(*) FROM __drizzle_migrations')).toEqual([[2]]);
  }
});

test('a custom migration with seeds runs on a replica that has synced since the first one ran it', async () => {
  const [a, b] = [1, 2].map(() => cluster.peer({ driver: 'better-sqlite3' }));
  tool(a, 2)();
  a.exec(`INSERT INTO task(title) VALUES ('{"text": "first"}')`);
  await cluster.create(a);
  await cluster.join(a, b);
  await a.store.migrate(tool(a, 3));
  a.exec("INSERT INTO step(task) VALUES (100); UPDATE task SET title = 'In' WHERE id = 100");
  await a.sync();
  b.exec(`INSERT INTO task(title) VALUES ('{"text": "other"}')`);
  await b.store.sync();
  await b.store.migrate(tool(b, 2));
  await b.store.migrate(tool(b, 3));
  await cluster.settle([b, a]);
  expect(b.rows('SELECT title FROM task ORDER BY 1').flat()).toEqual(['In', 'first', 'other']);
  expect(b.rows('SELECT title, name FROM step JOIN task ON task.id = task, label')).toEqual([['In', 'urgent']]);
  expect(lost(a)).toEqual([]);
});
