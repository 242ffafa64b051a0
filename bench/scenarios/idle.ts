import { type Figure, scenario } from './scenario.ts';

/** With its key and the key's index, a row takes about a kilobyte. */
const ballast = (megabytes: number) => `CREATE TABLE ballast(id TEXT PRIMARY KEY, body TEXT);
  WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${megabytes * 1000})
  INSERT INTO ballast SELECT printf('%012d', i), hex(randomblob(32)) || printf('%.900c', 'x') FROM n`;

export const idle = scenario({
  about: 'sync, status and live with nothing to do, on an empty database and a large one',
  sizes: { megabytes: 1000, seconds: 20 },
  async run(rig, { megabytes, seconds }) {
    async function costs(size: string, sql: string): Promise<Figure[]> {
      await using replica = await rig.file(size, { shape: 'inserts' });
      await replica.exec(sql);
      await rig.create(replica);
      await replica.write({ shape: 'inserts', count: 1 });
      await replica.sync();
      const { syncMs, statusMs, livePercent } = await replica.idle(seconds);
      await replica.close();
      return [
        [`sync, ${size}`, syncMs, 'ms', { atMost: 150 }],
        [`status, ${size}`, statusMs, 'ms', { atMost: 150 }],
        [`live, ${size}, of a core`, livePercent, '%', { atMost: 0.5 }],
      ];
    }
    return [...(await costs('empty', '')), ...(await costs('large', ballast(megabytes)))];
  },
});
