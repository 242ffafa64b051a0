import { describe, expect, test, vi } from 'vitest';
import { ceilingMs, clockMs, tick } from '../../client/seal/clock.ts';
import { RelayTime } from '../../client/sync/relay-time.ts';
import { MAX_DRIFT_MS } from '../../protocol/limits.ts';
import { Author } from '../support/author.ts';
import { converge, useCluster } from '../support/cluster.ts';

const cluster = useCluster();
const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const YEAR_MS = 365 * DAY_MS;
const NOTES = "CREATE TABLE note(id TEXT PRIMARY KEY, body); INSERT INTO note VALUES ('n', 'old')";

const stateOf = (peer) => peer.db.prepare('SELECT * FROM _tidemark_state').get();

/** SQLite stamps captures with the system's clock, so a wrong one is played by changing the stamps. */
function stampAt(peer, atMs) {
  peer.db.prepare('UPDATE _tidemark_log SET day = ? / 86400000.0 + 2440587.5').run(atMs);
}

/** Leaves an open conflict on both, since settling one is the way to seal with no relay. */
async function withConflict() {
  const [a, b] = await cluster.start(NOTES);
  a.exec("UPDATE note SET body = 'a'");
  b.exec("UPDATE note SET body = 'b'");
  await converge([a, b]);
  return [a, b];
}

/** Seals a write stamped `atMs` in a new process whose file holds this record, and returns the clock's time. */
async function sealOffline(peer, [offsetMs, offsetAtMs], atMs) {
  await peer.reopen();
  peer.db.prepare('UPDATE _tidemark_state SET offsetMs = ?, offsetAtMs = ?').run(offsetMs, offsetAtMs);
  peer.exec("INSERT INTO note VALUES ('offline', 'x')");
  stampAt(peer, atMs);
  await peer.store.dismiss(peer.store.conflicts()[0].id);
  return clockMs(stateOf(peer).clock);
}

describe('the clamp', () => {
  test("a write stamped an hour ahead, sealed on a fresh offset of 0, gets no clock past the relay's time + MAX_DRIFT", async () => {
    const [a, b] = await cluster.start(NOTES);
    const startMs = Date.now();
    a.exec("UPDATE note SET body = 'ahead'");
    stampAt(a, startMs + HOUR_MS);
    const fetch = vi.fn(globalThis.fetch);
    a.options.fetch = fetch;
    await a.reopen();
    await converge([a, b]);
    expect(b.rows('SELECT body FROM note')).toEqual([['ahead']]);
    expect(clockMs(stateOf(b).clock)).toBeLessThanOrEqual(Date.now() + MAX_DRIFT_MS);
    expect(clockMs(stateOf(b).clock)).toBeGreaterThan(startMs);
    // One append: the seal clamped it, and the relay had nothing to refuse.
    expect(fetch.mock.calls.filter(([, init]) => init?.method === 'POST')).toHaveLength(1);
  });

  test('the offset is recorded even when push then pauses, and pull goes on', async () => {
    const [a, b] = await cluster.start(NOTES);
    a.skewMs = HOUR_MS;
    a.exec("INSERT INTO note VALUES ('a', 1)");
    const { push } = await a.store.sync();
    expect(push).toMatchObject({ status: 'refused', kind: 'clock-ahead', segments: 0 });
    expect(push.message).toMatch(/3[56]\d\d s ahead/);
    await a.reopen();
    expect(a.store.status().clockOffsetMs / HOUR_MS).toBeCloseTo(-1, 1);

    b.exec("INSERT INTO note VALUES ('b', 1)");
    await b.sync();
    expect(await a.store.sync()).toMatchObject({ push: { kind: 'clock-ahead' }, pull: { transactions: 1 } });
    a.skewMs = 0;
    await converge([a, b]);
    expect(b.rows('SELECT count(*) FROM note')).toEqual([[3]]);
  });

  test('the offset is recorded when a live push pauses, and push resumes once the clock is right', async () => {
    const [a] = await cluster.start(NOTES, { size: 1 });
    a.skewMs = HOUR_MS;
    a.exec("INSERT INTO note VALUES ('a', 1)");
    a.store.live();
    const poll = (read) => expect.poll(read, { timeout: 30_000 });
    await poll(() => a.store.status().connection.paused?.kind).toBe('clock-ahead');
    expect(a.store.status().clockOffsetMs / HOUR_MS).toBeCloseTo(-1, 1);
    a.skewMs = 0;
    await poll(() => a.store.status()).toMatchObject({ unsent: 0, connection: { state: 'connected' } });
  });

  test('a clock ahead by less than MAX_DRIFT does not pause', async () => {
    const [a] = await cluster.start(NOTES, { size: 1 });
    a.skewMs = MAX_DRIFT_MS - 60_000;
    a.exec("UPDATE note SET body = 'a'");
    stampAt(a, Date.now() + a.skewMs);
    expect((await a.sync()).push.segments).toBe(1);
  });

  test.each([
    ['no record', () => [null, null]],
    ['an invalid record', () => ['soon', Date.now()]],
    ['an infinite offset', () => [-Infinity, Date.now()]],
    ['a record over 24 hours old', () => [0, Date.now() - DAY_MS - 60_000]],
  ])("with %s the clock equals the capture's time", async (_, record) => {
    const [a] = await withConflict();
    const atMs = Date.now() + HOUR_MS;
    expect(await sealOffline(a, record(), atMs)).toBe(atMs);
  });

  test('a record 23 hours old still holds, in another process and with no relay', async () => {
    const [a] = await withConflict();
    const sealedMs = await sealOffline(a, [0, Date.now() - 23 * HOUR_MS], Date.now() + HOUR_MS);
    expect(sealedMs).toBeLessThanOrEqual(Date.now() + MAX_DRIFT_MS);
  });

  test('never makes a clock go back', async () => {
    const [a] = await withConflict();
    const before = stateOf(a).clock;
    await sealOffline(a, [-DAY_MS, Date.now()], Date.now());
    expect(stateOf(a).clock).toBe(before + 1);
  });

  test('a segment sealed with no ceiling a year ahead is refused by the relay, restamped and delivered', async () => {
    const [a, b] = await withConflict();
    const atMs = Date.now() + YEAR_MS;
    expect(await sealOffline(a, [null, null], atMs)).toBe(atMs);
    a.exec("UPDATE note SET body = 'after' WHERE id = 'offline'");
    await converge([a, b]);
    expect(b.rows("SELECT body FROM note WHERE id = 'offline'")).toEqual([['after']]);
    expect(b.store.conflicts()).toEqual([]);
    for (const peer of [a, b]) expect(clockMs(stateOf(peer).clock)).toBeLessThanOrEqual(Date.now() + MAX_DRIFT_MS);
  });

  test('a device a day slow syncs, and its edit of what it has seen stands', async () => {
    const [a, b] = await cluster.start(NOTES);
    b.skewMs = -DAY_MS;
    a.exec("UPDATE note SET body = 'a'");
    await converge([a, b]);
    b.exec("UPDATE note SET body = 'slow'");
    stampAt(b, Date.now() - DAY_MS);
    const seen = stateOf(a).clock;
    await converge([b, a]);
    expect(a.rows('SELECT body FROM note')).toEqual([['slow']]);
    expect(stateOf(a).clock).toBeGreaterThan(seen);
    expect(a.store.conflicts()).toEqual([]);
  });

  test('a receiver holds a segment to the clock that it declares', async () => {
    const [a] = await cluster.start(NOTES, { size: 1 });
    const author = await Author.beside(a);
    await author.send([author.insert(1, 'note', ['late', 'x'], Date.now() + YEAR_MS)]);
    expect((await a.store.sync()).pull).toMatchObject({ status: 'refused', kind: 'segment' });
    expect(a.rows('SELECT id FROM note')).toEqual([['n']]);
  });

  test('a full counter carries into the milliseconds', () => {
    let clock = tick(0, 5000);
    for (let i = 0; i < 1024; i++) clock = tick(clock, 5000);
    expect(clock).toBe(tick(0, 5001));
  });

  test('its ceiling is now + offset + MAX_DRIFT', () => {
    expect(ceilingMs({ offsetMs: -700, atMs: 1000 }, 2000)).toBe(1300 + MAX_DRIFT_MS);
  });

  test('a record goes stale with a new round, a jump of the wall clock, or before it loses its ceiling', () => {
    vi.useFakeTimers();
    try {
      const time = new RelayTime(() => Date.now());
      const freshAfter = (event) => {
        time.take(Date.now());
        event();
        return time.isFresh;
      };
      expect(freshAfter(() => vi.advanceTimersByTime(60_000))).toBe(true);
      expect(freshAfter(() => time.expire())).toBe(false);
      expect(freshAfter(() => vi.setSystemTime(Date.now() + 60_000))).toBe(false);
      expect(freshAfter(() => vi.setSystemTime(Date.now() - 60_000))).toBe(false);
      expect(freshAfter(() => vi.advanceTimersByTime(DAY_MS))).toBe(false);
    } finally {
      vi.useRealTimers();
    }
  });
});
