// A join ends with a round of sync only if that has something to do.
import { expect, test } from 'vitest';
import { useCluster } from '../support/cluster.ts';

const cluster = useCluster();

test('a join sends what was written while it caught up', async () => {
  const [a] = await cluster.start('CREATE TABLE note(text)', { size: 1 });
  const b = cluster.peer();
  const onProgress = ({ phase }) => {
    if (phase === 'pull') b.exec("INSERT INTO note SELECT 'early' WHERE NOT EXISTS (SELECT 1 FROM note)");
  };
  await cluster.join(a, b, { onProgress });
  expect(b.store.status().unsent).toBe(0);
  await a.sync();
  expect(a.rows('SELECT text FROM note')).toEqual([['early']]);
});

test('a join that replays a long backlog writes the checkpoint that the writer could not', async () => {
  const a = cluster.peer({
    fetch: (url, init) =>
      a.store && init.method !== 'GET' && url.includes('checkpoint')
        ? Promise.reject(new Error('cut'))
        : fetch(url, init),
  });
  a.exec('CREATE TABLE file(id INTEGER PRIMARY KEY, bytes); INSERT INTO file VALUES (1, NULL)');
  await cluster.create(a);
  for (let i = 0; i < 16; i++) {
    a.exec('UPDATE file SET bytes = randomblob(250000)');
    await a.sync();
  }
  const phases = new Set();
  await cluster.join(a, undefined, { onProgress: ({ phase }) => phases.add(phase) });
  expect(phases).toContain('upload');
});
