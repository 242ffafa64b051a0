import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { type Environment, follow, run, start } from './cli.ts';
import { failure, SCHEMA, useMachines } from './machines.ts';

const { relay, path, machine, pair } = useMachines();

test('two machines sync, see a conflict with its exact values, and settle it', async () => {
  const { a, b, init } = await pair();
  expect(init.stdout).toMatch(/item +id .*qty is a counter.*cache +declared local.*\ntmi_\S+\n$/s);
  a.exec("UPDATE item SET qty = qty - 1, name = 'a' || char(27), extra = 9223372036854775807");
  b.exec("UPDATE item SET qty = qty - 2, name = 'b', extra = x'00ff'");
  expect((await a.json('status')).body).toMatchObject({ unsent: 1, conflicts: 0 });
  for (const { cli } of [a, b, a]) expect((await cli('sync')).status).toBe(0);
  expect([a.items(), b.items()]).toEqual([[{ name: 'b', qty: 7 }], [{ name: 'b', qty: 7 }]]);

  const [conflict] = (await a.json('conflicts')).body;
  expect(conflict.changes).toMatchObject([
    { lost: { name: 'a\x1b', extra: { $integer: '9223372036854775807' } }, kept: { extra: { $blob: '00ff' } } },
  ]);
  expect((await b.cli('conflicts')).stdout).toMatch(/name +'a\\u001b' +'b'\n/);
  expect(await a.json('conflicts', '--retry', conflict.id)).toMatchObject({ status: 0, body: { applied: 1 } });
  expect(await a.json('conflicts', '--dismiss', conflict.id)).toEqual(failure('no-such-conflict'));
  for (const { cli } of [a, b]) await cli('sync');
  expect(b.items()).toEqual([{ name: 'a\x1b', qty: 7 }]);
  expect((await b.cli('status')).stdout).toMatch(/Unsent +0 row changes\n.*Conflicts +0\n/s);
  expect(readdirSync(dirname(b.file))).toEqual(['app.db']);
});

test('a retry takes values, as an argument or from standard input, and refuses wrong ones', async () => {
  const { a, b } = await pair();
  a.exec("INSERT INTO item (name) VALUES ('nut')");
  b.exec("BEGIN; UPDATE item SET qty = 9; INSERT INTO item (name, qty) VALUES ('nut', 1); COMMIT");
  for (const { cli } of [a, b]) await cli('sync');
  const [{ id }] = (await b.json('conflicts')).body;
  const wrong = ['{', '[1]', '{"name": "x"}', '[null, {"nmae": "x"}]', '[null, {"extra": {"$blob": "0g"}}]'];
  for (const json of wrong)
    expect(await b.json('conflicts', '--retry', id, '--values', json)).toEqual(failure('usage', 2));
  expect(await b.json('conflicts', '--values', '{}')).toEqual(failure('usage', 2));
  const values = '[null, {"name": "washer", "qty": 9007199254740993, "extra": {"$blob": "00FF"}}]';
  expect(await run(['conflicts', b.file, '--retry', id, '--values', '-'], b.env, values)).toMatchObject({ status: 0 });
  for (const { cli } of [b, a]) await cli('sync');
  using db = new DatabaseSync(a.file);
  const rows = db.prepare("SELECT concat_ws(' ', name, qty, quote(extra)) AS row FROM item ORDER BY id").all();
  expect(rows.map(({ row }) => row)).toEqual(['bolt 9 NULL', 'nut NULL', "washer 9007199254740993 X'00FF'"]);
});

test('an init whose output nobody reads prints the recovery code when it is run again, and only then', async () => {
  const [a, b] = [machine(), machine()];
  a.exec(SCHEMA);
  const unread = start(['init', a.file, '--relay', relay().url], a.env);
  unread.stdout.destroy();
  await once(unread, 'exit');
  expect((await a.cli('sync')).status).toBe(0);
  const { status, body } = await a.json('init', '--relay', relay().url);
  expect([status, readdirSync(join(a.env.TIDEMARK_HOME, 'pending'))]).toEqual([0, []]);
  expect((await b.cli('join', body.recoveryCode)).status).toBe(0);
  expect(await a.json('init', '--relay', relay().url)).toEqual(failure('already-synced'));
});

test('so does a revoke that has cancelled the recovery code', async () => {
  const [a, b, c] = [machine(), machine(), machine()];
  a.exec(SCHEMA);
  const { recoveryCode } = (await a.json('init', '--relay', relay().url)).body;
  const { device } = (await b.json('join', recoveryCode)).body;
  const unread = start(['revoke', a.file, device], a.env);
  unread.stdout.destroy();
  await once(unread, 'exit');
  expect((await b.json('sync')).body.error.kind).toBe('revoked');
  const { body } = await a.json('revoke', device);
  expect((await c.cli('join', body.recoveryCode)).status).toBe(0);
  expect(await a.json('revoke', device)).toEqual({ status: 0, body: { device, epoch: 2, cancelledInvites: 0 } });
});

test('a watcher takes and sends writes, and stops with an error when its device is revoked', async () => {
  const { a, b } = await pair('--device-name', 'server');
  const [first, second] = [a, b].map(({ file, env }) => follow(['sync', file, '--watch'], env));
  await Promise.all([first.next('"connected"'), second.next('"connected"')]);
  b.exec("INSERT INTO item (name) VALUES ('nut')");
  expect(await first.next('"change"')).toEqual({ event: 'change', tables: ['item'] });

  const { body: devices } = await a.json('devices');
  expect(devices).toMatchObject([{ self: true }, { self: false, name: 'server' }]);
  expect((await a.cli('revoke', devices[1].id)).status).toBe(0);
  expect(await second.next('{"error"')).toEqual(failure('revoked').body);
  expect(await b.json('sync')).toMatchObject(failure('revoked'));
  first.interrupt();
  expect(await Promise.all([first.closed, second.closed])).toEqual([0, 1]);
});

test('an ephemeral device outlives single commands', async () => {
  const { a, b } = await pair('--ephemeral');
  expect((await b.cli('sync')).status).toBe(0);
  expect((await a.json('devices')).body).toHaveLength(2);
});

test('an ephemeral device that joins to watch sends its last writes, and retires', async () => {
  const [a, b] = [machine(), machine()];
  a.exec(SCHEMA);
  await a.cli('init', '--relay', relay().url);
  const watcher = follow(['join', b.file, (await a.cli('invite')).stdout, '--ephemeral', '--watch'], b.env);
  await watcher.next('"connected"');
  b.exec("INSERT INTO item (name) VALUES ('last words')");
  watcher.interrupt();
  expect(await watcher.closed).toBe(0);
  await a.cli('sync');
  expect(a.items()).toHaveLength(2);
  expect((await a.json('devices')).body).toHaveLength(1);
});

test('check says how tables would sync, and leaves the bytes alone', async () => {
  const a = machine();
  a.exec(SCHEMA);
  const before = readFileSync(a.file);
  const { stdout } = await a.cli('check', '--local', 'cache');
  expect(stdout).toMatch(/can conflict on UNIQUE.*declared local.*--counter item\.qty/s);
  expect(readFileSync(a.file).equals(before)).toBe(true);
});

test('bad input fails by kind, and leaves no file', async () => {
  const a = machine({ TIDEMARK_RELAY: relay().url });
  expect(await a.json('init')).toEqual(failure('not-sqlite'));
  expect(await a.json('join', 'tmi_mistyped')).toEqual(failure('bad-code'));
  expect(existsSync(a.file)).toBe(false);
  writeFileSync(a.file, 'Not a database, though long enough to have the header of one.'.repeat(9));
  for (const command of ['init', 'check']) expect(await a.json(command)).toEqual(failure('not-sqlite'));

  const b = machine({ TIDEMARK_API_KEY: undefined });
  b.exec(SCHEMA);
  expect(await b.json('init', '--relay', relay().url)).toEqual(failure('unauthorized'));
  expect(await b.cli('sync')).toEqual({
    status: 1,
    stdout: '',
    stderr: expect.stringMatching(/^error \(not-synced\): .*\n.*tidemark init.*\n$/),
  });
});

test.each([
  [['frobnicate']],
  [[]],
  [['init', 'app.db']],
  [['conflicts', 'app.db', '--partial']],
  [['admin', 'whoami']],
  [['migrate', 'app.db']],
])('the arguments %j are wrong usage', async (args) => {
  const { status, stdout } = await run([...args, '--json'], {});
  expect({ status, body: JSON.parse(stdout) }).toEqual(failure('usage', 2));
});

test('every command has help with an example, and a section in the manual', async () => {
  const { stdout } = await run(['--help'], {});
  const names = [...stdout.matchAll(/^ {2}(?!help)([a-z]+) /gm)].map(([, name]) => name);
  const manual = readFileSync(join(import.meta.dirname, '../../docs/cli.md'), 'utf8');
  expect(names).toContain('sync');
  for (const name of names) {
    const help = await run([name, '--help'], {});
    expect(help).toMatchObject({ status: 0, stdout: expect.stringMatching(`Examples?:\n.*tidemark ${name}`) });
    expect(manual).toContain(`## ${name}\n`);
  }
});

test('an operator makes an account, whose ticket makes a store that it can suspend and delete', async () => {
  const admin = async (key: Environment, ...args: string[]) =>
    JSON.parse((await run(['admin', ...args, '--json'], { TIDEMARK_RELAY: relay().url, ...key })).stdout);
  const account = await admin(
    { TIDEMARK_ADMIN_KEY: relay().apiKey },
    'accounts',
    'create',
    'acme',
    '--max-stores',
    '3',
  );
  const key = { TIDEMARK_API_KEY: account.apiKey };
  expect(await admin(key, 'whoami')).toMatchObject({ name: 'acme', maxStores: 3 });
  expect(await admin(key, 'accounts', 'list')).toEqual(failure('forbidden').body);
  const { ticket, store } = await admin(key, 'ticket', 'user-1', '--expires', '5m');

  const a = machine({ TIDEMARK_API_KEY: undefined });
  a.exec(SCHEMA);
  expect((await a.json('init', '--relay', relay().url, '--ticket', ticket)).body).toMatchObject({ store });
  expect(await admin(key, 'stores', 'list')).toMatchObject([{ id: store, name: 'user-1' }]);
  await admin(key, 'stores', 'suspend', store);
  expect(await a.json('sync')).toMatchObject(failure('suspended'));
  await admin(key, 'stores', 'delete', store);
  expect(await a.json('sync')).toMatchObject(failure('relay-rolled-back'));

  const [{ id }] = await admin(key, 'keys', 'list');
  await admin(key, 'keys', 'revoke', id);
  expect(await admin(key, 'whoami')).toEqual(failure('unauthorized').body);
});

test('a local relay serves until Ctrl-C, and a replica keeps its writes while it is down', async () => {
  const local = follow(['relay', '--port', '0', '--data', path()], {});
  const { url, keyFile } = await local.next('"url"');
  const a = machine({ TIDEMARK_API_KEY: readFileSync(keyFile, 'utf8') });
  a.exec(SCHEMA);
  expect((await a.cli('init', '--relay', url)).status).toBe(0);
  local.interrupt();
  expect(await local.closed).toBe(0);
  a.exec('UPDATE item SET qty = 0');
  expect(await a.json('sync')).toMatchObject(failure('relay-down'));
  expect(await a.json('status')).toMatchObject({ status: 0, body: { unsent: 1 } });
});
