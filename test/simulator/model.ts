// The oracle: the merge rules of docs/merging.md, folded over the stream from its start. It has no footprints, no rewind
// and no fast path. It copies all rows for each transaction, and checks every constraint on a plain copy of the tables.
import assert from 'node:assert/strict';
import { DatabaseSync } from 'node:sqlite';
import { FROZEN, SEATS, sqlOf } from './schema.ts';

class SetAside extends Error {}

const NOBODY = { clock: 0, replica: '', device: null, seq: 0 };
const isBirth = (cell) => typeof cell === 'object' && cell !== null;
const isLater = (a, b) => (a.clock === b.clock ? a.replica > b.replica : a.clock > b.clock);
const latest = (writes) => writes.reduce((a, b) => (isLater(b, a) ? b : a), writes[0]);
const isLoose = ({ key }, values) => key.length === 0 || key.some((column) => values[column] === null);
const only = (values, columns) => Object.fromEntries(columns.map((column) => [column, values[column]]));
const highest = (numbers) => BigInt(Math.max(0, ...numbers.map(Number)));

/** Shows each value's storage class. */
export const textOf = (columns, values) =>
  columns.map((column) => `${column}=${values[column]}${typeof values[column] === 'number' ? '.' : ''}`).join(' ');

function nameOf(table, values) {
  const text = textOf(isLoose(table, values) ? table.columns : table.key, values);
  return `${table.name} ${table.nocase ? text.toLowerCase() : text}`;
}

/** Holds rows against the schema's constraints. */
export class Constraints {
  #db = new DatabaseSync(':memory:', { enableForeignKeyConstraints: false });
  #inserts;
  #orphans;

  constructor(schema) {
    this.#db.exec(sqlOf(schema, { triggers: false }));
    const insert = ({ name, columns }) => `INSERT INTO ${name}(${columns}) VALUES (${columns.map(() => '?')})`;
    this.#inserts = new Map(schema.all.map((table) => [table, this.#db.prepare(insert(table))]));
    this.#orphans = this.#db.prepare('SELECT 1 FROM pragma_foreign_key_check');
  }

  /** The kind of constraint that the rows break, if any. */
  brokenBy(rows) {
    this.#db.exec('BEGIN');
    try {
      for (const { table, values } of rows) this.#inserts.get(table).run(...table.columns.map((name) => values[name]));
      return this.#orphans.get() && 'foreign key';
    } catch (error) {
      if (!error.message.includes(' constraint failed')) throw error;
      return error.message.split(' constraint')[0].toLowerCase();
    } finally {
      this.#db.exec('ROLLBACK');
    }
  }
}

export class Model {
  /** A row has its `table`, its `values`, the write that it was `born` by, and the `writes` that stand in its columns. */
  rows;
  deaths = [];
  /** Each row that SQLite numbered, as inserted, by the birth that names it. */
  births = new Map();
  /** The ids of the transactions that had no effect. */
  failed = new Set();
  /** The open ones, by id. */
  conflicts = new Map();

  /** Where the rules allow either verdict, `wasSetAside` gives the replicas'. `count` hears of each outcome. */
  constructor(schema, firstRows, { constraints, wasSetAside, count }) {
    Object.assign(this, { schema, constraints, wasSetAside, count });
    this.rows = schema.all.flatMap((table) =>
      firstRows[table.name].map((row) => ({ table, values: only(row, table.columns), born: NOBODY, writes: [] })),
    );
  }

  take(transaction) {
    const { id, settles, device } = transaction;
    if (settles !== null && !this.conflicts.delete(settles)) {
      this.failed.add(id);
      this.count('settled twice');
      return;
    }
    if (settles !== null) this.count(transaction.changes.length > 0 ? 'retried' : 'dismissed');
    const merge = new Merge(this, transaction);
    try {
      merge.run();
    } catch (error) {
      if (!(error instanceof SetAside)) throw error;
      this.failed.add(id);
      const changes = transaction.changes.map(({ table, after }) => ({ table, lost: after }));
      this.conflicts.set(id, { id, kind: 'set-aside', device, changes });
      this.count(`set aside: ${error.message}`);
      return;
    }
    this.rows = merge.rows;
    this.deaths.push(...merge.deaths);
    for (const [birth, row] of merge.births) this.births.set(birth, row);
    for (const [i, { index, ...loss }] of merge.losses.entries()) {
      const nth = merge.losses.slice(0, i + 1).filter((other) => other.index === index).length;
      const name = `${id}.${index + 1}${nth > 1 ? `.${nth}` : ''}`;
      this.conflicts.set(name, { id: name, ...loss });
    }
    for (const outcome of [...merge.outcomes, ...merge.losses.map(({ kind }) => kind)]) this.count(outcome);
  }
}

/** One transaction's work on a copy of the rows. */
class Merge {
  deaths = [];
  births = new Map();
  losses = [];
  #index = 0;
  outcomes = ['applied'];
  #model;
  #transaction;
  #doubtful = false;

  constructor(model, transaction) {
    this.#model = model;
    this.#transaction = transaction;
    this.rows = model.rows.map((row) => ({ ...row, values: { ...row.values }, was: row }));
  }

  run() {
    const { schema, failed, constraints, wasSetAside } = this.#model;
    const { id, replica, device, seq, follows } = this.#transaction;
    const usesOwnRow = this.#transaction.changes.some(({ own }) => own);
    assert(!usesOwnRow || follows.length > 0, `${id} does not follow the insert of a row that it changes`);
    if (follows.some((localSeq) => failed.has(`${replica}:${localSeq}`))) throw new SetAside('follows another');
    const changes = this.#transaction.changes.map((change) => ({
      ...change,
      table: schema.all.find(({ name }) => name === change.table),
      write: { clock: change.clock, replica, device, seq },
    }));
    for (const [index, change] of changes.entries()) {
      this.#index = index;
      if (!change.after) this.#delete(change);
    }
    this.#number(changes);
    for (const [index, change] of changes.entries()) {
      this.#index = index;
      if (change.after) change.before ? this.#update(change) : this.#insert(change);
    }

    const broken = constraints.brokenBy(this.rows);
    if (broken) throw new SetAside(broken);
    this.#judgeChildren();
    for (const table of schema.all) this.#judgeGuard(table);
    if (this.#doubtful) this.outcomes.push('either verdict');
    if (this.#doubtful && wasSetAside(id)) throw new SetAside('either verdict');
  }

  #isUnseen({ replica, seq }) {
    return replica !== this.#transaction.replica && seq > this.#transaction.basis;
  }

  #find(table, values) {
    const name = nameOf(table, values);
    return this.rows.find((row) => row.table === table && nameOf(table, row.values) === name);
  }

  #diedSinceBasis(table, values) {
    const name = nameOf(table, values);
    return this.#model.deaths.some((death) => death.name === name && death.seq > this.#transaction.basis);
  }

  #birthOf(table, { localSeq, number }) {
    const birth = `${this.#transaction.replica}:${localSeq} ${table.name} ${number}`;
    const row = this.births.get(birth) ?? this.#model.births.get(birth);
    if (!row) throw new SetAside('follows another');
    return row;
  }

  #resolve(table, cells) {
    const resolve = (column, cell) => (isBirth(cell) ? this.#birthOf(table.numbers[column], cell).number : cell);
    return Object.fromEntries(Object.entries(cells).map(([column, cell]) => [column, resolve(column, cell)]));
  }

  /** A number keeps meaning the row that its author saw, even when SQLite has given it to another. */
  #isReplaced(root, cell) {
    if (!root || cell === undefined || cell === null) return false;
    if (isBirth(cell) && cell.localSeq === this.#transaction.localSeq) return false;
    const { number, born } = isBirth(cell) ? this.#birthOf(root, cell) : { number: cell };
    const row = this.#model.rows.find(({ table, values }) => table === root && values.id === number);
    return born ? row?.born !== born : row?.assigned && row.born.seq > this.#transaction.basis;
  }

  #requireParents({ from = [], numbers }, cells) {
    if (from.some((column) => this.#isReplaced(numbers[column], cells[column]))) throw new SetAside('parent replaced');
  }

  /** The row that an update or a delete means, if it is still there. */
  #target({ table, before, own }) {
    const key = this.#resolve(table, before);
    const row = this.#find(table, key);
    if (!row || isLoose(table, key)) return row;
    const replaced = table.key.some((column) => this.#isReplaced(table.numbers[column], before[column]));
    const gone = isBirth(before.id) ? replaced : this.#diedSinceBasis(table, key) && (replaced || !own);
    return gone ? undefined : row;
  }

  #lose(kind, { device }, table, lost, kept) {
    this.losses.push({ kind, index: this.#index, device, changes: [{ table: table.name, lost, kept }] });
  }

  #delete(change) {
    const { table, write } = change;
    const row = this.#target(change);
    if (!row) return void this.outcomes.push('deleted twice');
    const rival = isLoose(table, row.values)
      ? undefined
      : latest([row.born, ...row.writes].filter((other) => this.#isUnseen(other)));
    if (rival && isLater(rival, write)) return this.#lose('delete-lost', write, table, null, row.values);
    if (rival) this.#lose('row-deleted', rival, table, row.values, null);
    this.rows.splice(this.rows.indexOf(row), 1);
    this.deaths.push({ name: nameOf(table, row.values), seq: write.seq, table, values: row.values });
  }

  /** A row keeps its number if that is free, and otherwise goes above all that the table has ever held. */
  #number(changes) {
    const { id } = this.#transaction;
    const inserts = changes.filter(({ before }) => !before);
    for (const { table, after, assigned, write } of inserts) {
      if (!assigned) continue;
      let number = after.id;
      if (this.#find(table, after)) {
        const ofTable = (rows) => rows.filter((row) => row.table === table);
        const held = ofTable([...this.#model.rows, ...this.#model.deaths]).map(({ values }) => values.id);
        const given = ofTable([...this.births.values()]).map((row) => row.number);
        number = highest([...held, ...given, ...ofTable(inserts).map((insert) => insert.after.id)]) + 1n;
        this.outcomes.push('renumbered');
      }
      this.births.set(`${id} ${table.name} ${after.id}`, { table, number, born: write });
    }
  }

  #insert({ table, after, assigned, write }) {
    const { localSeq, basis } = this.#transaction;
    this.#requireParents(table, after);
    const values = this.#resolve(table, assigned ? { ...after, id: { localSeq, number: after.id } } : after);
    const row = isLoose(table, values) ? undefined : this.#find(table, values);
    if (!row) return void this.rows.push({ table, values, born: write, assigned, writes: [] });
    if (row.assigned && row.born.seq > basis) throw new SetAside('number taken');
    this.outcomes.push('inserts merged');
    this.#writeColumns(row, values, write, null);
  }

  #update(change) {
    const { table, before, after, write } = change;
    this.#requireParents(table, after);
    const [row, values] = [this.#target(change), this.#resolve(table, after)];
    if (row) this.#writeColumns(row, values, write, before);
    else this.#lose('row-deleted', write, table, values, null);
  }

  /** An insert, which has no `before`, has seen nothing of the row that it meets. */
  #writeColumns(row, values, write, before) {
    const races = new Map();
    for (const [column, value] of Object.entries(values)) {
      const held = row.values[column];
      const rival = latest(row.writes.filter((other) => other.column === column)) ?? row.born;
      const racing = !before || this.#isUnseen(rival);
      const adds = column === 'n';
      const wins = adds || !racing || isLater(write, rival);
      if (wins) {
        row.values[column] = adds ? held + value - (before?.n ?? 0n) : value;
        const stays = (other) => other.column !== column || (adds && other.replica !== write.replica);
        row.writes = [...row.writes.filter(stays), { ...write, column }];
      }
      if (adds && racing) this.outcomes.push('counters added');
      if (adds || !racing || held === value) continue;
      const pair = `${wins} ${rival.replica}`;
      const race = races.get(pair) ?? { loser: wins ? rival : write, lost: {}, kept: {} };
      races.set(pair, race);
      [race.lost[column], race.kept[column]] = wins ? [held, value] : [value, held];
    }
    for (const { loser, lost, kept } of races.values()) this.#lose('same-column', loser, row.table, lost, kept);
  }

  /** A child does not pass unseen to a new row that takes its deleted parent's number. */
  #judgeChildren() {
    for (const { table: root, values } of this.deaths.filter(({ table }) => table.numbered)) {
      for (const { table, values: child, born, writes } of this.rows) {
        if (table.parent !== root || table.to[0] !== 'id' || child[table.from[0]] !== values.id) continue;
        const write = writes.find(({ column }) => column === table.from[0]) ?? born;
        if (this.#isUnseen(write) && !isLoose(table, child)) throw new SetAside('parent replaced');
        this.#doubtful = true;
      }
    }
  }

  /** A guard sees a contested transaction's net changes one by one, so it may refuse one whose result would do. */
  #judgeGuard(table) {
    const rows = this.rows.filter((row) => row.table === table);
    if (table.guard === 'seats') {
      if (rows.length > SEATS) throw new SetAside('guard');
      const inserted = rows.filter(({ was }) => !was).length;
      this.#doubtful ||=
        inserted > 0 && this.#model.rows.filter((row) => row.table === table).length + inserted > SEATS;
    }
    for (const { was, values } of table.guard === 'frozen' ? rows : []) {
      if (was?.values.a !== FROZEN || was.values.note === values.note) continue;
      if (this.#isUnseen(was.writes.find(({ column }) => column === 'a') ?? was.born)) throw new SetAside('guard');
      this.#doubtful = true;
    }
  }
}
