// The standard rows. Each follows from its index alone, so any process can make, or check, any of them.
import { hash } from 'node:crypto';

export type Task = [
  id: string,
  title: string,
  body: string,
  status: string,
  owner: string,
  priority: number,
  created: number,
  version: number,
];

export const COLUMNS = ['id', 'title', 'body', 'status', 'owner', 'priority', 'created', 'version'] as const;

export const taskTable = (keyType = 'TEXT') => `CREATE TABLE IF NOT EXISTS task(id ${keyType} PRIMARY KEY, title TEXT,
  body TEXT, status TEXT, owner TEXT, priority INTEGER, created INTEGER, version INTEGER)`;
export const INSERT_TASK = 'INSERT INTO task VALUES (?, ?, ?, ?, ?, ?, ?, ?)';
export const SET_VERSION = 'UPDATE task SET version = ? WHERE id = ?';
export const GET_VERSION = 'SELECT version FROM task WHERE id = ?';
export const COUNT_TASKS = 'SELECT count(*) AS count FROM task';
export const ALL_TASKS = 'SELECT * FROM task';

const STATUSES = ['open', 'active', 'blocked', 'review', 'done'];
/** Each letter about as often as English has it. */
const LETTERS = 'eeeeeeeeeeeetttttttttaaaaaaaaooooooooiiiiiiinnnnnnnsssssshhhhhhrrrrrrddddllllcccuuummwwffggyyppbvk';

/** Whole numbers below a bound, the same for the same seed. */
export function randomFrom(seed: string): (bound: number) => number {
  let state = hash('sha256', seed, 'buffer').readUInt32BE() || 1;
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * bound);
  };
}

const VOCABULARY = Array.from({ length: 2000 }, (_, index) => {
  const random = randomFrom(`word ${index}`);
  return Array.from({ length: 2 + random(8) }, () => LETTERS[random(LETTERS.length)]).join('');
});

/** Some words are far more common than others, so the text compresses about as prose does. */
export function words(random: (bound: number) => number, length: number): string {
  const chosen: string[] = [];
  for (let total = 0; total <= length; total += chosen[chosen.length - 1].length + 1) {
    chosen.push(VOCABULARY[random(1 + random(VOCABULARY.length))]);
  }
  return chosen.join(' ').slice(0, length);
}

export function taskId(index: number): string {
  return hash('sha256', `id ${index}`, 'base64url').slice(0, 21);
}

export function task(index: number): Task {
  const random = randomFrom(`task ${index}`);
  return [
    taskId(index),
    words(random, 40),
    words(random, 200),
    STATUSES[random(STATUSES.length)],
    `user${random(200)}`,
    random(5),
    1_700_000_000 + index * 60 + random(60),
    0,
  ];
}

export function toRecord(values: Task): Record<string, string | number> {
  return Object.fromEntries(COLUMNS.map((column, i) => [column, values[i]]));
}

/** Cuts `count` items into transactions. */
export function* inBatches<T>(count: number, size: number, item: (index: number) => T): Generator<T[]> {
  for (let start = 0; start < count; start += size) {
    yield Array.from({ length: Math.min(size, count - start) }, (_, i) => item(start + i));
  }
}
