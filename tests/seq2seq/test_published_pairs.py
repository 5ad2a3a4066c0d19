"""Pairs as they are published: which columns, which way, and how little may be left out."""

import json

import pytest

import jaxdial as jd
from jaxdial.registry import learners
from jaxdial.seq2seq import own_pairs
from jaxdial.seq2seq.own_pairs import PairOptions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PAIRS = sorted((f"Lamp {n} is green.", f"La lampo {n} estas verda.") for n in range(12))
TURNED = sorted(pair[::-1] for pair in PAIRS)


def lines(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def read(path, content=None, **settings):
    """Its pairs, once it has been told from a domain."""
    if content is not None:
        path.write_bytes(content.encode())
    assert learners.default(path, settings) == "likelihood"
    options = PairOptions(tokens="words", **settings)
    return sorted(
        p for split in own_pairs.read_pairs(str(path), options)[0].values() for p in split
    )


def test_sentences_beside_ids_or_a_licence_are_pairs(tmp_path):
    credited = lines((*pair, f"Licence X, entry #{n}") for n, pair in enumerate(PAIRS))
    with_ids = lines((n, a, 50 + n, b) for n, (a, b) in enumerate(PAIRS))
    for content, columns in ((credited, "2,1"), (with_ids, [4, 2])):
        assert read(tmp_path / "epo.txt", content) == PAIRS
        assert read(tmp_path / "epo.txt", columns=columns) == TURNED
    assert read(tmp_path / "epo.txt", columns="2,4", header=False) == PAIRS
    assert len(read(tmp_path / "epo.txt", columns="2,4", header=True)) == 11


def test_named_sentences_are_pairs_beside_any_other_column(tmp_path):
    rows = [("topic", "answer", "question"), *(("ab"[len(a) % 2], b, a) for a, b in PAIRS)]
    assert read(tmp_path / "a.tsv", lines(rows)) == PAIRS


def test_texts_that_could_be_a_domain_get_one_hint_that_works(tmp_path):
    pairs = [(a[:-1], b[:-1]) for a, b in PAIRS]
    (path := tmp_path / "a.txt").write_text(lines((*pair, "by " + pair[0]) for pair in pairs))
    with pytest.raises(jd.UsageError, match=r"domain's table or pairs.*columns=1,2"):
        jd.make(path)
    assert read(path, columns="1,2") == sorted(pairs)
    for columns, message in [("1,4", "no column 4, but 1, 2, 3"), ("1,1", "two names or numbers")]:
        with pytest.raises(jd.UsageError, match=message):
            jd.make(path, columns=columns)


def test_names_come_before_numbers_and_empty_columns_count(tmp_path):
    assert read(tmp_path / "a.tsv", lines([(0, 1), *PAIRS]), columns="1,0") == TURNED
    content = lines(("", *pair) for pair in [("input", "output"), *PAIRS])
    assert read(tmp_path / "a.tsv", content, columns="3,2") == TURNED


def test_lists_and_objects_by_id_hold_pairs(tmp_path):
    by_id = {f"p{n}": {"source": a, "target": b} for n, (a, b) in enumerate(PAIRS)}
    for shape in (PAIRS, [("source", "target"), *PAIRS], by_id):
        assert read(tmp_path / "a.json", json.dumps(shape)) == PAIRS


@pytest.mark.parametrize(
    ("first", "second", "direction"),
    [
        ("completion", "prompt", "prompt -> completion"),
        ("answer", "question", "question -> answer"),
        ("translation", "text", "text -> translation"),
        ("target_text", "input_text", "input_text -> target_text"),
        ("eo", "en", "eo -> en"),
    ],
)
def test_usual_names_or_else_the_order_give_the_direction(tmp_path, first, second, direction):
    records = "\n".join(json.dumps({first: a, second: b}) for a, b in PAIRS)
    for name, content in (("a.jsonl", records), ("a.tsv", lines([(first, second), *PAIRS]))):
        found = read(tmp_path / name, content, header=True)
        assert found == (PAIRS if direction.startswith(first) else TURNED)
        summary = jd.make(tmp_path / name, header=True, tokens="words").summary().splitlines()
        assert ": 12 pairs, such as " in summary[0] and summary[1] == f"  columns      {direction}"


def test_a_held_out_file_goes_the_way_of_the_training_file(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"en": a, "eo": b} for a, b in PAIRS[2:]]))
    (tmp_path / "b.json").write_text(json.dumps([{"eo": b, "en": a} for a, b in PAIRS[:2]]))
    options = PairOptions(tokens="words", test=str(tmp_path / "b.json"))
    assert own_pairs.read_pairs(str(tmp_path / "a.json"), options)[0]["test"] == PAIRS[:2]


@pytest.mark.parametrize(
    ("header", "form", "learner"),
    [
        ("cabin_name,night_price", "€{}", "dqn"),
        ("Title,Pages", "{}", "dqn"),
        ("cabin,night", "€{}", None),
        ("words,number", "{}", "likelihood"),
    ],
)
def test_names_and_prices_are_no_translation(tmp_path, header, form, learner):
    rows = (f"{'abcdefghijkl'[n]} lake cabin,{form.format(61 + 7 * n)}" for n in range(12))
    (path := tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    if learner:
        assert learners.default(path, {}) == learner
    else:
        with pytest.raises(jd.UsageError, match="could be a domain's table or pairs"):
            jd.make(path)


def test_a_carriage_return_within_a_line_ends_none(tmp_path):
    for place, name in enumerate(("a.src", "a.tgt")):
        side = [pair[place] for pair in PAIRS]
        side[1 + 9 * place] = side[1 + 9 * place].replace(" ", "\r", 1)
        (tmp_path / name).write_bytes("\n".join(side).encode("utf-16"))
    assert read(f"{tmp_path / 'a.src'},{tmp_path / 'a.tgt'}") == PAIRS


def test_long_questions_with_short_answers_are_all_kept(tmp_path):
    rows = [(f"ticket {n} " + "it has not arrived " * 15, "refund") for n in range(30)]
    (path := tmp_path / "a.tsv").write_text(lines([("question", "answer"), *rows]))
    assert f"{path}: 30 pairs" in jd.make(path).summary()


def test_much_of_a_file_goes_only_when_a_setting_says_so(tmp_path):
    path, long = tmp_path / "a.tsv", [(f"{n} " + "word " * 300, "yes") for n in range(6)]
    with pytest.raises(jd.UsageError, match=r"6 of 18 rows longer.*max_length=301 .*may_drop=1"):
        read(path, lines([("source", "target"), *PAIRS, *long]))
    assert len(read(path, max_length=301)) == 18
    assert read(path, may_drop=1) == read(path, max_length=50) == PAIRS
    with pytest.raises(jd.UsageError, match="6 of 18 rows with one side empty"):
        read(path, lines([("source", "target"), *PAIRS, *((n, "") for n in range(6))]))
    assert read(path, may_drop=1) == PAIRS


def test_a_side_of_mostly_unknown_words_is_told(tmp_path):
    rows = [(" ".join(f"w{n}x{k}" for k in range(30)), "it is so") for n in range(40)]
    (path := tmp_path / "a.tsv").write_text(lines([("source", "target"), *rows]))
    with pytest.warns(UserWarning, match="100% of the tokens of the validation sources"):
        jd.make(path, tokens="words")


def test_a_list_of_references_is_not_joined_in_silence(tmp_path):
    (path := tmp_path / "a.json").write_text(
        json.dumps([{"question": a, "answer": [b, "jes"]} for a, b in PAIRS])
    )
    with pytest.warns(UserWarning, match="as in record 1, is read as one text"):
        jd.make(path, tokens="words")
