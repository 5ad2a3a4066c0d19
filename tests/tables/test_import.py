"""One's own table of entities, as people save it."""

import csv
import datetime
import io
import json
import sqlite3
import unicodedata
import warnings

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial import downloads
from jaxdial.tables import builtin, domain, table
from jaxdial.tables.column_roles import TableOptions

HEADER = ("name", "area", "parking", "stars", "postcode")
HOTELS = [
    ("Alpha Lodge", "NA", "None", "3", "01067"),
    ("Café Royal", "Südstadt", "garage", "4", "01069"),
    ("The Bell", "NA", "garage", "3", "10115"),
    ("北京饭店", "东城", "None", "5", ""),
    ("Smith, Jones; Co", "Südstadt", "", "4", "01067"),
    ("Rose Inn", "东城", "garage", "3", "20095"),
]
TABLE = [HEADER, *HOTELS]


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def read(path, content=None, **settings):
    """The domain, and what was told about it."""
    if content is not None:
        path.write_bytes(content.encode())
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        ontology, _ = domain.read_ontology(path, TableOptions(**settings))
    return ontology, " ".join(str(note.message) for note in notes)


def column(ontology, name):
    return [row[ontology.columns.index(name)] for row in ontology.rows]


def workbook(rows, *others):
    book = openpyxl.Workbook()
    for sheet, own in [(book.active, rows), *((book.create_sheet(), o) for o in others)]:
        for row in own:
            sheet.append(row)
    return book


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hotels.csv"


@pytest.fixture
def clean(path):
    return read(path, written(TABLE))[0]


def test_a_clean_table_gives_its_domain(clean):
    assert (clean.entity, clean.name, clean.columns) == ("hotel", "name", HEADER)
    assert dict(clean.listed[1:]) == {
        "area": ("na", "südstadt", "东城"),
        "parking": ("garage", "none"),
        "stars": ("3", "4", "5"),
    }
    assert clean.rows[0] == ("alpha lodge", "na", "none", "3", "01067")
    assert clean.rows[4] == ("smith, jones; co", "südstadt", "not available", "4", "01067")


CLEAN = written(TABLE)
FORMS = {
    "semicolons": written(TABLE, delimiter=";"),
    "tabs": written(TABLE, delimiter="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,\n \n"),
    "stray spaces": "".join(" , ".join(f'"{c}"' for c in row) + " \n" for row in TABLE),
    "unusual spaces": CLEAN.replace("Rose ", "Rose\u00a0 ").replace("garage", "garage\u200b", 1),
    "letter case": CLEAN.replace("area", "Area").replace("Südstadt", "SÜDSTADT", 1),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "whole numbers with a point": CLEAN.replace(",3,", ",3.0,").replace(",4,", ",4.00,", 1),
    "marks for no value": CLEAN.replace(",,", ",N/A,").replace(",\n", ",#N/A\n"),
    "repeated header": written([*TABLE[:3], HEADER, *TABLE[3:]]),
    "an index without a name": written([("", *HEADER), *((n, *h) for n, h in enumerate(HOTELS))]),
}
EXTRAS = {
    "Hotels\n\n" + CLEAN: "1 row above the header (line 1)",
    "Exported by,Anna\nRows,6\n" + CLEAN: "2 rows above the header",
    "Where,,Comfort,,\n" + CLEAN: "1 row above the header",
    CLEAN + "Total,,,22,\n": "1 row of totals (line 8)",
    CLEAN + "Prices may change\n": "1 row with a single cell",
    CLEAN + ",NA,garage,3,\n": "1 row with no name",
    CLEAN + written(HOTELS[:2]): "2 rows repeating an earlier one (line 8, 9)",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_domain(path, clean, form):
    assert read(path, FORMS[form]) == (clean, "")


@pytest.mark.parametrize("content", EXTRAS, ids=EXTRAS.values())
def test_rows_that_are_no_entities_are_left_out_and_told(path, clean, content):
    ontology, notes = read(path, content)
    assert ontology == clean and EXTRAS[content] in notes


@given(st.data(), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_any_mix_of_case_and_spaces_gives_the_same_domain(tmp_path_factory, data, mark, end):
    path = tmp_path_factory.getbasetemp() / "hotels.csv"
    changes = st.sampled_from([str, str.upper, str.title, " {} ".format, "{}\u00a0".format])
    messy = [[data.draw(changes)(cell) for cell in row] for row in TABLE]
    assert read(path, written(messy, delimiter=mark, lineterminator=end)) == read(path, CLEAN)


cells = st.sampled_from(["", "a", "A", "b", "a (1)", "a (b)", "1", "2.0", "dontcare", "x\ty", "好"])


@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=12))
def test_any_table_is_refused_or_gives_rows_with_names_of_their_own(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    try:
        ontology, _ = read(path, written([("name", "kind", "size"), *rows]))
    except jd.UsageError as error:
        assert "\n" not in str(error)
        return
    assert len({*column(ontology, ontology.name)}) == len(ontology.rows)
    for slot, values in ontology.listed:
        assert sorted(values) == sorted({*column(ontology, slot)} - {"not available"})


def test_a_repeated_name_gains_what_tells_its_rows_apart(path):
    more = [("ROSE INN", "NA", "garage", "3", "1"), *(("Bell", a, "", "3", a) for a in ("", "NA"))]
    ontology, notes = read(path, written(TABLE + more))
    assert column(ontology, "name")[5:] == [
        "rose inn (东城)",
        "rose inn (na)",
        "bell (1)",
        "bell (2)",
    ]
    assert "4 rows share names" in notes


def test_json_records_give_the_same_domain(tmp_path, clean):
    records = [{k: v or None for k, v in zip(HEADER, row, strict=True)} for row in HOTELS]
    records = [record | {"stars": float(record["stars"])} for record in records]
    del records[3]["postcode"]
    for name, content in {
        "hotels.json": json.dumps(records),
        "hotels.JSON": json.dumps({"count": 6, "hotels": records}, ensure_ascii=False, indent=1),
        "hotels.jsonl": "\n\n".join(map(json.dumps, records)),
    }.items():
        assert read(tmp_path / name, content) == (clean, "")
    nested = [record | {"price": {"single": 5}, "tags": ["a", True]} for record in records]
    ontology, _ = read(tmp_path / "hotels.json", json.dumps(nested))
    assert (column(ontology, "price_single")[0], column(ontology, "tags")[0]) == ("5", "a, true")


def test_a_workbook_gives_the_same_domain(tmp_path, clean):
    typed = [(None, *row[:3], int(row[3]), int(row[4]) if row[4] else None) for row in HOTELS]
    book, path = workbook([["Notes"]], [[], (None, *HEADER), *typed]), tmp_path / "hotels.xlsx"
    sheet = book.worksheets[1]
    for cell in sheet["F"]:
        cell.number_format = "00000"
    sheet.merge_cells("D4:D5")  # Both have a garage.
    book.save(path)
    assert read(path) == (clean, "")


def test_a_workbooks_cells_read_as_they_show(tmp_path):
    cells = [datetime.datetime(2020, 3, 4), datetime.time(9, 30), True, 0.1 + 0.2, 0.15, 1067]
    book = workbook([("name", "kind", *"abcdef"), *((name, "k", *cells) for name in "xy")])
    book.active["G2"].number_format, book.active["H2"].number_format = "0%", r"00\-000"
    book.save(tmp_path / "a.xlsx")
    ontology, _ = read(tmp_path / "a.xlsx", constraints="kind")
    assert ontology.rows[0][2:] == ("2020-03-04", "09:30", "true", "0.3", "15%", "01-067")


def test_a_workbooks_texts_stay_texts(tmp_path):
    texts = ["a & <b>", "007", "1e5", "2020-03-04", "TRUE", "咖啡"]
    workbook([("name", "kind", *"abcdef"), *((name, "k", *texts) for name in "xy")]).save(
        path := tmp_path / "a.xlsx"
    )
    assert read(path, constraints="kind")[0].rows[0][2:] == tuple(texts)


def test_a_workbook_in_doubt_is_refused(tmp_path, clean):
    path = tmp_path / "hotels.xlsx"
    workbook([("a", "b"), (1, 2)], TABLE).save(path)
    with pytest.raises(jd.UsageError, match=r"several sheets \(Sheet, Sheet1\); set sheet"):
        read(path)
    assert read(path, sheet="sheet1")[0] == clean
    workbook([*TABLE, ("Inn", "NA", "None", "=1+2")]).save(path)
    with pytest.raises(jd.UsageError, match="D8 is a formula that was never computed"):
        read(path)


def roles(ontology):
    return ontology.name, ontology.constraints, ontology.columns[1 + len(ontology.constraints) :]


def test_columns_are_judged_by_their_cells(path):
    header = ("Train ID", "From", "day", "leaves at", "phone", "review", "class")
    rows = [
        (f"TR{n}", "abc"[n % 3], "xy"[n % 2], f"{n % 24}:{n}", n % 2, f"{n % 3} " + "word " * 9, 1)
        for n in range(60)
    ]
    ontology, _ = read(path, written([header, *rows]))
    assert roles(ontology) == (
        "train_id",
        ("from", "day"),
        ("leaves_at", "phone", "review", "class"),
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,town,inn\n1,a,Bell\n2,a,Rose\n3,b,Star\n4,b,Swan", ("inn", ("town",), ())),
        ("town,size\na,s\na,m\nb,s\nb,m", ("name", ("town", "size"), ())),
        ("name,town,phone\nBell,a,1\nRose,b,2", ("name", ("town",), ("phone",))),
        (",town,bid\n0,a,7\n1,a,8\n2,b,9\n3,b,6", ("name", ("town",), ("bid",))),
        ("name,town\nBell,a", ("name", ("town",), ())),
        ("区,酒店名称,电话\n东,甲,1\n东,乙,1\n西,丙,2\n西,丁,2", ("酒店名称", ("区",), ("电话",))),
    ],
)
def test_small_and_nameless_tables_have_a_domain(path, content, expected):
    assert roles(read(path, content)[0]) == expected


def test_settings_override_each_role(path):
    chosen, _ = read(
        path, CLEAN, name_column="none", constraints=["Postcode", "area"], facts="name"
    )
    assert roles(chosen) == ("item", ("postcode", "area"), ("name",))
    assert chosen.rows[0] == ("hotel 1", "01067", "na", "Alpha Lodge")
    assert roles(read(path, facts="stars")[0]) == ("name", ("area", "parking"), ("stars",))
    assert roles(read(path, ignore="area", facts=[])[0]) == ("name", ("parking", "stars"), ())
    assert dict(read(path, missing="NA,none")[0].listed)["area"] == ("südstadt", "东城")


@pytest.mark.parametrize(
    "prices",
    [
        "9 12.5 45 80 100 450 999 1,250.5",
        "9 12,5 45 80 100 450 999 1.250,5",
        "$9 $12 $45 $80 $100 $450 $999 $1250",
    ],
)
def test_amounts_are_sought_in_ranges_and_told_exactly(path, prices):
    prices = prices.split()
    ontology, _ = read(
        path, written([("name", "price"), *zip("abcdefgh", prices[::-1], strict=True)])
    )
    assert column(ontology, "price") == prices[::-1]
    wanted = [f"{prices[n]} to {prices[n + 1]}" for n in (6, 6, 4, 4, 2, 2, 0, 0)]
    assert column(ontology, "price_range") == wanted


def test_a_wide_table_keeps_the_columns_that_fit(path):
    header = ["name", *(f"c{n}" for n in range(40))]
    path.write_text(written([header, *([f"n{n}", *"ab"[n % 2] * 40] for n in range(8))]))
    ontology, unused = domain.read_ontology(path, TableOptions())
    assert (len(ontology.constraints), ontology.columns, unused) == (
        24, tuple(header[:30]), tuple(header[30:]),
    )  # fmt: skip


MIXED_MARKS = "name;price\na;45.5\nb;62,5\n" + "".join(f"inn {n};{n}\n" for n in range(9))
PRICES = "name;price\na;1.200\nb;950\nc;80\nd;2.500"


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.csv", written(HOTELS), {}, "line 1 .* looks like data"),
        ("a.csv", "inn,town,\nBell,a,x\nRose,b,y", {}, "could be line 1 or 2; set header_line"),
        ("a.csv", written([HEADER]), {}, "no rows below"),
        ("a.csv", CLEAN.replace("stars", "Area"), {}, "2 columns named 'area'"),
        ("a.csv", CLEAN + "a,b,c,d,e,f\n", {}, "line 8 has 6 cells"),
        ("a.csv", CLEAN + "a,b\n", {}, "line 8 has 2 cells .* needs its comma"),
        ("a.csv", CLEAN, {"constraints": "aera"}, "nearest is 'area'"),
        ("a.csv", CLEAN, {"constraints": "area", "facts": "area"}, "both constraints and facts"),
        ("a.csv", CLEAN, {"header_line": 40}, "not a row of the table"),
        ("a.csv", CLEAN, {"ranges": "postcode"}, "leading zeros"),
        ("a.csv", CLEAN, {"ranges": "area"}, "does not hold amounts"),
        ("a.csv", "name,disk\na,1 tb\nb,500 gb", {"ranges": "disk"}, r"mixes units \(tb, gb\)"),
        ("a.csv", PRICES, {"ranges": "price"}, "1.200 .* set decimal"),
        ("a.csv", MIXED_MARKS, {"ranges": "price"}, "mixes decimal points and commas"),
        ("a.csv", "name,phone\na,1\nb,2", {}, "no column has short values"),
        ("a.json", '[{"a": 1},\n}', {}, "line 2 is not valid JSON"),
        ("a.json", '[{"a": 1, "a": 2}]', {}, "key 'a' twice"),
        ("a.json", '[{"a": 1}, 2]', {}, "record 2 is not an object"),
        ("a.json", '{"a": {"0": 1}}', {}, "no list of records"),
        ("a.xlsx", CLEAN, {}, "not an intact"),
        ("a.xls", CLEAN, {}, "save it as .xlsx"),
        ("a-rules.json", "{}", {}, "'system_requestable' has to be a list"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(tmp_path, name, content, settings, message):
    with pytest.raises(jd.UsageError, match=message):
        read(tmp_path / name, content, **settings)


@pytest.mark.parametrize(
    "total", ["Total,,,22 pcs,", "Total rooms,,,22,", "Average:,,,3.7,"], ids=str
)
def test_a_row_that_sums_up_is_left_out(path, clean, total):
    ontology, notes = read(path, f"{CLEAN}{total}\n")
    assert ontology == clean and "1 row of totals (line 8)" in notes


def test_a_delimiter_after_each_row_but_the_header_makes_no_difference(path, clean):
    assert read(path, written([HEADER, *((*row, "") for row in HOTELS)])) == (clean, "")


def test_a_value_that_could_head_a_column_does_not(path):
    text = "port,city,size,state\nA,Juneau,big,x\nB,Sitka,small,y\nC,Nome,big,z\nD,Kenai,small,w"
    ontology, notes = read(path, text)
    assert (len(ontology.rows), notes) == (4, "")


def test_marks_for_gaps_only_add_to_the_usual_ones(path, clean):
    assert read(path, CLEAN, missing=[])[0] == read(path, missing=None)[0] == clean
    ontology, _ = read(path, CLEAN.replace("Südstadt", "n/a"), missing="NA", constraints="area")
    assert dict(ontology.listed)["area"] == ("东城",)


def test_amounts_that_lie_in_no_range_are_told(path):
    prices = ["-$10", *(f"${n}" for n in range(8)), "ask"]
    text = written([("name", "price"), *((f"inn {n}", p) for n, p in enumerate(prices))])
    ontology, notes = read(path, text, ranges="price")
    assert column(ontology, "price_range")[0].startswith("-$10 to") and "such as 'ask'" in notes


def test_a_setting_settles_each_doubt(path):
    ontology, _ = read(path, PRICES, ranges="price", decimal="comma")
    assert roles(ontology) == ("name", ("price_range",), ("price",))
    ontology, _ = read(path, "inn,town,\nBell,a,x\nRose,b,y", header_line=1)
    assert ontology.columns == ("inn", "town", "column_3")


def test_a_table_past_the_limit_is_refused_before_it_is_parsed(path, monkeypatch):
    monkeypatch.setattr(domain, "MAX_ROWS", 6)
    assert len(read(path, CLEAN + "\n,,,,\n" * 50)[0].rows) == 6
    with pytest.raises(jd.UsageError, match="limit of 6 rows"):
        read(path, CLEAN + "Inn,NA,None,3,1\n")
    monkeypatch.delattr(table, "_parse")
    with pytest.raises(jd.UsageError, match="limit of 6 rows"):
        read(path, CLEAN * 5)


def test_any_rules_and_database_of_pydial_give_a_domain(tmp_path):
    rules = {
        "type": "inn",
        "requestable": ["name", "Area", "stars"],
        "system_requestable": ["Area"],
        "informable": {"Area": ["north", "West", "dontcare"], "name": ["bell"]},
    }
    path = tmp_path / "Inns-rules.json"
    with pytest.raises(jd.UsageError, match=r"needs its database Inns-dbase\.db"):
        read(path, json.dumps(rules))
    connection = sqlite3.connect(tmp_path / "Inns-dbase.db")
    connection.executescript(
        "CREATE TABLE places (id, name, Area, stars, owner);"
        "INSERT INTO places VALUES (1, 'Bell', 'North', 3, 'x'), (2, 'Rose', 'east', NULL, 'x');"
    )
    connection.close()
    ontology, _ = read(path)
    assert (ontology.entity, *roles(ontology)) == ("inn", "name", ("area",), ("stars",))
    assert ontology.rows == (("bell", "north", "3"), ("rose", "east", "not available"))
    assert dict(ontology.listed)["area"] == ("east", "north", "west")


@pytest.mark.parametrize("domain", builtin.FILES)
def test_the_benchmarks_rules_give_its_slots_and_values(tmp_path, needs_data, domain):
    needs_data("pydial")
    for name in (f"{builtin.FILES[domain]}-{ending}" for ending in ("dbase.db", "rules.json")):
        (tmp_path / name).write_bytes(downloads.read("pydial", name))
    ours, theirs = read(tmp_path / name)[0], builtin.pydial(domain)
    assert (set(ours.columns), len(ours.rows)) == (set(theirs.columns), len(theirs.rows))
    wanted = {slot: set(values) for slot, values in theirs.listed if slot in theirs.constraints}
    assert {slot: set(values) for slot, values in ours.listed[1:]} == wanted
