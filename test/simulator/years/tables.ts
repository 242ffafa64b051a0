// Migrations that rename a table, drop one, or rewrite a column in place, and the writes and checks that go with them.
import assert from 'node:assert/strict';

const tableOf = (name, columns, firstRows) => ({
  name,
  columns: columns.map((column) => column.split(' ')[0]),
  sql: [`CREATE TABLE ${name}(${columns.join(', ')})`, `INSERT INTO ${name} VALUES ${firstRows}`],
  triggers: [],
});

const MEMO = tableOf('memo', ['k TEXT PRIMARY KEY', 'note TEXT'], "('a', 'first')");
/** Amounts are from 1 to 9 until their migration, and a hundred times that afterwards. */
const WARE = tableOf('ware', ['k TEXT PRIMARY KEY', 'price INT', 'cost INT'], "('a', 1, 2), ('untouched', 3, 4)");

/** As the others in schema.ts. `had` tells from a file's schema that it has run, and `table` is one that it needs. */
export const TABLE_MIGRATIONS = {
  renameTable: {
    had: (sql) => /\bmoved\b/.test(sql),
    sql: ({ tables, moved }) =>
      [
        `ALTER TABLE ${moved} RENAME TO moved`,
        // A full-text index does not follow the rename of its table.
        ...(tables.find(({ name }) => name === moved).search
          ? [
              `DROP TABLE ${moved}_text`,
              `CREATE VIRTUAL TABLE ${moved}_text USING fts5(note, content=moved, content_rowid=id)`,
              `INSERT INTO ${moved}_text(${moved}_text) VALUES ('rebuild')`,
            ]
          : []),
      ].join('; '),
  },
  dropTable: { table: MEMO, had: (sql) => !/\bmemo\b/.test(sql), sql: () => 'DROP TABLE memo' },
  /** Replicas on the old schema stop before it. */
  rewrite: {
    table: WARE,
    had: (sql) => /\bcents\b/.test(sql),
    sql: () => 'ALTER TABLE ware RENAME price TO cents; UPDATE ware SET cents = cents * 100',
  },
  /** Replicas on the old schema pull it. With a journal it changes only data, as a plain index is each file's own. */
  additiveRewrite: {
    table: WARE,
    had: (sql) => /\bby_cost\b/.test(sql),
    sql: ({ keepsJournal }) =>
      `${keepsJournal ? '' : 'ALTER TABLE ware ADD currency TEXT; '}CREATE INDEX by_cost ON ware(cost);
      UPDATE ware SET cost = cost * 100`,
  },
};

/** A statement for the first schema, for a file that has renamed the table. */
export const afterMove = ({ moved }, sql) => sql.replaceAll(new RegExp(`\\b${moved}\\b`, 'g'), 'moved');

function writeSql(world, device, sql) {
  const before = device.rows;
  device.db.exec(sql);
  world.log(device, sql);
  world.journal.wrote(device, before, device.look());
}

function writeMemo(world, device, [dice]) {
  if (!device.rows.memo || device.has('dropTable')) return;
  const [key, note] = [dice.pick(['a', 'b', world.token()]), world.token()];
  writeSql(world, device, `INSERT INTO memo VALUES ('${key}', '${note}') ON CONFLICT DO UPDATE SET note = '${note}'`);
}

/** The application writes amounts in the unit of its own release. */
function writeWare(world, device, [dice]) {
  if (!device.rows.ware) return;
  const amount = (kind) => (1 + dice.below(9)) * (device.has(kind) ? 100 : 1);
  const [price, cost] = [amount('rewrite'), amount('additiveRewrite')];
  const edit = dice.pick([`${device.has('rewrite') ? 'cents' : 'price'} = ${price}`, `cost = ${cost}`]);
  const values = `('${dice.pick(['a', 'b', world.token()])}', ${price}, ${cost})`;
  const columns = `(k, ${device.has('rewrite') ? 'cents' : 'price'}, cost)`;
  writeSql(world, device, `INSERT INTO ware${columns} VALUES ${values} ON CONFLICT DO UPDATE SET ${edit}`);
}

export const TABLE_WRITES = { writeMemo: { weight: 4, run: writeMemo }, writeWare: { weight: 4, run: writeWare } };

/** What takes from the stream its record of who wrote a row, or gives the author another replica id. */
const FORGETS = ['horizon', 'reseed', 'copy', 'restore', 'keys lost', 'detach'];

/**
 * At rest, no amount has been rewritten twice, and none that the first run saw has been missed. The others are up to
 * their authors' runs. Those know them only by that record, and only until the next migration; a retry writes them as
 * they were.
 */
export function checkRewrites({ owner, schema, reached, journal, version }) {
  const isForgotten = Object.keys(reached).some((what) => FORGETS.some((start) => what.startsWith(start)));
  const isRetried = journal.settledConflicts.some(({ changes }) => changes.some(({ table }) => table === 'ware'));
  for (const { k, price, cents = price, cost } of owner.rows.ware ?? []) {
    for (const [kind, amount] of Object.entries({ rewrite: cents, additiveRewrite: cost })) {
      const unit = owner.has(kind) ? 100n : 1n;
      assert(amount < 10n * unit, `the ware ${k} is rewritten once too often: ${kind}`);
      const mayMiss = k !== 'untouched' && (isForgotten || isRetried || schema.migrations[version - 1]?.kind !== kind);
      assert(mayMiss || amount >= unit, `the ware ${k} has missed its migration: ${kind}`);
    }
  }
}

/**
 * The writes that are neither in the rows nor in the conflicts. A dropped table takes along the rows that the tool saw,
 * but only one replica's drop takes effect: what the others held beyond that must be in conflicts.
 */
export function vanished({ journal, owner, dropped }, conflicts) {
  return [[], ...dropped]
    .map((rows) => journal.vanished({ ...owner.rows, dropped: rows }, conflicts))
    .reduce((fewest, tokens) => (tokens.length < fewest.length ? tokens : fewest));
}
