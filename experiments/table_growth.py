"""How the cost of reading a file grows with it, for docs/results/own-domains.md.

    python experiments/table_growth.py

Each kind of file is read at two sizes, the second with ten times the rows. Time is the least CPU
time of three calls of `make`. Memory is the peak of what a further call allocates in Python and
NumPy. The script fails if either grows much faster than the file, or if a limit is slow to refuse.
"""

import contextlib
import csv
import json
import random
import sqlite3
import tempfile
import time
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd

import jaxdial as jd

RESULTS = Path(__file__).parent / "results"
ROWS, REPEATS = (2_000, 20_000), 3
SLACK, REFUSAL_SECONDS = 1.5, 1.0  # The first allows for caches, and for noise in the clock.


def products(rows):
    """A name, four categories, a price and a list whose possible values grow with the table."""
    rng = random.Random(0)
    return [
        {"name": f"product {number:06}"}
        | {f"slot_{size}": f"kind {rng.randrange(size)}" for size in (2, 5, 20, 100)}
        | {"price": f"{rng.uniform(1, 99):.2f}"}
        | {"tags": ", ".join(f"tag {rng.randrange(rows // 10):04}" for _ in range(1 + number % 3))}
        for number in range(rows)
    ]


def sentences(rows):
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioubdgklmnst", k=rng.randrange(2, 9))) for _ in range(2_000)]
    return [
        {side: " ".join(rng.choices(words, k=8)) for side in ("source", "target")}
        for _ in range(rows)
    ]


def as_text(path, records, encoding="utf-8", delimiter=","):
    with path.open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, records[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(records)


def as_workbook(path, records, has_far_cell=False):
    book = openpyxl.Workbook()
    for row in [list(records[0]), *(list(record.values()) for record in records)]:
        book.active.append(row)
    if has_far_cell:
        book.active["XFD1"].number_format = "0.00"
    book.save(path)


def as_rules(path, records):
    slots = [name for name in records[0] if name.startswith("slot")]
    rules = {"requestable": list(records[0]), "system_requestable": slots, "informable": {}}
    path.write_text(json.dumps(rules))
    with contextlib.closing(sqlite3.connect(path.with_name("a-dbase.db"))) as connection:
        pd.DataFrame(records).to_sql("a", connection, index=False)


def as_parallel(path, records):
    for side in records[0]:
        path.with_name(side).write_text("\n".join(record[side] for record in records))


def as_json(shape):
    return lambda path, records: path.write_text(json.dumps(shape(records)))


def as_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))


KINDS = {  # the name of the file, its records and how to write them
    "CSV": ("a.csv", products, as_text),
    "UTF-16 with tabs": ("a.txt", products, lambda *both: as_text(*both, "utf-16", "\t")),
    "JSON objects": ("a.json", products, as_json(list)),
    "JSON lists": ("a.json", products, as_json(lambda r: [[*r[0]], *([*o.values()] for o in r)])),
    "JSON by id": ("a.json", products, as_json(lambda r: {f"p{n}": o for n, o in enumerate(r)})),
    "JSON with a map by id": (
        "a.json",
        products,
        as_json(lambda r: [o | {"ratings": {f"user{n}": 5}} for n, o in enumerate(r)]),
    ),
    "JSON lines": ("a.jsonl", products, as_lines),
    "Workbook": ("a.xlsx", products, as_workbook),
    "Workbook with a cell at XFD1": ("a.xlsx", products, lambda *both: as_workbook(*both, True)),
    "PyDial rules": ("a-rules.json", products, as_rules),
    "Pairs in CSV": ("a.csv", sentences, as_text),
    "Pairs in parallel files": ("source,target", sentences, as_parallel),
}
TOO_WIDE = [{f"c{number}": "x" for number in range(16_000)}] * 20
REFUSED = {
    "JSON 100,000 deep": ("a.json", lambda path: path.write_text("[" * 10**5 + "]" * 10**5)),
    "JSON 16,000 wide": ("a.json", lambda path: as_json(list)(path, TOO_WIDE)),
    "CSV 16,000 wide": ("a.csv", lambda path: as_text(path, TOO_WIDE)),
    "Workbook 16,000 wide": ("a.xlsx", lambda path: as_workbook(path, TOO_WIDE)),
}


def unpacked_size(path):
    if path.suffix != ".xlsx":
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(part.file_size for part in archive.infolist())


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def cost(name, records, write):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write(Path(name), records)
        size = sum(map(unpacked_size, Path().iterdir()))
        least = min(seconds(lambda: jd.make(name)) for _ in range(REPEATS))
        tracemalloc.start()
        jd.make(name)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return pd.Series({"file_mb": size / 1e6, "seconds": least, "memory_mb": peak / 1e6})


def refuse(name):
    try:
        jd.make(name)
    except jd.UsageError as error:
        assert "limit" in str(error), error
    else:
        raise AssertionError(f"{name} was read")


def growth():
    for kind, (name, records, write) in KINDS.items():
        small, large = (cost(name, records(rows), write) for rows in ROWS)
        ratios = dict(zip(("file_x", "seconds_x", "memory_x"), large / small, strict=True))
        yield {"kind": kind, **large, **ratios}


def refusals():
    for kind, (name, write) in REFUSED.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write(Path(name))
            yield {"kind": kind, "seconds": seconds(lambda name=name: refuse(name))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    grown, refused = pd.DataFrame(growth()), pd.DataFrame(refusals())
    table = pd.concat([grown, refused]).round(3)
    print(table.to_string(index=False, na_rep=""))
    table.to_csv(RESULTS / "table_growth.csv", index=False)
    assert (grown[["seconds_x", "memory_x"]].max(axis=1) <= SLACK * grown.file_x).all()
    assert (refused.seconds <= REFUSAL_SECONDS).all()
