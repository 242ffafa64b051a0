import { requireConverged } from './rig.ts';
import { type Figure, scenario } from './scenario.ts';

const MIGRATIONS = {
  'a new column': 'ALTER TABLE task ADD COLUMN due INTEGER',
  'every row rewritten': 'ALTER TABLE task ADD COLUMN slug TEXT; UPDATE task SET slug = substr(title, 1, 12)',
};

export const upkeep = scenario({
  about: 'verify, a checkpoint and two migrations of a store whose rows came through the stream',
  sizes: { rows: 100_000 },
  async run(rig, { rows }) {
    const replicas = await rig.store({ shape: 'inserts' }, 'first', 'second');
    const [first, second] = replicas;
    await first.write({ shape: 'inserts', count: rows });
    await first.sync();
    const figures: Figure[] = [
      ['pull', await second.sync(), 'ms'],
      ['verify', await second.verify(), 'ms'],
      ['checkpoint', await first.checkpoint(), 'ms'],
    ];
    for (const [name, sql] of Object.entries(MIGRATIONS)) {
      figures.push([`${name}: migrate and publish`, (await first.migrate(sql)) + (await first.sync()), 'ms']);
      figures.push([`${name}: migrate and adopt`, (await second.migrate(sql)) + (await second.sync()), 'ms']);
      await requireConverged(replicas);
    }
    return figures;
  },
});
