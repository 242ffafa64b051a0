import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { DatabaseSync } from 'node:sqlite';
import { expect, onTestFinished, test } from 'vitest';
import { follow } from '../cli/cli.ts';
import { hasPython } from '../real/programs.ts';
import { example, execute, FROM_SOURCE, ROOT, usePrograms } from './programs.ts';

const { relay, path, env, node, cli, invitedBy } = usePrograms();

test('the demo merges offline edits, and the relay holds none of them in the clear', async () => {
  const output = await node([example('demo.js')]);
  expect(output).toContain('sync: relay-down, 3 changes wait');
  expect(output).toMatch(/(1 +Green tea +5 +3\s+){2}(2 +Coffee +8 +10\s+){2}(3 +Cocoa.*?){2}(4 +Honey.*?){2}/s);
  expect(output.match(/not found/g)).toHaveLength(3);
});

test("the README's program prints what it says", async () => {
  const [, source] = /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, 'README.md'), 'utf8'));
  const folder = path();
  mkdirSync(folder);
  writeFileSync(join(folder, 'sync.mjs'), source.replace('http://127.0.0.1:8787', relay().url));
  expect(await node(['sync.mjs'], {}, folder)).toBe(`${/console\.log.*\/\/ (.*)/.exec(source)[1]}\n`);
});

test('node:sqlite: two devices insert under one number, and both notes stay', async () => {
  const [app, a, b] = [example('node-sqlite/app.js'), path(), path()];
  await node([app, a]);
  await node([app, b, 'first'], await invitedBy(a));
  expect(await node([app, a, 'second'])).toBe('Note 1 is now note 2.\n1. first\n2. second\n');
});

test('Drizzle: a joiner does not migrate again, and `push` leaves the replica whole', async () => {
  const [app, a, b] = [example('drizzle/app.js'), path(), path()];
  await node([app, a, 'one']);
  expect(await node([app, b, 'two'], await invitedBy(a))).toBe('[ ] one\n[ ] two\n');

  using db = new DatabaseSync(b);
  const ours = db.prepare("SELECT name FROM sqlite_schema WHERE name GLOB '_tidemark_*' ORDER BY name");
  const before = ours.all();
  // This gives `push` a difference to find, and so a reason to write.
  db.exec('CREATE INDEX stray ON task (title)');
  const push = [process.execPath, join(ROOT, 'node_modules/drizzle-kit/bin.cjs'), 'push', '--force'];
  const migrate = [join(ROOT, 'client/cli/bin.ts'), 'migrate', b, '--', ...push];
  expect(await node(migrate, { DATABASE: b }, example('drizzle'))).toMatch('Changes applied');
  expect(ours.all()).toEqual(before);
  expect(db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'stray'").get()).toBeUndefined();
  await node([app, b, 'three']);
  expect(await node([app, a])).toBe('[ ] one\n[ ] two\n[ ] three\n');
});

test('Kysely: transfers add up, and the one that would overdraw is declined whole', async () => {
  const [app, a, b] = [example('kysely/app.js'), path(), path()];
  expect(await node([app, a, '10'])).toBe('checking 90, savings 10\n');
  await cli('join', b, (await cli('invite', a)).stdout);
  expect(await node([app, b, '60'])).toBe('checking 30, savings 70\n');
  expect(await node([app, a, '50'])).toMatch(/^Declined.*\nchecking 30, savings 70\n$/);
});

test.skipIf(!hasPython)('Python: a watcher sends what it commits', async () => {
  const [a, b] = [path(), path()];
  using db = new DatabaseSync(a, { timeout: 10_000 });
  db.exec("CREATE TABLE account (name TEXT PRIMARY KEY, balance); INSERT INTO account VALUES ('a', 9), ('b', 0)");
  await cli('init', a);
  await cli('join', b, (await cli('invite', a)).stdout);
  const [receiver, sender] = [a, b].map((file) => follow(['sync', file, '--watch'], env()));
  await Promise.all([receiver.next('"connected"'), sender.next('"connected"')]);
  await execute('python3', [example('python/transfer.py'), b, 'a', 'b', '4']);
  await receiver.next('"change"');
  expect(db.prepare('SELECT balance FROM account ORDER BY name').all()).toEqual([{ balance: 5 }, { balance: 4 }]);
});

test('tickets: each signed-in user gets one store, with no API key on the device', async () => {
  const backend = spawn(process.execPath, [...FROM_SOURCE, example('tickets/backend.js')], { env: env({ PORT: 0 }) });
  onTestFinished(() => void backend.kill());
  const [url] = await once(createInterface(backend.stdout), 'line');
  const app = (token: string) => node([example('tickets/app.js'), path(), url, token], { TIDEMARK_API_KEY: '' });
  for (const token of ['ada-token', 'grace-token']) expect(await app(token)).toMatch(/^tmi_/);
  await expect(app('ada-token')).rejects.toThrow('store-exists');
  await expect(app('unknown')).rejects.toThrow('Sign in first');
  expect((await cli('admin', 'stores', 'list')).stdout.match(/user-\w+/g).sort()).toEqual(['user-ada', 'user-grace']);
});
