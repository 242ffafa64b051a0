// The real relay and the one in memory, behind one interface that can lose data.
import { cpSync, rmSync } from 'node:fs';
import type { Fetch } from '../../client/stream/index.ts';
import { startRelay } from '../../client/testing.ts';
import { MemoryRelay } from '../support/memory-relay.ts';

export interface FallibleRelay {
  readonly url: string;
  readonly apiKey: string;
  readonly fetch?: Fetch;
  /** The function that it returns puts the copy back. */
  backUp(): Promise<() => Promise<void>>;
  wipe(): Promise<void>;
  close(): Promise<void>;
}

export async function inMemory(): Promise<FallibleRelay> {
  const relay = new MemoryRelay();
  const { url, apiKey, fetch } = relay;
  async function backUp() {
    const backup = relay.backup();
    return async () => relay.restore(backup);
  }
  return { url, apiKey, fetch, backUp, wipe: async () => relay.restore(), close: async () => {} };
}

/** `path` gives a new path each time. */
export async function onWorkerd(path: () => string): Promise<FallibleRelay> {
  const options = { data: path(), adminKey: 'the-key-that-outlives-a-wipe', vars: { RETENTION_DAYS: 0 } };
  let relay = await startRelay(options);
  const { url, apiKey } = relay;
  async function whileStopped(change: () => void) {
    await relay.close();
    change();
    relay = await startRelay({ ...options, port: Number(new URL(url).port) });
  }
  const erase = () => rmSync(options.data, { recursive: true });
  async function backUp() {
    const copy = path();
    await whileStopped(() => cpSync(options.data, copy, { recursive: true }));
    return () =>
      whileStopped(() => {
        erase();
        cpSync(copy, options.data, { recursive: true });
      });
  }
  return { url, apiKey, backUp, wipe: () => whileStopped(erase), close: () => relay.close() };
}
