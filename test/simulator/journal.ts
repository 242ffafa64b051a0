// What the applications saw of their own writes. It knows nothing of the stream, so it also finds a write that was
// captured or described wrongly, which the model would take on trust.

const tokensOf = (rows) => new Set(rows.flatMap((row) => [row?.tag, row?.note, row?.renamed]).filter(Boolean));
const allRows = (tables) => Object.values(tables).flat();

export class Journal {
  #schema;
  /** The tokens that were committed, and that no write has replaced after seeing them. */
  #standing;
  #links;
  /** By the tag of a row that a file joined with, that of the store's row under its key. */
  #aliases = new Map();
  /** By device and row, the tokens that the device has written there. */
  #own = new Map();
  /** Each time that a replica had nothing unsent: its name, its cursor and its rows. */
  sightings = [];
  /** The tokens in settled conflicts. A retry may have brought such a row back as a new one. */
  settledTokens = new Set();
  settledConflicts = [];

  constructor(schema, firstRows) {
    this.#schema = schema;
    this.#standing = tokensOf(allRows(firstRows));
    this.#links = new Set(this.#linksOf(firstRows));
  }

  /** A device's rows before and after a commit. */
  committed(device, before, after) {
    const [old, now] = [tokensOf(allRows(before)), tokensOf(allRows(after))];
    const placeOf = ({ name, assigned, key }, row) =>
      `${device.name} ${name} ${assigned ? row.tag : key.map((column) => row[column])}`.toLowerCase();
    for (const table of this.#schema.tables) {
      // A device has seen its own earlier writes to a row, even those that it holds aside for the moment.
      for (const row of before[table.name].filter(({ note }) => !now.has(note))) {
        for (const token of this.#own.get(placeOf(table, row)) ?? []) if (!now.has(token)) this.#standing.delete(token);
      }
      for (const row of table.key.length > 0 ? after[table.name] : []) {
        const place = placeOf(table, row);
        this.#own.set(place, [...(this.#own.get(place) ?? []), ...tokensOf([row]).difference(old)]);
      }
    }
    for (const token of old.difference(now)) this.#standing.delete(token);
    for (const token of now.difference(old)) this.#standing.add(token);
  }

  /** As {@link committed}, for the application's own SQL. A retry can only bring back a link that was made this way. */
  wrote(device, before, after) {
    this.committed(device, before, after);
    for (const link of this.#linksOf(after)) this.#links.add(link);
  }

  /** A join goes by key: a row of the file is the store's row of that number, and a retry can give that its tag. */
  joined(file, store) {
    for (const { name } of this.#schema.tables.filter(({ assigned }) => assigned)) {
      for (const { id, tag } of file[name]) {
        const held = store[name].find((row) => row.id === id);
        if (held) this.#aliases.set(tag, this.#aliases.get(held.tag) ?? held.tag);
      }
    }
  }

  /** Someone has seen the conflict, and has dealt with it. */
  settled({ changes }) {
    this.settledConflicts.push({ changes });
    for (const token of tokensOf(changes.map(({ lost }) => lost))) {
      this.#standing.delete(token);
      this.settledTokens.add(token);
    }
  }

  /** A horizon drops these conflicts unseen. */
  expired(conflicts) {
    const lost = conflicts.flatMap(({ changes }) => changes.map((change) => change.lost));
    for (const token of tokensOf(lost)) this.#standing.delete(token);
  }

  /** `copy` has seen what `device` wrote. */
  copied(device, copy) {
    const [from, to] = [device, copy].map(({ name }) => `${name.toLowerCase()} `);
    for (const [place, tokens] of [...this.#own]) {
      if (place.startsWith(from)) this.#own.set(place.replace(from, to), tokens);
    }
  }

  /** A file or the stream is destroyed, and with it the writes that none of these files holds. */
  keepOnly(devices) {
    const held = devices.map((device) => new Set(this.vanished(device.rows, device.store.conflicts())));
    for (const token of held.reduce((some, others) => some.intersection(others))) this.#standing.delete(token);
  }

  /** The tokens that are neither in the rows nor in the conflicts. */
  vanished(rows, conflicts) {
    const lost = conflicts.flatMap(({ changes }) => changes.map((change) => change.lost));
    return [...this.#standing.difference(tokensOf([...allRows(rows), ...lost]))];
  }

  /** The children that have a parent that nobody gave them. */
  strays(rows) {
    const plain = (link) => link.replaceAll(/\bw\d+/g, (tag) => this.#aliases.get(tag) ?? tag);
    const made = this.#aliases.size > 0 ? new Set(this.#links.values().map(plain)) : this.#links;
    return this.#linksOf(rows).filter((link) => !made.has(plain(link)));
  }

  /** Only a row that SQLite numbered keeps one tag for life: others merge with the rows that share their keys. */
  #linksOf(rows) {
    return this.#schema.tables
      .filter(({ parent, to }) => parent?.assigned && to[0] === 'id')
      .flatMap(({ name, parent, from, assigned }) =>
        rows[name].flatMap((child) => {
          const found = rows[parent.name].find(({ id }) => id === child[from[0]]);
          return found ? [`${name} ${assigned ? child.tag : 'row'} under ${found.tag}`] : [];
        }),
      );
  }
}
