"""Writes data/sales.db, with made-up figures."""

import sqlite3
from contextlib import closing
from pathlib import Path

SALES = [("North", "lamp", 1200), ("North", "desk", 3400), ("South", "lamp", 800), ("West", "desk", 5100)]

with closing(sqlite3.connect(Path(__file__).parent / "data" / "sales.db")) as database, database:
    database.execute("DROP TABLE IF EXISTS sales")
    database.execute("CREATE TABLE sales (region TEXT, product TEXT, revenue INTEGER)")
    database.executemany("INSERT INTO sales VALUES (?, ?, ?)", SALES)
