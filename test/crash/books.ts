// Data that shows a write lost or applied twice: a counter, and a table with no key.
export const BOOKS = `CREATE TABLE total(id INTEGER PRIMARY KEY, n); INSERT INTO total VALUES (1, 0);
  CREATE TABLE sale(id INTEGER PRIMARY KEY); CREATE TABLE trail(sale REFERENCES sale)`;
export const COUNTERS = { counters: ['total.n'] };
export const SELL = `BEGIN IMMEDIATE; UPDATE total SET n = n + 1; INSERT INTO sale DEFAULT VALUES;
  INSERT INTO trail VALUES (last_insert_rowid()); COMMIT`;

/** The number of sales, counted in four ways. */
export const tallies = (peer) =>
  peer.rows('SELECT n, (SELECT count(*) FROM sale), count(sale), count(DISTINCT sale) FROM total LEFT JOIN trail')[0];
export const allAt = (sales) => [sales, sales, sales, sales];
