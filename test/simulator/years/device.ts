import { readFileSync, writeFileSync } from 'node:fs';
import { Device } from '../device.ts';
import { afterMove, TABLE_MIGRATIONS } from './tables.ts';

/** What a relay answers once it has lost data, or holds a segment that everyone refuses. */
const BROKEN = ['relay-rolled-back', 'no-such-store', 'old-checkpoint', 'segment'];
/** What a device hears if the stream has lost its joining. */
export const STRANDED = ['unauthorized', 'relay-rolled-back'];

export const generationOf = ({ membership }) => membership.split(' ').at(-1);

/** A device whose file migrates, and is backed up and replaced. */
export class LastingDevice extends Device {
  /** True if it joined during the run, so that a relay can lose that. */
  isLate = false;
  backup;
  #world;

  constructor(world, index) {
    super(world, index);
    this.#world = world;
  }

  excuses({ append, settling, obstacle }) {
    const { isBroken, losses, version, hasRebuilt } = this.#world;
    const hasChanged = this.version > 0 || hasRebuilt;
    return [
      ...(obstacle ? [obstacle] : []),
      ...(isBroken ? BROKEN : []),
      ...(losses > 0 && this.isLate ? STRANDED : []),
      ...(this.version < version ? ['schema-ahead'] : []),
      // A change outside `migrate` must be synced before a conflict is settled.
      ...(settling && hasChanged ? ['schema-changed'] : []),
      // A file that has migrated cannot catch up with a relay that is broken.
      ...(isBroken && version > 0 ? ['schema-changed'] : []),
      // A file that has migrated pulls again only once the relay has its migration.
      ...(hasChanged && (append || obstacle || this.skewMs > 0) ? ['schema-changed'] : []),
      ...(this.#waitsForMigration() ? ['schema-changed'] : []),
    ];
  }

  /** A file that has yet to follow a reseed, and has missed what is below the horizon, may be unable to migrate the stream. */
  #waitsForMigration() {
    const { owner, horizon } = this.#world;
    return horizon > 0 && this.version > owner.version && generationOf(this.state()) !== generationOf(owner.state());
  }

  /** The migrations that the file has had. They are told by their effects, as a tool without a journal would. */
  get version() {
    const [{ sql }] = this.query(
      "SELECT group_concat(sql) AS sql FROM sqlite_master WHERE name NOT GLOB '_tidemark_*'",
    );
    const had = { additive: /\bextra\b/, rename: /\brenamed\b/, unique: /\bby_code\b/, backfill: /\bsize\b/ };
    const hasRun = ({ kind }) => TABLE_MIGRATIONS[kind]?.had(sql) ?? had[kind]?.test(sql) ?? !/\bspare\b/.test(sql);
    return this.#world.schema.migrations.filter(hasRun).length;
  }

  has(kind) {
    return this.#world.schema.migrations.slice(0, this.version).some((migration) => migration.kind === kind);
  }

  spell(first) {
    const sql = this.has('renameTable') ? afterMove(this.#world.schema, first) : first;
    return this.has('rename') ? sql.replaceAll(new RegExp(`\\b${this.#world.schema.renamed}\\b`, 'g'), 'renamed') : sql;
  }

  /** A statement that outlives a migration can keep the old names of its columns. */
  rowsOf(first) {
    if (first === 'memo' && this.has('dropTable')) return [];
    const table = first === this.#world.schema.moved ? this.spell(first) : first;
    const [{ schema_version }] = this.query('PRAGMA schema_version');
    return this.query(`SELECT * FROM ${table} -- ${schema_version}`).map(({ renamed, ...row }) =>
      renamed === undefined ? row : { ...row, [this.#world.schema.renamed]: renamed },
    );
  }

  state() {
    return this.query('SELECT replica, seq, membership, schema, partialSeq FROM _tidemark_state')[0];
  }

  /** The file's bytes, as `cp` finds them between two runs of the application. Closing seals nothing. */
  async bytes() {
    await this.stop();
    const bytes = readFileSync(this.path);
    await this.start();
    return bytes;
  }

  async startFrom(bytes) {
    writeFileSync(this.path, bytes);
    await this.start();
  }
}
