"""Tables as they are published: lists, gaps, encodings, shop exports, amounts and JSON's shapes."""

import contextlib
import csv
import io
import json
import re
import sqlite3
import warnings

import chex
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.envs.slot_filling import database
from jaxdial.ops import bitset
from jaxdial.registry import tasks
from jaxdial.tables import domain, table
from jaxdial.tables.column_roles import TableOptions

TREES = "amber birch cobalt dune ember fjord garnet heath indigo juniper kelp larch".split()  # noqa: SIM905
CUISINES = [["Thai"], ["Thai", "Vegan"], ["Greek", "Thai"], ["Greek"], ["Vegan", "Thai"], ["Greek"]]
AREAS = ["quay", "hill", "hill", "quay", "hill", "quay"]


def written(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def with_column(header, cells):
    """Twelve places, with an area and this column."""
    cells = (list(cells) * 12)[:12]
    return written([("name", "area", header), *zip(TREES, AREAS * 2, cells, strict=True)])


@pytest.fixture
def read(tmp_path):
    def read(content, name="places.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            ontology, _ = domain.read_ontology(path, TableOptions(**options))
        read.notes = " ".join(str(note.message) for note in notes)
        return ontology

    return read


def column(ontology, name):
    return [row[ontology.columns.index(name)] for row in ontology.rows]


def values(ontology, name):
    return dict(ontology.listed)[name]


def test_a_search_finds_each_value_of_a_list_also_once_it_is_saved(tmp_path):
    (path := tmp_path / "kitchens.csv").write_text(with_column("food", map(", ".join, CUISINES)))
    env = jd.make(path)
    area, food = env.domain.ontology.values[:2]
    found = database.matching(env.domain, np.array([area.index("hill"), food.index("thai")]))
    assert bitset.large_size(found) == 6
    assert "  constraints  area (2), food (3)\n  lists        food\n" in env.summary()
    chex.assert_trees_all_equal(tasks.restore(str(path), json.loads(json.dumps(env.saved()))), env)


@pytest.mark.medium
def test_the_rule_serves_users_who_want_any_value_of_a_list(tmp_path):
    (path := tmp_path / "kitchens.csv").write_text(with_column("food", map(", ".join, CUISINES)))
    env = jd.make(path, error_rate=0)
    assert jd.evaluate(env, jd.rule_policy(env), 500)["success"] >= 0.98


LIST_FORMS = {
    **{repr(mark): mark.join for mark in (",", "; ", "|", " / ", "、", " ,  ", "\n", " • ", " · ")},
    "and": ", and ".join,
    "JSON": json.dumps,
    "Python": repr,
    "tuple": lambda own: repr(tuple(own)),
    "NumPy": lambda own: str(np.array(own)),
    "JSON with null": lambda own: json.dumps([*own, None]),
    "objects": lambda own: json.dumps([{"id": len(value), "name": value} for value in own]),
    "PostgreSQL": lambda own: "{" + ",".join(own).replace("Thai", '"Thai"') + "}",
    "repeats and gaps": lambda own: ", ".join([*own, own[0].upper(), "n/a", "?", ""]),
}


@pytest.mark.parametrize("form", LIST_FORMS)
def test_every_form_of_a_list_gives_its_values(read, form):
    ontology = read(with_column("food", map(LIST_FORMS[form], CUISINES)))
    assert column(ontology, "food") == [", ".join(own).lower() for own in CUISINES * 2]
    assert values(ontology, "food") == ("greek", "thai", "vegan")
    assert ontology.lists == (("food", ", "),)


def test_the_values_of_a_json_list_stay_whole(read):
    casts = [["Lee, Jr.", "Ann"], ["Ann"], [], ["Bo", "Lee, Jr."]] * 3
    records = [{"title": title, "cast": cast} for title, cast in zip(TREES, casts, strict=True)]
    ontology = read(json.dumps(records), "films.json")
    assert values(ontology, "cast") == ("ann", "bo", "lee, jr.")
    assert ontology.values_in("cast", ontology.rows[3][1]) == ["bo", "lee, jr."]
    assert ontology.rows[2][1] == "not available"


@pytest.mark.parametrize(
    "cells",
    [
        ["Portland, OR", "Salem, OR", "Portland, ME"],
        ["Smith, John", "Jones, Ann", "Smith, Ann"],
        ["Washington, DC", "Washington", "Ohio"],
        ["Jan 5, 2020", "May 6, 2020", "Jan 5, 2021"],
        ["1,200", "200", "1"],
        ["24/7", "24", "7"],
        ["parking (free, on site)", "free", "on site"],
        ["AC/DC", "Abba", "Queen"],
        ["black & white", "black", "white"],
    ],
    ids=lambda cells: cells[0],
)
def test_a_comma_alone_makes_no_list(read, cells):
    ontology = read(with_column("kind", cells))
    assert not ontology.lists and set(values(ontology, "kind")) == set(map(str.lower, cells))


def test_a_plural_header_or_a_setting_decides_on_lists(read):
    cells, singles = ["wifi, pool", "wifi, spa"], ("pool", "spa", "wifi")
    assert values(read(with_column("amenities", cells)), "amenities") == singles
    assert values(read(with_column("offer", cells)), "offer") == tuple(cells)
    assert (
        values(read(with_column("offer", cells), lists="offer", constraints="2"), "offer")
        == singles
    )
    assert values(read(with_column("extras", cells), lists="none"), "extras") == tuple(cells)
    assert column(read(with_column("extras", cells), facts="extras"), "extras")[0] == cells[0]
    for options, message in [
        ({"lists": "area"}, "no cell of column 'area' has"),
        ({"lists": "offer", "facts": "offer"}, "both facts and lists"),
    ]:
        with pytest.raises(jd.UsageError, match=message):
            read(with_column("offer", cells), **options)
    with pytest.raises(jd.UsageError, match="limit of 200"):
        read(with_column("offer", [", ".join(map(str, range(201)))]), lists="offer")


@pytest.mark.parametrize("mark", [" & ", "+"])
def test_a_setting_divides_at_any_mark(read, mark):
    ontology = read(with_column("food", map(mark.join, CUISINES)), lists="food")
    assert values(ontology, "food") == ("greek", "thai", "vegan")


def test_opening_hours_and_wrapped_text_are_no_lists(read):
    assert not read(with_column("opening hours", ["mon-fri, 9-5", "sat, 10-2"])).lists
    wrapped = read(with_column("towns", ["New\nYork", "Los\nAngeles"]))
    assert values(wrapped, "towns") == ("los angeles", "new york")


words = st.sampled_from(["a", "B", "c d", "e, f", "g; h", "i | j", "(k", "?", "1", "好"])


@settings(max_examples=40)
@given(st.lists(st.lists(words, max_size=4), min_size=2, max_size=6))
def test_any_lists_of_json_are_read_back(tmp_path_factory, lists):
    path = tmp_path_factory.getbasetemp() / "lists.json"
    lists = [["a", "B"], *lists]
    path.write_text(json.dumps([{"name": f"n{n}", "tag": own} for n, own in enumerate(lists)]))
    with warnings.catch_warnings(action="ignore"):
        ontology, _ = domain.read_ontology(path, TableOptions(constraints="tag"))
    for (_, cell), own in zip(ontology.rows, lists, strict=True):
        wanted = {value.lower() for value in own} - {"?"} or {"not available"}
        assert set(ontology.values_in("tag", cell)) == wanted


@pytest.mark.parametrize("mark", ["?", "-", "--", "???", "\N{EN DASH}", " \N{EM DASH} "])
def test_question_marks_and_dashes_are_gaps(read, mark):
    ontology = read(with_column("fee", ["free", mark, "low"]))
    assert values(ontology, "fee") == ("free", "low")
    assert column(ontology, "fee")[1] == "not available"


@pytest.mark.parametrize("mark", [".", "..", "N.A.", "<NA>", "\\N", "(blank)"])
def test_what_other_programs_write_for_a_gap_is_one(read, mark):
    assert values(read(with_column("fee", ["free", mark, "low"])), "fee") == ("free", "low")


@pytest.mark.parametrize("mark", ["NA", "NaN", "NULL"])
def test_na_is_a_gap_among_figures_and_a_value_among_words(read, mark):
    assert values(read(with_column("stars", ["3", mark, "4"])), "stars") == ("3", "4")
    assert mark.lower() in values(read(with_column("zone", ["EU", mark])), "zone")
    prices = [mark if n % 4 == 0 else f"${n}5" for n in range(12)]
    assert "price_range" in read(with_column("price", prices)).constraints


def test_a_minus_beside_a_plus_is_a_value(read):
    assert values(read(with_column("sign", "+-?")), "sign") == ("+", "-")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ("Café", "€5 Crème", "Señor Müller\u2019s")),
        ("latin-1", "Café \x81x"),
        *((name, "Café 北") for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("gbk", "北京饭店的房间"),
        *(("cp1251", word) for word in ("гостиница", "Москва")),
        ("big5", "臺北市的飯店"),
        ("euc-jp", "東京のホテルです"),
        ("cp932", "東京のホテルです"),
        ("cp949", "서울 호텔입니다"),
    ],
)
def test_what_spreadsheets_save_is_read(read, encoding, word):
    text = with_column("kind", [word, "plain"])
    assert read(text) == read(text.encode(encoding))
    assert ("set encoding" in read.notes) != encoding.startswith("utf")


def test_a_stated_encoding_holds(read):
    text = with_column("kind", ["гостиница", "отель"])
    assert read(text) == read(text.encode("cp1251"), encoding="cp1251") and not read.notes
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(jd.UsageError, match=f"cannot be read as {encoding}"):
            read(text.encode("cp1251"), encoding=encoding)


@pytest.mark.parametrize("end", ["\r", "\r\n", "\r\r\n"])
def test_any_line_end_gives_the_same_table(read, end):
    text = with_column("kind", ["a b", "c"])
    assert read(text.replace("\n", end)) == read(text) == read(text.replace("a b", "a\rb", 1))


MUGS = [
    (f"{tree}-mug", *((f"{tree} mug", kind) if colour == "white" else ("", "")), colour)
    for tree, kind in zip(TREES, ["clay", "tin"] * 2, strict=False)
    for colour in ("white", "green", "black")
]


def test_a_products_variants_take_its_name_and_what_only_its_first_row_says(read):
    ontology = read(written([("Handle", "Title", "Kind", "Colour"), *MUGS]))
    assert (ontology.columns, len(ontology.rows)) == (("title", "kind", "colour"), 12)
    assert ontology.rows[4] == ("birch mug (green)", "tin", "green")


def test_many_rows_without_a_name_need_a_setting_and_each_one_works(read):
    rows = [(title, kind or "glass", colour) for _, title, kind, colour in MUGS]
    text = written([("name", "kind", "colour"), *rows])
    with pytest.raises(jd.UsageError, match="8 of its 12 rows have no name; set nameless=above"):
        read(text)
    for rule, count, second in [
        ("above", 12, "amber mug (green)"), ("number", 12, "place 2"), ("drop", 4, "birch mug"),
    ]:  # fmt: skip
        names = column(read(text, nameless=rule), "name")
        assert (len(names), names[1]) == (count, second)


def test_many_rows_with_only_a_name_are_kept(read):
    bare = "".join(f"inn {n},,\n" for n in range(12))
    assert len(read(with_column("kind", "ab") + bare).rows) == 24


@pytest.mark.parametrize("header", ["Model", "product", "Modell"])
def test_a_model_that_repeats_is_a_better_name_than_a_number(read, header):
    rows = [(n, "xy"[n % 2], f"{TREES[n % 5]} sprint", "abc"[n % 3]) for n in range(12)]
    ontology = read(written([("bike_ID", "maker", header, "frame"), *rows]))
    assert ontology.columns == (header.lower(), "maker", "frame")


PRICES = [19.99, 24.5, 31.25, 44, 52.75, 61.1]


@pytest.mark.parametrize(
    ("header", "form"),
    [("price", "{:.0f}"), ("amount", "{:.2f}"), ("ticket", "{:.2f} pounds"), ("each", "€{}")],
)
def test_money_that_repeats_is_still_sought_in_ranges(read, header, form):
    text = with_column(header, cells := list(map(form.format, PRICES)))
    ontology = read(text)
    assert ontology.constraints == ("area", f"{header}_range")
    assert column(ontology, header) == cells * 2 and len(values(ontology, f"{header}_range")) == 4
    assert read(text, ranges="none").constraints == ("area", header)


@pytest.mark.parametrize(
    ("header", "cells"),
    [("price", "12345"), ("year", range(1990, 1996)), ("rating", [2.5, 3, 3.5, 4, 4.5, 5])],
)
def test_grades_and_years_are_sought_exactly(read, header, cells):
    assert read(with_column(header, cells)).constraints == ("area", header)


@pytest.mark.parametrize(
    "times",
    [
        "05:00,5:30,09:15,10:00,12:00,13:05,21:40,24:08",
        "12:10 am,5 am,9:15 am,10 am,12 pm,1:05 pm,9 pm,11:30 pm",
        "2023-12-30,2024-01-02,2024-01-10,2024-02-01,2024-10-01,2025-01-01,2025-01-02,2026-05-05",
    ],
)
def test_times_and_dates_have_ranges(read, times):
    times = times.split(",")
    text = written([("name", "leaves"), *zip(TREES, times[::-1], strict=False)])
    wanted = [f"{times[n]} to {times[n + 1]}" for n in (6, 6, 4, 4, 2, 2, 0, 0)]
    assert column(read(text, ranges="leaves"), "leaves_range") == wanted


INNS = [(f"inn {n}", 3 + n % 2, 20 + n % 3, 50 + n) for n in range(8)]  # 28, 167 and 428 in all


@pytest.mark.parametrize(
    ("row", "is_kept"),
    [
        ("Total,3,20,50", True),
        ("Sum,4,20,70", True),
        ("Mean Fiddler,,12,40", True),
        ("Total Wine,,21,", True),
        ("Total,28,167,428", False),
        ("Total rooms,,167,", False),
        ("Mean,3.5,20.9,53.5", False),
    ],
)
def test_a_total_has_to_add_up(read, row, is_kept):
    head, body = "name,stars,rooms,price\n", written(INNS)
    for text in (f"{head}{row}\n{body}", f"{head}{body}{row}\n"):
        assert len(read(text).rows) == 8 + is_kept


def test_subtotals_add_up_their_own_rows(read):
    rows = [*INNS[:4], ("Subtotal", 14, 83, 206), *INNS[4:], ("Subtotal", 14, 84, 222)]
    assert len(read(written([("name", "stars", "rooms", "price"), *rows])).rows) == 8


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["100 Mb", "100 MB", "1 Gb"], {"100 Mb", "100 MB", "1 gb"}),
        (["5 mW", "5 MW"], {"5 mW", "5 MW"}),
        (["8 GB", "8 gb", "4 GB"], {"8 gb", "4 gb"}),
        (["8 KB", "8 kB", "4 kB"], {"8 kb", "4 kb"}),
    ],
)
def test_units_that_differ_in_case_stay_apart(read, cells, wanted):
    assert set(values(read(with_column("speed", cells)), "speed")) == wanted


FRAME = pd.read_csv(io.StringIO(with_column("kind", "abc")))
RECORDS = FRAME.to_dict("records")
BY_ID = {f"h{n}": record for n, record in enumerate(RECORDS)}
SHAPES = {
    "lists": [list(FRAME), *FRAME.to_numpy().tolist()],
    "lists in an object": {"range": "A1:C13", "values": [list(FRAME), *FRAME.to_numpy().tolist()]},
    "headers beside rows": {"headers": list(FRAME), "rows": FRAME.to_numpy().tolist()},
    "by id": BY_ID,
    "by name": {record["name"]: record for record in RECORDS},
    "by id in an object": {"count": 12, "places": BY_ID},
    "two objects deep": {"result": {"total": 12, "records": RECORDS}},
    "columns as lists": FRAME.to_dict("list"),
    **{o: json.loads(FRAME.to_json(orient=o)) for o in ("columns", "index", "split")},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_json_gives_the_same_domain(read, shape):
    assert read(json.dumps(SHAPES[shape]), "places.json") == read(with_column("kind", "abc"))


def test_keys_that_are_names_name_the_rows(read):
    keyed = FRAME.set_index("name").to_json(orient="index")
    assert read(keyed, "places.json").rows == read(with_column("kind", "abc")).rows


def test_a_setting_chooses_among_lists_of_records(read):
    text = json.dumps({"staff": [{"a": 1}], "places": RECORDS})
    with pytest.raises(jd.UsageError, match=r"\(staff, places\); set sheet"):
        read(text, "a.json")
    assert len(read(text, "a.json", sheet="places").rows) == 12


def test_a_map_by_id_stays_one_column(read):
    records = [{"name": f"n{n}", "area": "ab"[n % 2], "by": {f"u{n}": 5}} for n in range(1_200)]
    assert read(json.dumps(records), "a.json").rows[7] == ("n7", "b", '{"u7": "5"}')


WIDE = {f"c{n}": "x" for n in range(1_001)}


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.json", '[{"a": ' + "[" * 32 + "]" * 32 + "}]", "32 levels"),
        ("a.json", "[" * 100_000 + "]" * 100_000, "32 levels"),
        ("a.json", '{"a": ' * 500 + "1" + "}" * 500, "32 levels"),
        ("a.jsonl", '{"a": ' * 500 + "1" + "}" * 500, "32 levels"),
        ("a.json", json.dumps([WIDE]), "1,000 columns"),
        ("a.json", json.dumps([list(WIDE)]), "1,000 columns"),
        ("a.jsonl", "\n".join(json.dumps({key: 1}) for key in WIDE), "1,000 columns"),
        ("a.csv", written([WIDE, WIDE.values()]), "1,000 columns"),
    ],
    ids=lambda value: value[:12],
)
def test_nesting_and_width_have_stated_limits(read, name, content, limit):
    with pytest.raises(jd.UsageError, match=f"limit of {limit}"):
        read(content, name)


def test_empty_columns_do_not_count_but_empty_cells_do(read, monkeypatch):
    text = with_column("kind", "ab")
    clean = read(text)
    monkeypatch.setattr(table, "MAX_CELLS", 39)
    assert read(text.replace("\n", "," * 16_000 + "\n", 1)) == clean
    with pytest.raises(jd.UsageError, match="limit of 39 cells"):
        read(text + "inn,,a\n")


def test_columns_are_numbered_as_in_the_file(read):
    text = re.sub(r"(?m)^(?=.)", ",", with_column("kind", "ab"))
    assert read(text, name_column=2, constraints=[4]).columns == ("name", "kind", "area")


def test_a_database_with_a_write_ahead_log_is_read_whole_and_left_alone(read, tmp_path):
    rules = {"requestable": ["name"], "system_requestable": ["area"], "informable": {}}
    with contextlib.closing(sqlite3.connect(tmp_path / "Inns-dbase.db")) as connection:
        connection.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE inns (name, area);"
            "INSERT INTO inns VALUES ('Bell', 'north'), ('Rose', 'east');"
        )
        still_open = read(json.dumps(rules), "Inns-rules.json")
    assert still_open.rows == (("bell", "north"), ("rose", "east"))
    assert read(json.dumps(rules), "Inns-rules.json") == still_open
    assert len(list(tmp_path.iterdir())) == 2
