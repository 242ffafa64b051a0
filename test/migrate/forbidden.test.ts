// A replica that has not heard of a `local` setting sends a migration that the setting forbids.
import { describe, expect, test } from 'vitest';
import { converge } from '../support/cluster.ts';
import { lost, migrate, useMemoryCluster } from './support.ts';

const cluster = useMemoryCluster();
const local = ['note.draft'];
const STEPS = ['ALTER TABLE note ADD draft TEXT', 'CREATE UNIQUE INDEX by_draft ON note(draft)', 'DROP INDEX by_draft'];
const texts = (peer) => peer.rows('SELECT text FROM note ORDER BY 1').flat();
const refusal = async (peer) => (await peer.store.sync()).pull.kind;

describe.each(['after', 'before'])('when it arrives %s the setting', (when) => {
  /** `b` stops the store, and each replica has written a row since. */
  async function stop() {
    const [a, b, c] = await cluster.notes({ size: 3 });
    for (const peer of [a, c]) await migrate(peer, STEPS.slice(0, 1), { local });
    await migrate(b, STEPS.slice(0, 2));
    for (const peer of when === 'after' ? [a, c, a, b] : [b, a, c]) await peer.store.sync();
    for (const [name, peer] of Object.entries({ a, b, c })) {
      peer.exec(`INSERT INTO note(text, draft) VALUES ('${name}', '${name}')`);
      expect(await refusal(peer)).toMatch(/^(settings|schema-ahead)$/);
    }
    return [a, b, c];
  }

  test.each([
    ['names', { local }],
    ['still leaves out', {}],
  ])('a reseed frees the others, and its author follows after a migration that %s the setting', async (_, settings) => {
    const [a, b, c] = await stop();
    await a.store.reseed({ apiKey: cluster.relay.apiKey });
    expect(await refusal(b)).toBe('settings');
    await converge([c, a], { except: local });
    expect(texts(a)).toEqual(['a', 'c', 'one', 'two']);

    await migrate(b, STEPS, settings);
    await b.sync();
    for (const peer of [a, c]) await migrate(peer, STEPS, { local });
    await cluster.settle([a, b, c], { except: local });
    expect([texts(a), lost(a)]).toEqual([['a', 'b', 'c', 'one', 'two'], []]);
    for (const [name, peer] of Object.entries({ a, b, c }))
      expect(peer.rows('SELECT text, draft FROM note WHERE draft NOT NULL')).toEqual([[name, name]]);
  });
});
