"""A sequence model is scored on its run's own split, and never on what it was trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from toys import task_for

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.registry import tasks
from jaxdial.seq2seq.policy import Provenance

RELEASED = Path(__file__).parents[1] / "storage" / "released"
WORDS = ["".join(w) for w in np.random.default_rng(0).choice(list("abcdefgh"), (400, 6))]
TRAIN, TEST, MORE = WORDS[:100], WORDS[100:120], WORDS[120:]
NET = jd.AttentionRNN(4, 4, 4)
QUIET = {"eval_every": 10**6, "progress": False}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def written(path, words, header="source,target", row="{0},{0}"):
    path.write_text("\n".join([header, *map(row.format, words)]))
    return str(path)


def wide(path, words):
    return written(path, words, "code,note,word", "{0:.2},none,{0}")


def scored(corpus, model):
    return list(jd.evaluate(corpus, model, per_episode=True).input)


def held_out(corpus):
    return {source for texts in corpus.texts for source in texts.inputs}


def trained(corpus, out, **options):
    return jd.train(jd.Likelihood(corpus, NET, 4, "sgd"), 1, out=out, **QUIET, **options)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with two tables, and a run that named them by relative paths."""
    folder = tmp_path_factory.mktemp("codes")
    wide(folder / "train.csv", TRAIN), wide(folder / "test.csv", TEST)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        trained(jd.make("train.csv", test="test.csv", columns="word,code", tokens="words"), "run")
    return folder


@pytest.fixture(scope="module")
def run(home):
    return jd.load(home / "run")[0]


@pytest.fixture(scope="module")
def learnt(run, home):
    return set(TRAIN) - set(task_for(str(home / "train.csv"), run, {}).texts[0].inputs)


@pytest.mark.medium
def test_eval_repeats_the_runs_own_final_evaluation(home, run, capsys):
    assert main(["eval", str(home / "train.csv"), "--policy", str(home / "run"), "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["episodes"], row["bleu"]) == (len(TEST), run.metrics["bleu"])


@pytest.mark.medium
def test_the_runs_reading_follows_its_files(home, run, tmp_path, monkeypatch):
    def inputs(task):
        return list(task_for(str(task), run, {}).texts[1].inputs)

    monkeypatch.chdir(tmp_path)
    wide(tmp_path / "test.csv", MORE)  # not the run's, though it has that name
    shutil.copy(home / "train.csv", "renamed.csv")
    assert inputs(home / ".." / home.name / "train.csv") == inputs("renamed.csv") == TEST
    assert inputs(home / "test.csv") == TEST
    for other in (wide(tmp_path / "wide.csv", MORE), written(tmp_path / "plain.csv", MORE)):
        assert set(inputs(other)) < set(MORE)
        assert task_for(other, run, {}).metric.name == "bleu"
    assert tasks.reader("renamed.csv", run).reading({"test": "test.csv", "tokens": "auto"}) == {
        "columns": "word,code"
    }

    moved = home.rename(tmp_path / "moved")
    try:
        assert inputs(moved / "train.csv") == TEST
        Path("test.csv").unlink()
        with pytest.raises(jd.UsageError, match=r"test pairs, .*test\.csv, are gone"):
            inputs("renamed.csv")
    finally:
        moved.rename(home)


@pytest.mark.medium
def test_a_loaded_policy_is_not_scored_on_what_it_learnt(run, learnt, tmp_path):
    grown = jd.make(written(tmp_path / "grown.csv", WORDS))
    drawn = list(grown.texts[1].inputs)
    fresh = [word for word in drawn if word not in learnt]
    with pytest.warns(
        UserWarning, match=f"{len(drawn) - len(fresh)} of the {len(drawn)} test inputs"
    ):
        assert scored(grown, run.policy) == fresh
    assert scored(grown.replace(seen="score"), run.policy) == drawn
    with pytest.raises(jd.UsageError, match="trained on every test input"):
        jd.evaluate(jd.make(written(tmp_path / "old.csv", sorted(learnt))), run.policy)
    new = written(tmp_path / "new.csv", TEST)
    assert scored(jd.make(new, test=new), run.policy) == TEST


@pytest.mark.medium
def test_a_run_inherits_the_training_inputs_of_its_start(run, learnt, tmp_path):
    corpus = jd.make(
        wide(tmp_path / "b.csv", [*MORE[:60], *sorted(learnt)[:9]]),
        test=wide(tmp_path / "test.csv", [*TEST, *learnt]),
        columns="word,code",
        tokens="words",
    )
    with pytest.warns(UserWarning, match="inputs are left out"):
        second = trained(corpus, tmp_path / "second", start=run)
    assert second.learner.test_size == len(TEST)
    for like in (None, jd.Likelihood(corpus, NET)):
        with pytest.warns(UserWarning, match="inputs are left out"):
            assert scored(corpus, jd.load(tmp_path / "second", like=like)[0].policy) == TEST


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_given_split_loses_the_inputs_of_the_training_file(split, tmp_path):
    a, b = TEST[:2]
    given = tmp_path / "given.csv"
    rows = [(TRAIN[0], "aa"), (a, "ab"), (TRAIN[0], "ac"), (b, "ad"), (b, "ae"), (b, "af")]
    given.write_text("source,target\n" + "\n".join(map(",".join, rows)))
    files = dict.fromkeys(["validation", "test"], written(tmp_path / "other.csv", MORE))
    train = written(tmp_path / "train.csv", TRAIN)
    corpus = jd.make(train, split=split, **files | {split: str(given)})
    with pytest.warns(UserWarning, match=f"1 of the 3 {split} inputs are left out"):
        jd.Likelihood(corpus).check()
        assert scored(corpus, list.copy) == [a, b]
    targets = corpus.batch(None, split, slice(None)).target
    assert list(map(corpus.codec.target.decode, targets)) == ["ab", "ad", "ae", "af"]
    with pytest.raises(jd.UsageError, match=f"trained on every {split} input"):
        jd.learner("likelihood", train, **files | {split: train})


def test_a_released_policy_says_when_its_training_inputs_cannot_be_known(tmp_path):
    run, lines = jd.load(RELEASED / "actor-critic")[0], (RELEASED / "capitals.csv").read_text()
    (tmp_path / "same.csv").write_text(lines)
    same = task_for(str(tmp_path / "same.csv"), run, {})
    assert jd.evaluate(same, run.policy)["cer"] == run.metrics["cer"]
    assert jd.evaluate(jd.make(tmp_path / "same.csv"), run.policy)["cer"] == run.metrics["cer"]
    whole = task_for(str(tmp_path / "same.csv"), run, {"test": str(tmp_path / "same.csv")})
    assert set(whole.examples(None, "test", 999).inputs) == held_out(same)
    (tmp_path / "fewer.csv").write_text("\n".join(lines.splitlines()[:-40]))
    with pytest.warns(UserWarning, match="cannot be known"):
        task_for(str(tmp_path / "fewer.csv"), run, {}).warn_of_seen("test")


def test_a_record_holds_its_inputs_but_not_their_text():
    record = Provenance.of(TRAIN) | Provenance.of(["café"])
    saved = json.dumps(record.saved())
    asked = [*WORDS, "cafe\N{COMBINING ACUTE ACCENT}"]
    found = Provenance.restore(json.loads(saved)).holds(asked)
    assert found.tolist() == [*(word in TRAIN for word in WORDS), True]
    assert not any(word in saved for word in TRAIN)
