import { join } from 'node:path';
import { open } from '../../client/index.ts';
import { DRIVERS } from '../support/cluster.ts';
import { Network } from './network.ts';

const DAY_MS = 86_400_000;
const UNIX_EPOCH_DAY = 2440587.5;

/** A machine with one replica: the application's handle, another program's connection, a clock and a network. */
export class Device {
  skewMs = 0;
  /** If true, its pushes are refused, so that it piles writes on writes that have been rewound and replayed. */
  hoards = false;
  #world;
  #outside;
  #statements = new Map();
  #rows;

  constructor(world, index) {
    this.#world = world;
    this.name = 'ABCDEFGH'[index];
    this.driver = world.schema.drivers[index % world.schema.drivers.length];
    this.path = join(world.folder, `${this.name}.db`);
    this.network = new Network(world.relay);
    this.options = {
      keys: join(world.folder, 'keys'),
      deviceName: this.name,
      fetch: this.network.fetch,
      now: () => world.nowMs + this.skewMs,
      random: world.random,
    };
  }

  connect() {
    const db = DRIVERS[this.driver](this.path);
    db.function('julianday', () => this.options.now() / DAY_MS + UNIX_EPOCH_DAY);
    db.function('random', () => this.#world.random(8).readBigInt64BE());
    db.exec(`PRAGMA foreign_keys = ON; PRAGMA recursive_triggers = ${this.#world.schema.recursive}`);
    return db;
  }

  /** A connection that knows nothing of Tidemark. */
  get outside() {
    this.#outside ??= this.connect();
    return this.#outside;
  }

  async start() {
    this.db = this.connect();
    this.store = await open(this.db, this.options);
  }

  /** Sends nothing, and rolls back a transaction that the other program has open. */
  async stop() {
    this.#outside?.close();
    await this.store?.close();
    this.db?.close();
    this.#statements.clear();
    this.#outside = this.store = this.db = this.#rows = undefined;
  }

  /** The further kinds of refusal that its situation explains, in a round with these faults. */
  excuses(_faults) {
    return [];
  }

  /** A statement for the first schema, in the names that this file has now. */
  spell(sql) {
    return sql;
  }

  /** Integers come as bigints, so that 1 and 1.0 differ. */
  query(sql) {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.db.prepare(sql);
      (statement.setReadBigInts ?? statement.safeIntegers).call(statement, true);
      this.#statements.set(sql, statement);
    }
    return statement.all();
  }

  position() {
    const [{ seq, unsent }] = this.query(`SELECT seq,
      EXISTS (SELECT 1 FROM _tidemark_outbox) OR EXISTS (SELECT 1 FROM _tidemark_log) AS unsent FROM _tidemark_state`);
    return { seq: Number(seq), unsent: unsent === 1n };
  }

  /** The committed rows by table, as of the last {@link look}. */
  get rows() {
    return this.#rows ?? this.look();
  }

  rowsOf(table) {
    return this.query(`SELECT * FROM ${table}`);
  }

  look() {
    const tables = this.#world.schema.all.map(({ name }) => [name, this.rowsOf(name)]);
    this.#rows = Object.fromEntries(tables);
    return this.#rows;
  }
}
