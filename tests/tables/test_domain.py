"""One's own table as a task."""

import collections
import json

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import task_for

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.envs.slot_filling import database, handcrafted, tracker
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE, FIRST_VALUE, TOP_K, UNKNOWN
from jaxdial.envs.slot_filling.summary_actions import ALTERNATIVES, BY_NAME
from jaxdial.ops import bitset
from jaxdial.registry import learners, tasks
from jaxdial.run.engine import Engine
from jaxdial.seq2seq import own_pairs
from jaxdial.storage import description

TINY = "name,area,parking,phone\nBell,north,yes,01\nRose,south,,02\n"


def shops(rows):
    lines = (f"shop {n},{'abc'[n % 3]},brand {n % 400},{n}\n" for n in range(rows))
    return "name,town,brand,phone\n" + "".join(lines)


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "inns.csv").write_text(TINY)
    return tmp_path / "inns.csv"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "shops.csv"
    path.write_text(shops(2_000))
    return jd.make(path)


@pytest.mark.parametrize(
    ("content", "settings", "learner"),
    [
        (TINY, {}, "dqn"),
        ("name,area\na,x\nb,x\nc,y\nd,y", {}, "dqn"),
        ("source,target\na,x\nb,x\nc,y\nd,y", {}, "likelihood"),
        ("hallo,hello\ndanke,thanks\nja,yes", {}, "likelihood"),
        (TINY, {"columns": "name,area"}, "likelihood"),
        ("hallo,hello\ndanke,thanks", {"env.constraints": "hello"}, "dqn"),
        ("text,label\na,x\nb,x\nc,y\nd,y", {}, None),
        ("name,area\na,x\nb,y", {}, None),
        ("model,input,output\na,5,9\nb,5,12", {}, None),
    ],
)
def test_a_domain_is_told_from_pairs_or_the_doubt_is_named(tmp_path, content, settings, learner):
    (path := tmp_path / "a+b.csv").write_text(content)
    if learner:
        assert learners.default(path, settings) == learner
        return
    with pytest.raises(jd.UsageError, match="could be a domain's table or pairs"):
        tasks.find(path, settings)
    for name in ("gnn", "reinforce"):
        assert name in learners.suited(tasks.find(path, among=tuple(learners.LEARNERS[name])))


def test_pairs_come_from_json_too(tmp_path):
    records = [{"de": f"wort {n}", "en": f"word {n}"} for n in range(10)]
    (tmp_path / "words.json").write_text(json.dumps(records))
    splits, _ = own_pairs.read_pairs(str(tmp_path / "words.json"), own_pairs.PairOptions())
    assert sorted(pair for split in splits.values() for pair in split) == [
        tuple(record.values()) for record in records
    ]


def test_the_summary_names_each_columns_role(tiny):
    assert jd.make(tiny, ignore=["parking"]).summary().splitlines()[1:] == [
        "  name_column  name",
        "  constraints  area (2)",
        "  facts        phone",
        "  ignore       parking",
    ]


def test_every_row_is_sought_and_every_goal_can_be_met(tiny):
    env = jd.make(tiny)
    cells, met = env.domain.ontology.cells(), collections.Counter()
    for slots, values in zip(*jax.device_get((env.goals.slots, env.goals.values)), strict=True):
        assert values[0] >= FIRST_VALUE and UNKNOWN not in values
        (row,) = np.flatnonzero(((cells[:, slots] == values) | (values == DONT_CARE)).all(1))
        met[row] += 1
    assert met[0] == met[1]
    # Only a user who wants nothing at all matches 2 or 3 of these rows.
    assert jd.make(tiny, goals="pydial").goals.values.tolist() == [[DONT_CARE, DONT_CARE]]


def test_a_slot_of_many_values_is_searched_like_any_other(large):
    domain, cells = large.domain, large.domain.ontology.cells()
    assert (list(domain.rows_with), list(domain.code_bits)) == ([0], [1, 2])
    for values in ([ABSENT, 7], [4, 402], [3, DONT_CARE], [DONT_CARE, ABSENT]):
        wanted = ((cells[:, :2] == values) | np.isin(values, [ABSENT, DONT_CARE])).all(1)
        found = database.matching(domain, np.array(values))
        np.testing.assert_array_equal(found, bitset.pack(wanted))


focus = jax.jit(tracker.focus, static_argnums=0)


@settings(max_examples=15)
@given(st.integers(0, 2**20), st.sampled_from([6, 400]))
def test_a_crowded_belief_follows_the_likeliest_values_of_a_full_one(large, seed, spread):
    ontology, rng = large.domain.ontology, np.random.default_rng(seed)
    belief, leaders, full = (
        tracker.empty(large.domain),
        large.domain.default_values.T,
        np.zeros(2_003),
    )
    for _ in range(25):
        names = rng.choice([ABSENT, *range(FIRST_VALUE, FIRST_VALUE + spread)], 5)
        confidences = rng.dirichlet([4, 1, 1, 1, 1, 1])[:5].astype(np.float32)
        informed = np.stack([0 * names, 0 * names, names], 1)
        belief, top, second = focus(ontology, belief, leaders, informed, confidences)
        leaders = np.stack([top.values, second.values])
        full *= 1 - confidences[names != ABSENT].sum()
        np.add.at(full, names[names != ABSENT], confidences[names != ABSENT])
        assert leaders[:, 2].tolist() == np.argsort(-full)[:2].tolist()
    seen = tracker.by_slot(ontology, belief)[0]
    np.testing.assert_allclose(seen[:TOP_K], -np.sort(-full)[:TOP_K], atol=1e-4)


def test_the_observation_does_not_grow_with_the_table(large):
    observed = jax.eval_shape(lambda: tracker.observe(large.domain, tracker.begin(large.domain)))
    assert [len(belief) for belief in observed.beliefs] == [TOP_K + 2, 5, TOP_K + 2]


def test_the_rule_stays_with_an_alternative_that_it_is_thanked_for(tiny):
    env = jd.make(tiny)
    thanked = tracker.begin(env.domain).summary.replace(
        mode=tracker.BY_ALTERNATIVES, is_content=True, just_offered=True, last_offered=FIRST_VALUE
    )
    for task, verb in ((env, BY_NAME), (jd.make("restaurant"), ALTERNATIVES)):
        assert (
            handcrafted.decide(env.domain, thanked, task.rule_policy().stays_with_offer).verb
            == verb
        )


def test_train_prints_the_columns_and_its_folder_keeps_the_table_once(tiny, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "run", interrupt)
    folder, options = tiny.parent / "run", ["--set", "ignore=parking", "--grid", "error_rate=0,0.3"]
    assert main(["train", str(tiny), *options, "--out", str(folder)]) == 130
    assert "  constraints  area (2)\n" in capsys.readouterr().out
    assert (folder / "manifest.json").read_text().count("north\\t01") == 1

    wanted, run = jd.make(tiny, ignore="parking", masks=False), jd.load(folder)[1]
    for _ in ("with the table", "without it"):
        chex.assert_trees_all_equal(task_for(str(tiny), run, {"masks": False}), wanted)
        tiny.unlink(missing_ok=True)
    restored = jd.load(folder)[1].learner.env
    chex.assert_trees_all_equal(restored, wanted.replace(masks=True, error_rate=0.3))


def test_a_joined_task_keeps_its_own_tables(tiny):
    joined = jd.make(f"restaurant+{tiny}")
    tiny.unlink()
    saved = json.loads(json.dumps(joined.saved()))
    chex.assert_trees_all_equal(tasks.restore(joined.task, saved), joined)


def test_the_points_of_a_grid_share_the_work_on_their_table(large, monkeypatch):
    first, other = description.describe(large), large.replace(error_rate=0.3)
    assert other.saved()["domain"] is large.saved()["domain"]
    digested, pieces = [], description._pieces
    monkeypatch.setattr(description, "_pieces", lambda part: digested.append(part) or pieces(part))
    assert description.describe(other) == first | {"error_rate": 0.3}
    assert not any(part is large.domain or part is large.goals for part in digested)


def test_the_choice_of_columns_cannot_be_swept(tiny):
    with pytest.raises(jd.UsageError, match="constraints acts as the files are read"):
        jd.sweep(jd.learner("dqn", tiny), {"constraints": ["area"]})


@pytest.mark.slow
def test_the_rule_succeeds_on_a_large_table(large):
    clean = large.replace(error_rate=0.0)
    assert jd.evaluate(clean, jd.rule_policy(clean), 2_000)["success"] > 0.95


@pytest.mark.slow
def test_a_policy_learns_a_tiny_table_and_carries_it(tiny, capsys):
    run = str(tiny.parent / "run")
    options = ["--learner", "gnn", "--budget", "300", "--set", "ignore=parking"]
    assert main(["train", str(tiny), *options, "--grid", "error_rate=0,0.1", "--out", run]) == 0
    assert "constraints  area (2)\n" in capsys.readouterr().out
    printed = []
    for _ in ("with the table", "without it"):
        assert main(["eval", str(tiny), "--policy", f"{run}:1", "--episodes", "500", "--json"]) == 0
        printed.append(capsys.readouterr())
        tiny.unlink(missing_ok=True)
    assert printed[0] == printed[1] and "other domain" not in printed[0].err
    assert json.loads(printed[0].out)[0]["success"] > 0.9
