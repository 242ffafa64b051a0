// The largest things that a client is meant to take in little memory.
import { requireConverged } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

const MEMORY = { atMost: 300 };
const TABLE = 'CREATE TABLE item(id INTEGER PRIMARY KEY, body BLOB)';

/** One statement, and bytes that do not compress. */
const fill = (megabytes: number, rowBytes: number) =>
  `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${Math.ceil((megabytes * 1e6) / rowBytes)})
   INSERT INTO item(body) SELECT randomblob(${rowBytes}) FROM n`;

export const SIZES = {
  'large-transaction': scenario({
    about: 'a single transaction of random bytes',
    sizes: { transactionMegabytes: 300, rowBytes: 1000 },
    libraryOnly: true,
    async run(rig, { transactionMegabytes, rowBytes }): Promise<Figure[]> {
      const [writer, reader] = [await rig.file('writer'), await rig.file('reader')];
      await writer.exec(TABLE);
      await rig.create(writer);
      await reader.join(await writer.invite());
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
  }),
  'large-database': scenario({
    about: 'init and join of a database of random bytes',
    sizes: { megabytes: 1000, rowBytes: 1000 },
    libraryOnly: true,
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
