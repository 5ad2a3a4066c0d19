"""One's own pairs, as people save them."""

import csv
import io
import unicodedata
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.own_pairs import PairOptions
from jaxdial.tables import table

PAIRS = [
    ("NA", "None"),
    ("007", "null"),
    ("Café, s'il vous plaît", 'He said "yes"; she left'),
    ("你好", "早上好"),
    ("#1", "=2"),
]
HEADER = [("source", "target")]


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def read(tmp_path, *contents, **settings):
    paths = [tmp_path / f"{number}.txt" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        splits, _ = own_pairs.read_pairs(",".join(map(str, paths)), PairOptions(**settings))
    found = sorted(pair for split in splits.values() for pair in split)
    return found, " ".join(str(note.message) for note in notes)


CLEAN = written(HEADER + PAIRS)
FORMS = {
    "clean": CLEAN,
    "semicolons": written(HEADER + PAIRS, delimiter=";"),
    "tabs": written(HEADER + PAIRS, delimiter="\t"),
    "tabs without quoting": "".join(f"{a}\t{b}\n" for a, b in HEADER + PAIRS),
    "all quoted": written(HEADER + PAIRS, quoting=csv.QUOTE_ALL),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "spaces and capitals": written(
        [(" Source", "TARGET "), *((f" {a} ", f"{b} ") for a, b in PAIRS)]
    ),
    "empty columns": written(("", *pair, "") for pair in HEADER + PAIRS),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "target first": written(pair[::-1] for pair in HEADER + PAIRS),
    "repeated header": written(HEADER + PAIRS[:2] + HEADER + PAIRS[2:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_pairs(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == (sorted(PAIRS), "")


@pytest.mark.parametrize("title", ["Phrases\n\n", "Phrases,\n", "Phrases, March\n"])
def test_a_title_is_skipped_and_told(tmp_path, title):
    found, notes = read(tmp_path, title + CLEAN)
    assert found == sorted(PAIRS) and "1 row above the header (line 1)" in notes


def test_a_first_row_in_doubt_is_told_and_settings_decide(tmp_path):
    content = written([("deutsch", "english"), *PAIRS])
    found, notes = read(tmp_path, content)
    assert len(found) == 6 and "deutsch -> english) is read as a pair" in notes
    assert read(tmp_path, content, header="true") == (sorted(PAIRS), "")
    assert read(tmp_path, written(PAIRS), header=False) == (sorted(PAIRS), "")
    wide = written([("id", "en", "de"), *((7, b, a) for a, b in PAIRS)])
    assert read(tmp_path, wide, columns="de,en") == (sorted(PAIRS), "")


def test_stray_quotes_in_tabbed_text_join_no_lines(tmp_path):
    rows = [('"Go', "a"), ('on"', "b"), ("c", "d")]
    assert read(tmp_path, "".join(f"{a}\t{b}\n" for a, b in HEADER + rows))[0] == sorted(rows)


def test_parallel_files_pair_up_by_line(tmp_path):
    found, notes = read(tmp_path, "\ufeffa\r\n\r\nb\u2028c\r\nd\r\ne\r\n", "1\n\n2\n\n4")
    assert found == [("a", "1"), ("b c", "2"), ("e", "4")]
    assert "1 row with one side empty (line 4)" in notes
    found, notes = read(tmp_path, "a\nb\nc\nd\n", "1\n2\n3\n\n")
    assert len(found) == 3 and "1 row with one side empty (line 4)" in notes


def test_long_pairs_are_counted_and_never_cut(tmp_path):
    found, notes = read(tmp_path, CLEAN, max_length=4, tokens="characters")
    assert found == sorted(PAIRS[:2] + PAIRS[3:])
    assert "1 row longer than max_length=4 characters (line 4)" in notes


@pytest.mark.parametrize(
    ("contents", "settings", "message"),
    [
        (["a\nb\nc\n", "1\n2\n"], {}, r"0.txt has 3 lines and .*1.txt has 2"),
        (["", ""], {}, "holds no pairs"),
        ([" \n"], {}, "is empty"),
        (["source,target\n"], {}, "holds no pairs"),
        (["source,target\na,b\n"], {}, "too few"),
        (["one\ntwo\n"], {}, "divides most of its rows"),
        (["one\ntwo, three\nfour\n"], {}, "divides most of its rows"),
        ([CLEAN + "a,b,c\n"], {}, "line 7 has 3 cells where most have 2"),
        ([CLEAN + '"a,b\nc,d\n'], {}, "line 7 has a broken quotation"),
        (["a,b;c\nd,e;f\n"], {}, "comma or semicolon; set delimiter"),
        (["id,de,en\n1,a,b\n"], {}, "3 columns"),
        (["id,de,en\n1,a,b\n"], {"columns": "de,eng"}, "nearest is 'en'"),
        ([CLEAN.encode("utf-16")], {"encoding": "utf-8"}, "cannot be read as utf-8"),
        ([bytes(range(32)) * 9], {}, "is not text; set encoding"),
        ([CLEAN], {"max_length": 1, "tokens": "characters"}, "every pair .* is longer"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, contents, settings, message):
    with pytest.raises(jd.UsageError, match=message):
        read(tmp_path, *contents, **settings)


def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(jd.UsageError, match="is not a file"):
        jd.make(tmp_path / "absent.csv")
    monkeypatch.setattr("jaxdial.files.MAX_BYTES", 10)
    with pytest.raises(jd.UsageError, match="larger than the limit"):
        read(tmp_path, CLEAN)


cells = st.text("ab,;\"'é好 ", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "pairs.csv"
    path.write_text(written(HEADER + rows, delimiter=delimiter), "utf-8")
    assert [row.cells for row in table.read_table(path).rows] == HEADER + rows


def test_no_input_is_in_two_splits_and_row_order_does_not_matter(tmp_path):
    rows = [(f"in {n % 50}", f"out {n}") for n in range(150)]
    inputs = []
    for order in (rows, rows[::-1]):
        (tmp_path / "pairs.csv").write_text(written(HEADER + order))
        splits, _ = own_pairs.read_pairs(str(tmp_path / "pairs.csv"), PairOptions())
        inputs.append({name: {source for source, _ in split} for name, split in splits.items()})
    assert inputs[0] == inputs[1]
    assert [len(split) for split in inputs[0].values()] == [40, 5, 5]
