// What an application sees when the relay turns its device away, for a while or for good.
import { expect, test, vi } from 'vitest';
import { startRelay } from '../../client/testing.ts';
import { converge, useCluster } from '../support/cluster.ts';

const SCHEMA = 'CREATE TABLE note (id INTEGER PRIMARY KEY)';
const WRITE = 'INSERT INTO note DEFAULT VALUES';
const PATIENCE = { timeout: 50_000, interval: 5 };

const cluster = useCluster((data) => startRelay({ data, vars: { DEVICE_REQUESTS_PER_SECOND: 5 } }));

test('sync() hands a long Retry-After to its caller, asks no more, and keeps its writes', async () => {
  const [a] = await cluster.start(SCHEMA, { size: 1 });
  const network = vi.fn(fetch);
  const b = await cluster.join(a, cluster.peer({ fetch: network }));
  b.exec(WRITE);
  network.mockClear().mockResolvedValueOnce(new Response('', { status: 429, headers: { 'Retry-After': '120' } }));
  expect(await b.store.sync()).toMatchObject({
    push: { kind: 'rate-limited', retryAfterMs: 120_000 },
    pull: { status: 'skipped' },
  });
  expect(network).toHaveBeenCalledOnce();
  await converge([b, a]);
  expect(a.rows('SELECT id FROM note')).toEqual([[1]]);
});

test('live() past its rate waits for as long as it is told, and then delivers every write', async () => {
  const [a, b] = await cluster.start(SCHEMA);
  a.store.live();
  const waiting = await vi.waitUntil(
    () => {
      a.exec(WRITE);
      const { connection } = a.store.status();
      return connection.state === 'waiting' && connection;
    },
    { ...PATIENCE, interval: 30 },
  );
  expect(waiting.error).toMatchObject({ kind: 'rate-limited', retryAfterMs: 1000 });
  expect(waiting.retryInMs).toBeGreaterThan(1000);
  await vi.waitUntil(() => a.store.status().unsent === 0, PATIENCE);
  await b.sync();
  expect(b.rows('SELECT id FROM note')).toEqual(a.rows('SELECT id FROM note'));
});

test('a live replica whose device is revoked stops, and gets nothing that follows', async () => {
  const [a, lost] = await cluster.start(SCHEMA);
  lost.store.live();
  a.exec(WRITE);
  await a.sync();
  await vi.waitUntil(() => lost.rows('SELECT id FROM note').length > 0, PATIENCE);
  await a.store.revoke(lost.store.status().device);
  a.exec(WRITE);
  await a.sync();
  await vi.waitUntil(() => lost.store.status().connection.state === 'stopped', PATIENCE);
  expect(lost.store.status().connection.error.kind).toBe('revoked');
  expect(lost.rows('SELECT id FROM note')).toEqual([[1]]);
});
