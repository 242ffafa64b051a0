import { expect, test } from 'vitest';
import { converge, later } from '../support/cluster.ts';
import { useShop } from './shop.ts';

const shop = useShop();

test('a write that only the lost stream set aside is a conflict when a recovered write replaces it', async () => {
  const [a, b] = await shop.open();
  a.exec("INSERT INTO sale VALUES (7, 'parent', NULL)");
  await converge([a, b]);
  b.exec('DELETE FROM sale');
  await b.sync();
  a.exec("BEGIN; INSERT INTO line VALUES (7, 'orphan'); UPDATE stock SET label = 'refused'; COMMIT");
  const stop = new AbortController();
  await expect(a.store.sync({ signal: stop.signal, onProgress: () => stop.abort() })).rejects.toMatchObject({
    kind: 'aborted',
  });
  await b.sync();
  expect(b.store.conflicts()).toMatchObject([{ kind: 'set-aside' }]);
  await later();
  b.exec("UPDATE stock SET label = 'later'");
  shop.relay.restore();
  await shop.reseed(a);
  await converge([b, a]);
  expect(a.rows('SELECT label FROM stock')).toEqual([['later']]);
  expect(a.store.conflicts().flatMap(({ changes }) => changes.map(({ lost }) => lost))).toContainEqual({
    label: 'refused',
  });
});
