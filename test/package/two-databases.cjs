// Syncs two databases with whichever copy of the library it is given: one write by sync(), and one by live().
const { mkdtempSync } = require('node:fs');
const { DatabaseSync } = require('node:sqlite');

module.exports = async ({ create, join }) => {
  const folder = mkdtempSync('databases-');
  const [a, b] = ['a', 'b'].map((name) => new DatabaseSync(`${folder}/${name}.db`));
  a.exec('CREATE TABLE note (id INTEGER PRIMARY KEY, text TEXT)');
  const first = await create(a, { relay: process.env.TIDEMARK_RELAY, apiKey: process.env.TIDEMARK_API_KEY });
  const second = await join(b, await first.invite());

  a.exec("INSERT INTO note (text) VALUES ('once')");
  await first.sync();
  await second.sync();

  const changed = new Promise((resolve) => second.on('change', resolve));
  first.live();
  second.live();
  a.exec("INSERT INTO note (text) VALUES ('live')");
  await changed;

  await Promise.all([first.close(), second.close()]);
  console.log(b.prepare("SELECT group_concat(text, ', ') AS texts FROM note").get().texts);
};
