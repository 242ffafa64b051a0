import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect } from 'vitest';
import { useRelay } from '../stream/peer.ts';
import { type Environment, run } from './cli.ts';

export const SCHEMA = `
  CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT UNIQUE, qty INTEGER, owner INTEGER, extra);
  CREATE TABLE user (id INTEGER PRIMARY KEY);
  CREATE TABLE cache (value);
  INSERT INTO item (name, qty) VALUES ('bolt', 10);`;

export const failure = (kind: string, status = 1) => ({
  status,
  body: { error: { kind, message: expect.any(String), hint: expect.any(String) } },
});

export function useMachines() {
  const { relay, path } = useRelay();

  /** A machine with a key folder, and a place for a database whose path has a space and an accent. */
  function machine(extra: Environment = {}) {
    const folder = join(path(), 'données locales');
    mkdirSync(folder, { recursive: true });
    const file = join(folder, 'app.db');
    const env = { TIDEMARK_HOME: path(), TIDEMARK_API_KEY: relay().apiKey, ...extra };
    const cli = (command: string, ...args: string[]) => run([command, file, ...args], env);
    const json = async (command: string, ...args: string[]) => {
      const { status, stdout } = await cli(command, '--json', ...args);
      return { status, body: JSON.parse(stdout) };
    };
    function exec(sql: string): void {
      using db = new DatabaseSync(file, { timeout: 10_000 });
      db.exec(sql);
    }
    function items() {
      using db = new DatabaseSync(file, { timeout: 10_000 });
      return db.prepare('SELECT name, qty FROM item ORDER BY id').all();
    }
    return { file, env, cli, json, exec, items };
  }

  async function pair(...joinArguments: string[]) {
    const [a, b] = [machine(), machine()];
    a.exec(SCHEMA);
    const settings = ['--counter', 'item.qty', '--local', 'cache', '--reference', 'item.owner=user'];
    const init = await a.cli('init', '--relay', `${relay().url}/`, ...settings);
    expect(init).toMatchObject({ status: 0, stderr: '' });
    const { stdout: code } = await a.cli('invite');
    expect(code).toMatch(/^tmi_\S+\n$/);
    expect(await run(['join', b.file, '-', ...joinArguments], b.env, code)).toMatchObject({ status: 0, stderr: '' });
    return { a, b, init };
  }

  return { relay, path, machine, pair };
}
