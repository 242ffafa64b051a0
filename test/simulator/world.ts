import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join as joinPath } from 'node:path';
import { create, join } from '../../client/index.ts';
import { MemoryRelay } from '../support/memory-relay.ts';
import { Device } from './device.ts';
import { Dice, seededBytes } from './dice.ts';
import { checkMerge } from './invariants.ts';
import { Journal } from './journal.ts';
import { sqlOf } from './schema.ts';
import { streamReader } from './stream.ts';
import { booking, habitsOf, insertInto } from './writes.ts';

const START_MS = Date.UTC(2030, 0, 1);

/** A relay and its devices, for one schema. Enrolling costs more than a run, so every run starts from the same files. */
export class World {
  nowMs = START_MS;
  relay = new MemoryRelay({ now: () => this.nowMs });
  folder = mkdtempSync(joinPath(existsSync('/dev/shm') ? '/dev/shm' : tmpdir(), 'tidemark-simulator-'));
  devices = [];
  /** What has happened in this run, for a person to read. */
  trace = [];
  /** How often each thing of interest has happened in this run. */
  reached = {};
  random = (length) => this.#random(length);
  token = () => `w${++this.#tokens}`;
  #tokens = 0;
  #random;
  #saved;

  constructor(schema) {
    this.schema = schema;
    this.relay.policy.retentionMs = 2 ** 40;
  }

  async enrol(seed) {
    const { schema, relay } = this;
    this.#random = seededBytes(`enrol ${seed}`);
    this.#makeDevices();
    const [owner, ...others] = this.devices;
    owner.db = owner.connect();
    owner.db.exec(sqlOf(schema, { triggers: true }));
    this.#fill(owner, new Dice(seed));
    this.firstRows = owner.look();
    owner.store = await create(owner.db, {
      ...owner.options,
      ...schema.settings,
      relay: relay.url,
      apiKey: relay.apiKey,
    });
    this.recoveryCode = owner.store.recoveryCode;
    for (const device of others) {
      device.db = device.connect();
      device.store = await join(device.db, await owner.store.invite(), device.options);
    }
    for (const device of this.devices) await device.store.sync();
    this.readStream = await streamReader(owner, relay);
    await this.stop();
    const files = this.devices.map(({ path }) => readFileSync(path));
    this.#saved = { files, relay: relay.backup(), tokens: this.#tokens };
  }

  /** Begins a run. */
  async start(seed) {
    this.nowMs = START_MS + 1000;
    this.#random = seededBytes(seed);
    this.#tokens = this.#saved.tokens;
    this.trace = [];
    this.reached = {};
    this.journal = new Journal(this.schema, this.firstRows);
    this.relay.restore(this.#saved.relay);
    this.#makeDevices();
    const dice = new Dice(seed);
    this.habits = habitsOf(this.schema, dice);
    this.devices[0].hoards = dice.oneIn(2);
    for (const [i, device] of this.devices.entries()) {
      // Written in place, the file keeps its identity.
      writeFileSync(device.path, this.#saved.files[i]);
      await device.start();
    }
  }

  async stop() {
    for (const device of this.devices) await device.stop();
  }

  remove() {
    rmSync(this.folder, { recursive: true, force: true });
  }

  /** Call it whenever the engine has written. */
  check(device) {
    checkMerge(this, device, device.rows);
  }

  makeDevice(index) {
    return new Device(this, index);
  }

  log(device, text) {
    this.trace.push(`${String(this.nowMs - START_MS).padStart(6)} ${device.name}: ${text}`);
  }

  count(what) {
    this.reached[what] = (this.reached[what] ?? 0) + 1;
  }

  #makeDevices() {
    this.devices = this.schema.drivers.map((_, index) => this.makeDevice(index));
  }

  #fill(owner, dice) {
    const { tables, bank } = this.schema;
    for (const account of bank ? ['a', 'b'] : []) {
      owner.db.exec(`INSERT INTO account VALUES ('${account}', 0); ${booking(bank, account, 4, this.token())}`);
    }
    for (const table of tables.flatMap((table) => [table, table, table])) {
      attempt(owner.db, insertInto(table, { dice, rows: owner.look(), token: this.token, device: owner.name }));
    }
  }
}

/** False if a constraint refuses the SQL. */
export function attempt(db, sql) {
  try {
    db.exec(sql);
    return true;
  } catch (error) {
    if ((error.errcode & 0xff) === 19 || error.code?.startsWith('SQLITE_CONSTRAINT')) return false;
    throw error;
  }
}
