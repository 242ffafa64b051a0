// Two databases are edited while the relay is down, and then merge. `npm run demo` runs this.
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { DatabaseSync } from 'node:sqlite';
import { styleText } from 'node:util';
import { create, join } from 'tidemark';
import { startRelay } from 'tidemark/testing';

const folder = mkdtempSync(`${tmpdir()}/tidemark-demo-`);
process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
const [data, keys] = [`${folder}/relay`, `${folder}/keys`];
using laptop = new DatabaseSync(`${folder}/laptop.db`);
using till = new DatabaseSync(`${folder}/till.db`);
const machines = { laptop, till };

const step = (text) => console.log(`\n${styleText('bold', text)}`);

function write(name, sql) {
  console.log(`  ${name.padEnd(6)}  ${sql}`);
  machines[name].exec(sql);
}

function show() {
  const [left, right] = Object.entries(machines).map(([name, db]) => [
    `${name}.db`,
    ...[{ id: 'id', name: 'name', price: 'price', qty: 'qty' }, ...db.prepare('SELECT * FROM product').all()].map(
      ({ id, name, price, qty }) => `${`${id}`.padEnd(4)}${name.padEnd(12)}${`${price}`.padEnd(7)}${qty}`,
    ),
  ]);
  console.log(`\n${left.map((line, i) => `  ${line.padEnd(34)}${right[i]}`).join('\n')}`);
}

step('1. A relay starts. The laptop makes a store from its database, and the till joins.');
let relay = await startRelay({ data });
laptop.exec(`
  CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT UNIQUE, price INTEGER, qty INTEGER CHECK (qty >= 0));
  INSERT INTO product (name, price, qty) VALUES ('Tea', 4, 10), ('Coffee', 6, 10)`);
await using first = await create(laptop, { relay: relay.url, apiKey: relay.apiKey, counters: ['product.qty'], keys });
await using second = await join(till, await first.invite(), { keys });
show();

step('2. The relay goes down, and both go on writing.');
await relay.close();
write('laptop', "UPDATE product SET name = 'Green tea', qty = qty - 3 WHERE id = 1");
write('laptop', 'UPDATE product SET price = 7 WHERE id = 2');
write('laptop', "INSERT INTO product (name, price, qty) VALUES ('Cocoa', 5, 8)");
console.log(`  laptop  sync: ${(await first.sync()).push.kind}, ${first.status().unsent} changes wait`);
write('till', 'UPDATE product SET price = 5, qty = qty - 4 WHERE id = 1');
write('till', 'UPDATE product SET price = 8 WHERE id = 2');
write('till', "INSERT INTO product (name, price, qty) VALUES ('Honey', 9, 2)");
console.log(`  till    sync: ${(await second.sync()).push.kind}, ${second.status().unsent} changes wait`);
show();

step('3. The relay is back, and both sync.');
relay = await startRelay({ data, port: Number(new URL(relay.url).port) });
for (const store of [first, second, first]) await store.confirm();
await relay.close();
show();

const [{ from, to }] = second.renumberings();
const [{ lost, kept }] = first.conflicts()[0].changes;
console.log(`
  Tea has the laptop's name and the till's price. Its qty is a counter, so both sales count.
  Both inserted row ${from}, so Honey became row ${to}.
  Both priced Coffee. The later ${kept.price} stands, and the ${lost.price} is kept as a conflict to retry or dismiss.`);

step("4. The relay's files are searched for the data.");
const files = readdirSync(data, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
const held = Buffer.concat(files.map(({ parentPath, name }) => readFileSync(`${parentPath}/${name}`)));
for (const word of ['product', 'Coffee', 'Honey'])
  console.log(`  ${word}: ${held.includes(word) ? 'FOUND' : 'not found'}`);
