// The real relay in a process group of its own, so that a test can kill it, workerd included, and start it again.
import { spawn } from 'node:child_process';
import { once } from 'node:events';

const SCRIPT = `
  const { startRelay } = await import(${JSON.stringify(new URL('../../client/testing.ts', import.meta.url))});
  console.log(JSON.stringify(await startRelay({ data: process.argv[1], port: Number(process.argv[2]) })));`;

export class RelayProcess {
  #child;

  constructor(data) {
    this.data = data;
  }

  async start() {
    const port = this.url ? new URL(this.url).port : '0';
    this.#child = spawn(process.execPath, ['--input-type=module', '-e', SCRIPT, this.data, port], {
      stdio: ['ignore', 'pipe', 'inherit'],
      detached: true,
    });
    return Object.assign(this, JSON.parse(String(await once(this.#child.stdout, 'data'))));
  }

  async close() {
    const child = this.#child;
    this.#child = undefined;
    if (!child) return;
    process.kill(-child.pid, 'SIGKILL');
    await once(child, 'exit');
  }
}
