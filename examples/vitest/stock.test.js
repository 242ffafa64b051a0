// An application's own test, against the real relay.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { DatabaseSync } from 'node:sqlite';
import { create, join } from 'tidemark';
import { startRelay } from 'tidemark/testing';
import { expect, onTestFinished, test } from 'vitest';

test('sales at two tills add up', { timeout: 60_000 }, async () => {
  const folder = mkdtempSync(`${tmpdir()}/stock-`);
  onTestFinished(() => rmSync(folder, { recursive: true }));
  // Without this, a test's keys would go to the user's own key folder.
  const keys = `${folder}/keys`;
  await using relay = await startRelay();

  using front = new DatabaseSync(`${folder}/front.db`);
  using back = new DatabaseSync(`${folder}/back.db`);
  front.exec("CREATE TABLE stock (sku TEXT PRIMARY KEY, qty INTEGER); INSERT INTO stock VALUES ('tea', 10)");
  await using first = await create(front, { relay: relay.url, apiKey: relay.apiKey, counters: ['stock.qty'], keys });
  await using second = await join(back, await first.invite(), { keys });

  front.exec('UPDATE stock SET qty = qty - 3');
  back.exec('UPDATE stock SET qty = qty - 4');
  for (const store of [first, second, first]) await store.sync();

  for (const db of [front, back]) expect(db.prepare('SELECT qty FROM stock').get()).toEqual({ qty: 3 });
});
