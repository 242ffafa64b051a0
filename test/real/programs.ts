// Other programs that write to a replica's file, each with its own build of SQLite.
import { execFileSync, spawnSync } from 'node:child_process';

/** TIDEMARK_TEST_SQLITE names another shell, such as that of SQLite 3.37, the oldest that capture supports. */
const SHELL = process.env.TIDEMARK_TEST_SQLITE ?? 'sqlite3';
const runs = (program) => spawnSync(program, ['--version']).status === 0;

export const hasShell = runs(SHELL);
export const hasPython = runs('python3');

export function shell({ path }, sql) {
  execFileSync(SHELL, ['-batch', '-bail', '-cmd', '.timeout 30000', path], { input: `${sql};` });
}

/** The script has the connection as `db`, with foreign keys on. */
export function python({ path }, script) {
  const input = `import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], timeout=30)\ndb.execute('PRAGMA foreign_keys = ON')\n${script}\ndb.commit()`;
  execFileSync('python3', ['-', path], { input });
}
