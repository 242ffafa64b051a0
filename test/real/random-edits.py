"""Makes seeded random edits to any database, with foreign keys on: random-edits.py PATH SEED COUNT."""

import random
import sqlite3
import sys

path, seed, count = sys.argv[1:]
chance = random.Random(seed)
db = sqlite3.connect(path, timeout=30, isolation_level=None)
db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF")


def rows(sql, *values):
    return db.execute(sql, values).fetchall()


tables = [name for (name,) in rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_tidemark_*' AND name NOT GLOB 'sqlite_*'")]


def pick(table):
    """One of the last few rows, so that replicas meet on the same rows, and on each other's new ones."""
    last = rows(f'SELECT rowid FROM "{table}" ORDER BY rowid DESC LIMIT 3')
    return chance.choice(last)[0] if last else 1


def edit():
    table = chance.choice(tables)
    columns = rows("SELECT name, pk FROM pragma_table_info(?)", table)
    parents = dict(rows('SELECT "from", "table" FROM pragma_foreign_key_list(?)', table))
    key = [name for name, pk in columns if pk]
    free = [name for name, _ in columns if key != [name]]
    action = chance.choice(["insert", "insert", "update", "update", "delete", "rekey"])
    if action == "insert":
        values = [str(pick(parents[name])) if name in parents else f'"{name}"' for name in free]
        names = ", ".join(f'"{name}"' for name in free)
        rows(f'INSERT INTO "{table}"({names}) SELECT {", ".join(values)} FROM "{table}" WHERE rowid = ?', pick(table))
    elif action == "update":
        name = chance.choice(free)
        value = pick(parents[name]) if name in parents else chance.choice([chance.randrange(100), chance.random(), seed, None])
        rows(f'UPDATE "{table}" SET "{name}" = ? WHERE rowid = ?', value, pick(table))
    elif action == "delete":
        rows(f'DELETE FROM "{table}" WHERE rowid = ?', pick(table))
    else:
        rows(f'UPDATE "{table}" SET "{key[0]}" = "{key[0]}" + ? WHERE rowid = ?', chance.randint(1, 3), pick(table))


for _ in range(int(count)):
    framed = chance.random() < 0.9
    db.execute("BEGIN IMMEDIATE")
    if framed:
        db.execute("INSERT INTO _tidemark_frame DEFAULT VALUES")
    for _ in range(chance.randint(1, 3)):
        try:
            edit()
        except sqlite3.IntegrityError:
            pass
    if framed:
        db.execute("INSERT INTO _tidemark_frame DEFAULT VALUES")
    db.execute("COMMIT")
