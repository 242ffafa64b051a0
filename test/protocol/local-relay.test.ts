import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { startRelay } from '../../client/testing.ts';
import { MAX_CHUNK_BYTES } from '../../protocol/limits.ts';
import { refuses } from '../support/relay-contract.ts';
import { WireDevice } from '../support/wire-device.ts';

const data = mkdtempSync(join(tmpdir(), 'tidemark-test-'));
afterAll(() => rmSync(data, { recursive: true, force: true }));

test('a relay whose process is killed starts again on its port, with its admin key and every acknowledged segment', async () => {
  const script = `
    const { startRelay } = await import(${JSON.stringify(new URL('../../client/testing.ts', import.meta.url))});
    console.log(JSON.stringify(await startRelay({ data: process.argv[1] })));`;
  const first = spawn(process.execPath, ['--input-type=module', '-e', script, data], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  let owner: WireDevice;
  try {
    owner = await WireDevice.found({ ...JSON.parse(String(await once(first.stdout, 'data'))), fetch });
    await owner.append(...owner.segments(3));
  } finally {
    first.kill('SIGKILL');
  }

  await using second = await startRelay({ data, port: Number(new URL(owner.relay.url).port) });
  expect(second).toMatchObject({ url: owner.relay.url, apiKey: owner.relay.apiKey });
  expect(await owner.pull()).toHaveLength(3);
  if (process.platform !== 'win32') expect(statSync(join(data, 'admin-key')).mode & 0o077).toBe(0);

  const port = Number(new URL(second.url).port);
  await Promise.all([
    expect(startRelay({ port })).rejects.toThrow(`port ${port} is in use`),
    expect(startRelay({ data })).rejects.toThrow('another relay is running'),
  ]);
});

test('an upload that is refused before its body is read gets the refusal, not a broken pipe', async () => {
  await using local = await startRelay();
  const stranger = (await WireDevice.found({ ...local, fetch })).stranger();
  for (let round = 0; round < 20; round++)
    await refuses(stranger.upload(new Uint8Array(MAX_CHUNK_BYTES)), 'unauthorized');
});
