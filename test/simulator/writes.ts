// Random statements for the rows that a replica has now. Values come from small domains, so that races are common.
// A statement may break a constraint; the application then goes on without it.

const DOMAINS = {
  id: [1n, 2n, 3n, 4n, 5n],
  k: ['a', 'b', 'c', 'A'],
  j: [1n, 2n],
  a: [0n, 1n, 2n],
  b: [0n, 1n, 2n, 1, null],
  u: ['x', 'y', 'z', 'X', null, null],
  n: [0n, 1n, 5n],
};

function literal(value) {
  if (typeof value === 'string') return `'${value}'`;
  return typeof value === 'number' ? value.toFixed(1) : `${value}`;
}

const assignments = (values, glue = ', ', sign = '=') =>
  Object.entries(values)
    .map(([column, value]) => `${column} ${sign} ${literal(value)}`)
    .join(glue);

/** Writes to one table. */
class Author {
  constructor(table, { dice, rows, token, device }) {
    Object.assign(this, { table, dice, rows, token, device });
    this.row = this.pickRow(table);
  }

  /** The newest row is the likeliest to be unsent still, and to have a number that will be used again. */
  pickRow({ name }) {
    return this.dice.oneIn(3) ? this.rows[name].at(-1) : this.dice.pick(this.rows[name]);
  }

  where(row = this.row) {
    const { key } = this.table;
    const columns = key.length === 0 || key.some((column) => row[column] === null) ? ['tag', 'a'] : key;
    return `WHERE ${assignments(Object.fromEntries(columns.map((column) => [column, row[column]])), ' AND ', 'IS')}`;
  }

  set(sql, row) {
    // In a table that refers to itself, SQLite lets UPDATE OR REPLACE commit an orphan.
    const replaces = this.dice.oneIn(5) && this.table.parent !== this.table;
    return `UPDATE ${replaces ? 'OR REPLACE ' : ''}${this.table.name} SET ${sql} ${this.where(row)}`;
  }

  values(columns) {
    const known = columns.filter((column) => DOMAINS[column]);
    const values = Object.fromEntries(known.map((column) => [column, this.dice.pick(DOMAINS[column])]));
    if ('k' in values && this.table.nullable && this.dice.oneIn(3)) values.k = null;
    return values;
  }

  reference() {
    const { parent, from, to, needsParent } = this.table;
    if (!parent) return {};
    const row = !needsParent && this.dice.oneIn(6) ? undefined : this.pickRow(parent);
    return Object.fromEntries(from.map((column, i) => [column, row?.[to[i]] ?? (needsParent ? 1n : null)]));
  }

  /** A note names its row's tag, so that an edit that lands on another row shows. */
  note() {
    return `note = tag || '/${this.token()}'`;
  }

  insert(verb = 'INSERT', tail = '') {
    const { table, dice } = this;
    const tag = this.token();
    const values = { ...this.values(table.columns), ...this.reference(), tag, note: `${tag}/` };
    if (table.assigned || dice.oneIn(2)) delete values.id;
    if (table.local) values.mine = `${this.device} ${tag}`;
    // Rows without a key can be equal in every column.
    if (table.key.length === 0 && dice.oneIn(2)) Object.assign(values, { tag: null, note: null, b: 0n, u: null });
    return `${verb} INTO ${table.name}(${Object.keys(values)}) VALUES (${Object.values(values).map(literal)}) ${tail}`;
  }
}

const edit = (author) => author.set(assignments(author.values([author.dice.pick(['a', 'b', 'u'])])));

/** Each gives its statements, or nothing if it does not suit the table. All but the inserts have a row to work on. */
const INSERTS = [
  [6, (author) => author.insert()],
  [1, (author) => author.insert('REPLACE')],
  [1, (author) => author.insert('INSERT OR IGNORE')],
  [1, (author) => author.insert('INSERT', `ON CONFLICT DO UPDATE SET a = excluded.a, ${author.note()}`)],
];
const OTHERS = [
  [4, (author) => author.set(author.note())],
  [4, edit],
  [2, (author) => author.set(`${assignments(author.values(['a', 'u']))}, ${author.note()}`)],
  [1, (author) => `UPDATE ${author.table.name} SET ${author.note()} WHERE a = ${author.dice.below(3)}`],
  [5, (author) => `DELETE FROM ${author.table.name} ${author.where()}`],
  [5, (author) => author.table.parent && author.set(assignments(author.reference()))],
  [3, (author) => author.table.counter && author.set(`n = n + ${author.dice.pick([-2, 1, 3])}`)],
  [1, (author) => author.table.local && author.set(`mine = '${author.device} ${author.token()}'`)],
  [1, (author) => ['SAVEPOINT undone', edit(author), author.insert(), 'ROLLBACK TO undone', 'RELEASE undone']],
  [
    2,
    function changeKey(author) {
      const key = assignments(author.values(author.table.key));
      return key && !author.table.assigned && author.set(key);
    },
  ],
  [
    4,
    function deleteChildless(author) {
      const { parent, name, from, to } = author.table;
      const isChildless = (row) => !author.rows[name].some((child) => child[from[0]] === row[to[0]]);
      const row = parent && author.dice.pick(author.rows[parent.name].filter(isChildless));
      return row && `DELETE FROM ${parent.name} ${new Author(parent, author).where(row)}`;
    },
  ],
  [
    2,
    function swapUnique(author) {
      const { row, table, dice, rows } = author;
      const other = dice.pick(rows[table.name]);
      const give = (target, u) => author.set(assignments({ u }), target);
      return table.unique && [give(row, 'spare'), give(other, row.u), give(row, other.u)];
    },
  ],
];

const weighted = (choices) => choices.flatMap(([weight, make]) => Array(weight).fill(make));

/** One run's habits. Leaving tables and kinds of statement out makes the others meet more often. */
export function habitsOf({ tables, bank }, dice) {
  const table = dice.pick(tables);
  return {
    tables: dice.oneIn(3) ? tables : [table, table.parent ?? table],
    bank: dice.oneIn(2) && bank,
    inserts: weighted(INSERTS),
    kinds: weighted([...INSERTS, ...OTHERS.filter(() => !dice.oneIn(3))]),
  };
}

export function insertInto(table, context) {
  return new Author(table, context).insert();
}

/** One statement for the whole booking, so that it fails as a whole. */
export function booking(bank, account, amount, tag) {
  const entry = `INSERT INTO entry(tag, account, amount) SELECT '${tag}', '${account}', ${amount}`;
  if (bank === 'trigger') return entry;
  return `UPDATE account SET n = n + ${amount} WHERE k = '${account}'; ${entry}`;
}

/** `context` has the dice, the replica's rows by table, its name, and a source of tokens. */
export function statements({ tables, bank, inserts, kinds }, context) {
  const { dice, token } = context;
  if (bank && dice.oneIn(4)) return [booking(bank, dice.pick(['a', 'b']), dice.pick([-3, -2, 1]), token())];
  for (;;) {
    const author = new Author(dice.pick(tables), context);
    const made = dice.pick(author.row ? kinds : inserts)(author);
    if (made) return [made].flat();
  }
}
