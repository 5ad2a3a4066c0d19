import hashlib
import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial import downloads
from jaxdial.negotiation import corpus, datasets, rules

LINE = (
    "<input> 2 1 1 2 2 3 </input> <dialogue> THEM: hats for me <eos> YOU: fine <eos> "
    "THEM: <selection> </dialogue> <output> item0=2 item1=0 item2=2 item0=0 item1=1 item2=0 "
    "</output> <partner_input> 2 0 1 8 2 1 </partner_input>"
)


def test_a_line_is_read_whole():
    words = ["hats", "for", "me", "<eos>", "fine", "<eos>", "<selection>"]
    scenario = (2, 1, 2), (1, 2, 3), (0, 8, 1)
    assert datasets.view(LINE) == corpus.View(scenario, False, words, corpus.DEAL, (2, 0, 2))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (" </output>", "", "expected the fields"),
        ("2 1 1 2 2 3", "2 1 1 2 2", "six whole numbers"),
        ("2 1 1 2 2 3", "2 1 1 2 2 4", "worth 10"),
        ("2 0 1 8 2 1", "1 8 2 0 2 1", "different pools"),
        ("YOU:", "THEM:", "by turns"),
        ("<selection>", "bye", "last turn"),
        ("item0=2", "item0=1", "does not divide"),
    ],
)
def test_a_malformed_line_is_named_with_its_file(old, new, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    (tmp_path / "dealornodeal").mkdir()
    (tmp_path / "dealornodeal/train.txt").write_text(f"{LINE}\n\n{LINE.replace(old, new)}\n")
    with pytest.raises(jd.UsageError, match=rf"train\.txt, line 3: .*{cause}"):
        jd.make("dealornodeal")


def test_the_real_corpus_has_its_published_counts(needs_data):
    needs_data("dealornodeal")
    data = jd.make("dealornodeal").corpus
    test = data.held_out[np.asarray(data.is_test)]
    assert (len(data.train.length), len(test.length)) == (10_095, 1_052)
    assert len(data.vocabulary) == 463 - 3  # with no tags for speakers, and no padding
    assert (test.length + ((test.words == 0) & test.mask).sum(1) + 1).sum() == 57_638
    assert np.bincount(test.outcome).tolist() == [142 + 10, 804, 96]
    assert data.spans[3, 1] == 4_086


def test_windows_line_ends_change_nothing(needs_data, tmp_path, monkeypatch):
    needs_data("dealornodeal")
    clean = datasets.dealornodeal()
    for file in shutil.copytree(downloads.folder("dealornodeal"), tmp_path / "a").iterdir():
        (tmp_path / "dealornodeal").mkdir(exist_ok=True)
        (tmp_path / "dealornodeal" / file.name).write_bytes(
            file.read_bytes().replace(b"\n", b"\r\n")
        )
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    assert datasets.dealornodeal() == clean


@pytest.mark.parametrize("task", ["negotiation", "dealornodeal"])
def test_no_training_sees_a_test_scenario_and_each_is_in_the_prior(task, needs_data):
    if task == "dealornodeal":
        needs_data(task)
    data = jd.make(task).corpus
    train, validation, test, selfplay = (
        set(data.numbers[a : a + n].tolist()) for a, n in data.spans
    )
    assert len(test) == 200 and not test & (train | validation | selfplay)

    def chance(scenario):
        counts, ours, theirs = scenario
        return rules.prior(counts, ours) @ (rules.goals(counts) == theirs).all(1)

    assert jax.jit(jax.vmap(chance))(data.scenarios).min() >= 1 / 26


def test_the_scripted_corpus_is_the_one_that_released_negotiators_learnt():
    records = datasets.scripted()
    views = [
        [(view.scenario, view.opens, view.words, view.outcome, view.share) for view in split]
        for split in records.views.values()
    ]
    digest = hashlib.sha256(repr((views, records.selfplay)).encode()).hexdigest()
    assert digest == "130410871bfb07a0520f1a83e1bf802a96b82490b4ae99cfd36a4b0236e62461"


def test_scripted_bargainers_take_what_they_value():
    deals = [view for view in datasets.scripted().views["train"] if view.outcome == corpus.DEAL]
    own = np.mean([np.dot(view.share, view.scenario[1]) for view in deals])
    others = np.mean([np.dot(view.share, view.scenario[2]) for view in deals])
    assert own > 6.5 and others < 4


def test_renaming_items_keeps_words_and_numbers_together(env):
    views = env.corpus.train[:500]
    renamed = env.corpus.renamed(jax.random.key(0), views)
    assert not np.array_equal(renamed.words, views.words)

    def facts(views):
        names = [env.vocabulary.tokens.index(f"{item}s") for item in corpus.ITEMS]
        said = (np.asarray(views.words)[..., None] == names).sum(1)
        return np.sort(((said * 11 + views.values) * 5 + views.counts) * 5 + views.share, 1)

    np.testing.assert_array_equal(facts(renamed), facts(views))


@pytest.mark.parametrize(
    ("line", "share"),
    [
        ("1 book and the hats", [1, 3, 0]),
        ("I'll take both books, a ball.", [2, 0, 1]),
        ("0,2, 1", [0, 2, 1]),
        ("No deal!", [-1, -1, -1]),
        ("nothing", [0, 0, 0]),
    ],
)
def test_a_typed_share(line, share):
    assert rules.share(line, [2, 3, 1]) == share


@pytest.mark.parametrize("line", ["3 books", "1 2", "the hats, not the ball", "-1 0 0", "2 3 hats"])
def test_an_unclear_share_is_refused(line):
    with pytest.raises(jd.UsageError):
        rules.share(line, [2, 3, 1])


@given(st.text(max_size=25))
def test_any_typed_line_is_a_well_formed_utterance(env, line):
    row = rules.encode(env.vocabulary, line, 64)
    np.testing.assert_array_equal(rules.well_formed(row, len(env.vocabulary)), row)
