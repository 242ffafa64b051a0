// An actor: drives one replica of any contender, so that all are timed by the same code.
import { subscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { digest } from '../harness/digest.ts';
import { COLUMNS, inBatches, task } from '../harness/tasks.ts';
import { nowMs } from '../harness/time.ts';
import type { Client, Open, Opening } from './client.ts';

export interface Work {
  rows: number;
  rowsPerTransaction: number;
  /** Never gives the event loop a turn between transactions. */
  burst?: boolean;
}

const sockets: Socket[] = [];
subscribe('net.client.socket', (message) => sockets.push((message as { socket: Socket }).socket));

let openClient: Open;
let client: Client;
let changed = () => {};
let arrived: Promise<number>;

/** Loading a tool's code is not part of any measure. */
export async function load(module: string): Promise<void> {
  openClient = (await import(module)).open;
}

/** Returns when it began. */
export async function open(opening: Omit<Opening, 'changed'>): Promise<number> {
  const startMs = nowMs();
  client = await openClient({ ...opening, changed: () => changed() });
  return startMs;
}

/** Opens a new replica, and returns how long it takes to have all the rows. */
export async function join(opening: Omit<Opening, 'changed'>, rows: number): Promise<number> {
  const startMs = await open(opening);
  expectRows(rows);
  return (await arrived) - startMs;
}

export async function write({ rows, rowsPerTransaction, burst }: Work): Promise<{ startMs: number; endMs: number }> {
  const batches = [...inBatches(rows, rowsPerTransaction, task)];
  const startMs = nowMs();
  for (const batch of batches) {
    await client.insert(batch);
    if (!burst) await nextTurn();
  }
  await client.flush?.();
  return { startMs, endMs: nowMs() };
}

/** Returns when it began. */
export async function setVersion(id: string, version: number): Promise<number> {
  const startMs = nowMs();
  await client.setVersion(id, version);
  return startMs;
}

function expect(holds: () => Promise<boolean>): void {
  const { promise, resolve, reject } = Promise.withResolvers<number>();
  arrived = promise;
  changed = () => void holds().then((done) => done && resolve(nowMs()), reject);
  changed();
}

export function expectRows(rows: number): void {
  expect(async () => {
    if ((await client.count()) < rows) return false;
    client.persist?.();
    return true;
  });
}

export function expectVersion(id: string, version: number): void {
  expect(async () => (await client.versionOf(id)) === version);
}

/** When the latest expectation came true. */
export const arrival = () => arrived;

/** Everything written to TCP so far, framing and headers included. */
export const bytesSent = () => sockets.reduce((sum, socket) => sum + (socket.bytesWritten ?? 0), 0);

export const contents = async () => digest((await client.stored()).map((row) => COLUMNS.map((name) => row[name])));
export const invite = async () => (await client.invite?.()) ?? 'none needed';
export const checkpoint = () => client.checkpoint?.();

export function close(): unknown {
  changed = () => {};
  return client.close();
}
