import { rmSync, writeFileSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { run } from './cli.ts';
import { failure, SCHEMA, useMachines } from './machines.ts';

const { relay, path, machine, pair } = useMachines();

/** A migration tool that runs its SQL, and prints its other arguments. */
const TOOL = `const [file, sql, ...rest] = process.argv.slice(1);
  new (require('node:sqlite').DatabaseSync)(file).exec(sql); console.log(...rest)`;
const tool = ({ file }, ...args: string[]) => ['--', process.execPath, '-e', TOOL, file, ...args];

test('migrate runs a tool with no shell, and a write to the column that it drops shows as a conflict', async () => {
  const { a, b } = await pair();
  const sql = 'ALTER TABLE item DROP COLUMN extra';
  b.exec("UPDATE item SET extra = 'late'");
  expect(await a.cli('migrate', ...tool(a, sql, '--json', '$HOME'))).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^--json \$HOME\nMigrated/),
  });
  await a.cli('sync');
  expect(await b.json('sync')).toMatchObject(failure('schema-ahead'));
  expect(await b.json('migrate', ...tool(b, sql, 'noise'))).toEqual({ status: 0, body: { changed: true } });
  expect((await b.cli('sync')).status).toBe(0);
  expect((await b.cli('conflicts')).stdout).toMatch(/no-place.*update item, id = 1 +extra +'late' +\(no place\)/s);
});

test('a file that has lost its keys and missed a migration runs the tool as it joins again', async () => {
  const { a, b } = await pair();
  const sql = 'ALTER TABLE item DROP COLUMN extra';
  await a.cli('migrate', ...tool(a, sql));
  await a.cli('sync');
  b.exec('UPDATE item SET qty = qty - 1');
  rmSync(b.env.TIDEMARK_HOME, { recursive: true });
  const { code } = (await a.json('invite')).body;
  expect(await b.json('join', code)).toEqual(failure('schema-ahead'));
  for (const wrong of [['true'], ['--local', 'cache']])
    expect(await b.json('join', code, ...wrong)).toEqual(failure('usage', 2));
  expect(await b.json('join', code, ...tool(b, sql))).toMatchObject({ status: 0, body: { unsent: 0, conflicts: 0 } });
  await a.cli('sync');
  expect(a.items()).toEqual([{ name: 'bolt', qty: 9 }]);
});

test('a tool that fails or is missing fails the command, and capture goes on', async () => {
  const a = machine();
  a.exec(SCHEMA);
  await a.cli('init', '--relay', relay().url);
  expect(await a.json('migrate', ...tool(a, 'NOT SQL'))).toEqual(failure('tool-failed'));
  expect(await a.json('migrate', '--', 'no-such-tool')).toEqual(failure('tool-failed'));
  a.exec('UPDATE item SET qty = 0');
  expect((await a.json('status')).body).toMatchObject({ unsent: 1 });
});

test('verify finds a change that was not captured, and repairs it', async () => {
  const { a } = await pair();
  expect(await a.json('verify')).toMatchObject({ status: 0, body: { count: 0 } });
  a.exec("UPDATE item SET name = 'bent'; DELETE FROM _tidemark_log");
  expect(await a.cli('verify')).toEqual({
    status: 1,
    stdout: expect.stringMatching(/item, id = 1 +name +'bent' +'bolt'/),
    stderr: expect.stringContaining('--repair'),
  });
  expect(await a.json('verify', '--repair')).toMatchObject({ status: 0, body: { count: 1, repaired: true } });
  expect(a.items()).toEqual([{ name: 'bolt', qty: 10 }]);
  expect((await a.cli('conflicts')).stdout).toContain("'bent'");
});

test('a store that the relay lost is reseeded with a ticket, and checkpointed', async () => {
  const { a, b } = await pair();
  // A reseed keeps the devices that its owner has heard of.
  await a.cli('sync');
  const { store } = (await a.json('status')).body;
  const admin = (...args: string[]) => run(['admin', '--relay', relay().url, ...args], a.env);
  await admin('stores', 'delete', store);
  b.exec("UPDATE item SET name = 'kept'");
  const { stdout: ticket } = await admin('ticket', 'again', '--store', store);
  const reseed = await run(['reseed', a.file, '--ticket', '-'], { TIDEMARK_HOME: a.env.TIDEMARK_HOME }, ticket);
  expect(reseed).toMatchObject({ status: 0, stderr: '' });
  expect((await b.cli('sync')).status).toBe(0);
  expect(await a.json('checkpoint')).toEqual({ status: 0, body: { seq: expect.any(Number) } });
  expect(a.items()).toEqual([{ name: 'kept', qty: 10 }]);
});

test('detach needs no keys, and refuses unsent writes unless it is forced', async () => {
  const a = machine();
  a.exec(SCHEMA);
  await a.cli('init', '--relay', relay().url);
  a.exec('UPDATE item SET qty = 0');
  a.env.TIDEMARK_HOME = path();
  expect(await a.json('detach')).toEqual(failure('unsent'));
  expect((await a.cli('detach', '--force')).status).toBe(0);
  using db = new DatabaseSync(a.file);
  expect(db.prepare("SELECT name FROM sqlite_schema WHERE sql LIKE '%tidemark%'").all()).toEqual([]);
  expect(a.items()).toEqual([{ name: 'bolt', qty: 0 }]);
});

test("--setup supplies a schema's function, and each failure names what is lacking", async () => {
  const a = machine({ TIDEMARK_RELAY: relay().url });
  using db = new DatabaseSync(a.file);
  db.function('slug', { deterministic: true }, (text) => text);
  db.exec('CREATE TABLE page (title TEXT); CREATE UNIQUE INDEX page_slug ON page (slug(title))');
  const module = (source: string) => {
    const file = `${path()} é.mjs`;
    writeFileSync(file, source);
    return file;
  };
  const refusal = async (...args: string[]) => (await a.cli('init', ...args)).stderr;
  expect(await refusal()).toMatch(/setup-needed.*function slug.*--setup FILE/s);
  expect(await refusal('--setup', module('export const setup = 1'))).toMatch(/settings.*default export/);
  expect(await refusal('--extension', 'missing.so')).toMatch(/settings.*missing\.so/);
  const setup = module("export default (db) => db.function('slug', { deterministic: true }, (text) => text)");
  expect(await a.cli('init', '--setup', setup)).toMatchObject({ status: 0 });
});
