"""Writes to a replica from Python, while `tidemark sync DB --watch` runs beside it.

Usage: python3 transfer.py DB SOURCE TARGET AMOUNT
"""

import sqlite3
import sys
from contextlib import closing, contextmanager

# Triggers cannot see a commit. This marks a transaction's edges, so that it is merged by itself.
FRAME = "INSERT INTO _tidemark_frame DEFAULT VALUES"


@contextmanager
def transaction(db):
    # A plain BEGIN that reads and then writes fails at once if the watcher wrote in between. This one waits its turn.
    db.execute("BEGIN IMMEDIATE")
    with db:
        db.execute(FRAME)
        yield
        db.execute(FRAME)


path, source, target, amount = sys.argv[1:]

# `timeout` is the busy timeout, in seconds. With no isolation level, Python begins no transaction of its own.
with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db, transaction(db):
    db.execute("UPDATE account SET balance = balance - ? WHERE name = ?", (int(amount), source))
    db.execute("UPDATE account SET balance = balance + ? WHERE name = ?", (int(amount), target))
