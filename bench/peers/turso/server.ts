import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { globSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Server } from '../../harness/workerd.ts';

const START_TRIES = 100;

async function freePort(): Promise<number> {
  await using listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  return (listener.address() as AddressInfo).port;
}

/** Starts the binary itself: stopping the `turso` command's wrapper would leave it running. */
export async function startTurso(data: string): Promise<Server> {
  const modules = join(import.meta.dirname, '../node_modules');
  const [binary] = globSync('@tursodatabase/cli-*/tursodb{,.exe}', { cwd: modules });
  if (!binary) throw new Error('Turso has no server for this platform');
  const address = `127.0.0.1:${await freePort()}`;
  const server = spawn(join(modules, binary), [join(data, 'server.db'), '--sync-server', address], { stdio: 'ignore' });
  const exited = once(server, 'exit');
  const stop = async () => {
    server.kill('SIGKILL');
    await exited;
  };
  const url = `http://${address}`;
  for (let tries = 0; tries < START_TRIES; tries++) {
    await sleep(50);
    if (await fetch(url).catch(() => undefined)) return { url, [Symbol.asyncDispose]: stop };
  }
  await stop();
  throw new Error("Turso's server did not start");
}
