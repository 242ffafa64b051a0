// The largest things that a client is meant to take in little memory.
import { requireConverged } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

const MEMORY = { atMost: 300 };
const TABLE = 'CREATE TABLE item(id INTEGER PRIMARY KEY, body BLOB)';

/** One statement, and bytes that do not compress. */
const fill = (megabytes: number, rowBytes: number) =>
  `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${Math.ceil((megabytes * 1e6) / rowBytes)})
   INSERT INTO item(body) SELECT randomblob(${rowBytes}) FROM n`;

const largeTransaction = (about: string, rival?: string) =>
  scenario({
    about,
    sizes: { transactionMegabytes: 300, rowBytes: 1000 },
    async run(rig, { transactionMegabytes, rowBytes }): Promise<Figure[]> {
      const [writer, reader] = [await rig.file('writer'), await rig.file('reader')];
      await writer.exec(TABLE);
      await rig.create(writer);
      await reader.join(await writer.invite());
      if (rival) {
        await reader.exec(rival);
        await reader.sync();
      }
      await writer.exec(fill(transactionMegabytes, rowBytes));
      const figures: Figure[] = [
        ['push', await writer.sync(), 'ms'],
        ['pull', await reader.sync(), 'ms'],
        ['peak memory, writer', await writer.peakMegabytes(), 'MB', MEMORY],
        ['peak memory, reader', await reader.peakMegabytes(), 'MB', MEMORY],
      ];
      await requireConverged([writer, reader]);
      return figures;
    },
  });

export const SIZES = {
  'large-transaction': largeTransaction('a single transaction of random bytes'),
  'large-clash': largeTransaction(
    'the same, after another replica has taken its first number, so that all its rows move',
    'INSERT INTO item(body) VALUES (NULL)',
  ),
  'large-migration': scenario({
    about: 'a migration that rewrites every row, of 300 bytes each',
    sizes: { migratedRows: 1_000_000 },
    async run(rig, { migratedRows }): Promise<Figure[]> {
      const replicas = { first: await rig.file('first'), second: await rig.file('second') };
      await replicas.first.exec(
        `${TABLE}; ${fill((migratedRows * 150) / 1e6, 150).replace(/randomblob\(\d+\)/, 'hex($&)')}`,
      );
      await rig.create(replicas.first);
      await replicas.second.join(await replicas.first.invite());
      const step = 'ALTER TABLE item RENAME body TO text; UPDATE item SET text = lower(text); PRAGMA user_version = 1';
      const figures: Figure[] = [];
      for (const [role, replica] of Object.entries(replicas)) {
        figures.push([`migrate, ${role}`, await replica.migrate(step), 'ms']);
        figures.push([`peak memory before the sync, ${role}`, await replica.peakMegabytes(), 'MB', MEMORY]);
        figures.push([`sync, ${role}`, await replica.sync(), 'ms']);
        figures.push([`peak memory, ${role}`, await replica.peakMegabytes(), 'MB', MEMORY]);
      }
      await requireConverged(Object.values(replicas));
      return figures;
    },
  }),
  'large-database': scenario({
    about: 'init and join of a database of random bytes',
    sizes: { megabytes: 1000, rowBytes: 1000 },
    async run(rig, { megabytes, rowBytes }): Promise<Figure[]> {
      const [founder, joiner] = [await rig.file('founder'), await rig.file('joiner')];
      await founder.exec(`${TABLE}; ${fill(megabytes, rowBytes)}`);
      const figures: Figure[] = [
        ['init', await rig.create(founder), 'ms'],
        ['join', await joiner.join(await founder.invite()), 'ms'],
        ['peak memory, init', await founder.peakMegabytes(), 'MB', MEMORY],
        ['peak memory, join', await joiner.peakMegabytes(), 'MB', MEMORY],
      ];
      await requireConverged([founder, joiner]);
      return figures;
    },
  }),
};
