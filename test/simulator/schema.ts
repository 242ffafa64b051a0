// Random schemas. Besides its key and constraints, every table has a `tag`, written once by the insert, and a `note`.
// Both hold tokens that no other write uses, so that the journal can follow each write to its end.
import * as fc from 'fast-check';

export const SEATS = 4;
export const FROZEN = 2n;

const INTEGER = { columns: ['id INTEGER PRIMARY KEY'], key: ['id'], numbered: true };
const PAIR = { columns: ['k TEXT NOT NULL', 'j INT NOT NULL'], key: ['k', 'j'], constraint: 'PRIMARY KEY (k, j)' };
/** `assigned` says that only SQLite chooses the keys. `needsParent` makes the parent's number part of the key. */
const KEYS = {
  assigned: { ...INTEGER, assigned: true },
  autoincrement: { ...INTEGER, columns: ['id INTEGER PRIMARY KEY AUTOINCREMENT'], assigned: true },
  mixed: INTEGER,
  text: { columns: ['k TEXT PRIMARY KEY NOT NULL'], key: ['k'] },
  nocase: { columns: ['k TEXT PRIMARY KEY COLLATE NOCASE'], key: ['k'], suffix: 'WITHOUT ROWID', nocase: true },
  nullable: { columns: ['k TEXT PRIMARY KEY'], key: ['k'], nullable: true },
  pair: PAIR,
  clustered: { ...PAIR, suffix: 'WITHOUT ROWID' },
  none: { columns: [], key: [] },
  shared: { columns: ['p_id INTEGER PRIMARY KEY'], key: ['p_id'], needsParent: true },
  link: {
    columns: ['p_id INT NOT NULL', 'j INT NOT NULL'],
    key: ['p_id', 'j'],
    constraint: 'PRIMARY KEY (p_id, j)',
    needsParent: true,
  },
};

const UNIQUES = ['(u)', '(u COLLATE NOCASE)', '(u, a)', '(u) WHERE a > 0', '(lower(u))'];
const ACTIONS = [
  '',
  'DEFERRABLE INITIALLY DEFERRED',
  'ON DELETE CASCADE ON UPDATE CASCADE',
  'ON DELETE CASCADE',
  'ON DELETE SET NULL ON UPDATE CASCADE',
];

const oneIn = (count) => fc.nat(count - 1).map((n) => n === 0);
const sometimes = (...choices) => fc.constantFrom(null, null, null, ...choices);

const tableChoices = fc.record({
  kind: fc.constantFrom('assigned', 'assigned', 'assigned', 'mixed', ...Object.keys(KEYS)),
  unique: sometimes(...UNIQUES),
  parent: fc.option(fc.nat(5), { freq: 4 }),
  toUnique: oneIn(2),
  action: fc.constantFrom(...ACTIONS),
  check: oneIn(3),
  counter: oneIn(3),
  local: oneIn(3),
  guard: sometimes(null, null, 'seats', 'frozen'),
  touch: oneIn(5),
  search: oneIn(5),
});

export const schemas = fc
  .record({
    tables: fc.array(tableChoices, { minLength: 1, maxLength: 3 }),
    bank: sometimes('plain', 'trigger'),
    recursive: oneIn(3),
    drivers: fc.array(fc.constantFrom('node:sqlite', 'better-sqlite3'), { minLength: 5, maxLength: 5 }),
    size: fc.constantFrom(2, 2, 2, 2, 3, 3, 3, 4, 5),
  })
  .map(({ tables: choices, bank, recursive, drivers, size }) => {
    const tables = [];
    for (const choice of choices) tables.push(tableOf(choice, tables));
    const all = bank ? [...tables, ...bankTables(bank)] : tables;
    return {
      /** The tables that take random writes. */
      tables,
      all,
      bank,
      // Without it, the application's own REPLACE leaves its full-text index stale.
      recursive: recursive || tables.some(({ search }) => search),
      drivers: drivers.slice(0, size),
      settings: {
        counters: all.flatMap(({ name, counter }) => (counter ? [`${name}.n`] : [])),
        local: all.flatMap(({ name, local }) => (local ? [`${name}.mine`] : [])),
      },
    };
  });

function tableOf(choice, earlier) {
  const owner = earlier.findLast(({ key, numbers }) => key.length === 1 && numbers[key[0]]);
  const shape = KEYS[KEYS[choice.kind].needsParent && !owner ? 'assigned' : choice.kind];
  const keyed = shape.key.length > 0;
  const table = {
    ...choice,
    ...shape,
    name: `t${earlier.length}`,
    counter: choice.counter && keyed,
    local: choice.local && keyed,
    touch: choice.touch && keyed && !shape.nullable,
    search: choice.search && shape.numbered,
    /** For each column that holds row numbers, the table that they are of. */
    numbers: {},
  };
  if (shape.numbered) table.numbers.id = table;
  const columns = [...shape.columns, 'tag TEXT', 'note TEXT', 'a INT', 'b', 'u TEXT'];
  if (table.counter) columns.push('n INT NOT NULL DEFAULT 0');
  const constraints = [shape.constraint, table.check && 'CHECK (a + b < 4)'];

  const parents = [...earlier, ...earlier, table].filter(({ key }) => key.length > 0);
  table.parent = shape.needsParent
    ? owner
    : choice.parent === null
      ? undefined
      : parents[choice.parent % parents.length];
  if (table.parent) {
    const { parent } = table;
    table.to = choice.toUnique && parent.unique === '(u)' && !shape.needsParent ? ['u'] : parent.key;
    table.from = shape.needsParent ? ['p_id'] : table.to.map((column) => `r_${column}`);
    table.from.forEach((column, i) => {
      if (!shape.needsParent) columns.push(`${column} ${['k', 'u'].includes(table.to[i]) ? 'TEXT' : 'INT'}`);
      if (parent.numbers[table.to[i]]) table.numbers[column] = parent.numbers[table.to[i]];
    });
    const action = shape.needsParent ? choice.action.replace('SET NULL', 'CASCADE') : choice.action;
    constraints.push(`FOREIGN KEY (${table.from}) REFERENCES ${parent.name}(${table.to}) ${action}`);
  }
  table.columns = columns.map((column) => column.split(' ')[0]);
  const parts = [...columns, table.local && 'mine TEXT', ...constraints].filter(Boolean);
  table.sql = [`CREATE TABLE ${table.name}(${parts.join(', ')}) ${shape.suffix ?? ''}`];
  if (table.unique) table.sql.push(`CREATE UNIQUE INDEX ${table.name}_u ON ${table.name}${table.unique}`);
  table.triggers = triggersOf(table);
  return table;
}

function triggersOf({ name, key, guard, touch, search }) {
  const trigger = (role, event, body) => `CREATE TRIGGER ${name}_${role} ${event} BEGIN ${body}; END`;
  const refuse = `SELECT RAISE(ABORT, '${guard}')`;
  const thisRow = key.map((column) => `${column} = NEW.${column}`).join(' AND ');
  const index = `INSERT INTO ${name}_text(rowid, note) VALUES (NEW.id, NEW.note)`;
  const unindex = `INSERT INTO ${name}_text(${name}_text, rowid, note) VALUES ('delete', OLD.id, OLD.note)`;
  return [
    guard === 'seats' &&
      trigger(guard, `BEFORE INSERT ON ${name} WHEN (SELECT count(*) FROM ${name}) >= ${SEATS}`, refuse),
    guard === 'frozen' &&
      trigger(guard, `BEFORE UPDATE ON ${name} WHEN OLD.a = ${FROZEN} AND NEW.note IS NOT OLD.note`, refuse),
    touch && trigger('touch', `AFTER UPDATE OF note ON ${name}`, `UPDATE ${name} SET b = (b + 1) % 2 WHERE ${thisRow}`),
    search && [
      `CREATE VIRTUAL TABLE ${name}_text USING fts5(note, content=${name}, content_rowid=id)`,
      trigger('index', `AFTER INSERT ON ${name}`, index),
      trigger('unindex', `AFTER DELETE ON ${name}`, unindex),
      trigger('reindex', `AFTER UPDATE OF id, note ON ${name}`, `${unindex}; ${index}`),
    ],
  ]
    .flat()
    .filter(Boolean);
}

/** Each balance is a counter that must equal the sum of an append-only ledger, whatever is merged or set aside. */
function bankTables(kind) {
  const account = {
    name: 'account',
    columns: ['k', 'n'],
    key: ['k'],
    counter: true,
    numbers: {},
    sql: ['CREATE TABLE account(k TEXT PRIMARY KEY, n INT CHECK (n >= 0))'],
    triggers: [],
  };
  const entry = {
    ...KEYS.assigned,
    name: 'entry',
    columns: ['id', 'tag', 'account', 'amount'],
    sql: ['CREATE TABLE entry(id INTEGER PRIMARY KEY, tag TEXT, account TEXT, amount INT)'],
    triggers: ['UPDATE', 'DELETE'].map(
      (event) => `CREATE TRIGGER no_${event} BEFORE ${event} ON entry BEGIN SELECT RAISE(ROLLBACK, 'append only'); END`,
    ),
  };
  entry.numbers = { id: entry };
  if (kind === 'trigger') {
    entry.triggers.push(
      'CREATE TRIGGER book AFTER INSERT ON entry BEGIN UPDATE account SET n = n + NEW.amount WHERE k = NEW.account; END',
    );
  }
  return [account, entry];
}

/** Without `triggers`, only the tables and their constraints. */
export function sqlOf({ all }, { triggers }) {
  return all.flatMap((table) => [...table.sql, ...(triggers ? table.triggers : [])]).join(';\n');
}
