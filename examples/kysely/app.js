// Moves money from checking to savings in an async transaction, and prints the balances. Usage: node app.js DB AMOUNT
import Database from 'better-sqlite3';
import { Kysely, SqliteDialect } from 'kysely';
import { ConflictError } from 'tidemark';
import { connect } from '../connect.js';

const [path, amount] = [process.argv[2], Number(process.argv[3])];
const sqlite = new Database(path);
sqlite.exec(`
  CREATE TABLE IF NOT EXISTS account (name TEXT PRIMARY KEY, balance INTEGER NOT NULL CHECK (balance >= 0));
  INSERT OR IGNORE INTO account VALUES ('checking', 100), ('savings', 0)`);
const db = new Kysely({ dialect: new SqliteDialect({ database: sqlite }) });
const store = await connect(sqlite, { counters: ['account.balance'] });

// A transaction may stay open across awaits. Tidemark waits for its end, and merges it as one.
await db.transaction().execute(async (transaction) => {
  const add = (name, change) =>
    transaction
      .updateTable('account')
      .set((eb) => ({ balance: eb('balance', '+', change) }))
      .where('name', '=', name)
      .execute();
  await add('checking', -amount);
  await add('savings', amount);
});

try {
  await store.confirm();
} catch (error) {
  if (!(error instanceof ConflictError)) throw error;
  console.log('Declined: another device spent the money first.');
  await store.dismiss(error.conflict.id);
}

const accounts = await db.selectFrom('account').selectAll().orderBy('name').execute();
console.log(accounts.map(({ name, balance }) => `${name} ${balance}`).join(', '));
await store.close({ flush: true });
await db.destroy();
