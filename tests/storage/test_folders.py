import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen as nn
from toys import QUICK, Corridor, Drift, assert_same, small_dqn, weights_of

import jaxdial as jd
from jaxdial import files
from jaxdial.envs.base import DialogueTask
from jaxdial.envs.zodiac import Zodiac
from jaxdial.learners.base import NETWORKS
from jaxdial.registry import tasks
from jaxdial.run import engine
from jaxdial.settings import fixed
from jaxdial.storage import checkpoint

LEARNER = small_dqn(jd.make("zodiac", leave_rate=0.1))
GRID = {"learning_rate": [3e-4, 1e-3]}
OPTIONS = {"budget": 60, "eval_every": 20, **QUICK}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, jd.sweep(LEARNER, GRID, out=folder, **OPTIONS)


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "moved é")


def test_a_moved_folder_loads_and_the_same_call_trains_nothing(saved, copy, monkeypatch):
    assert_same(jd.load(copy), saved[1])
    monkeypatch.delattr(engine.RunBatch, "advance")
    assert_same(jd.sweep(LEARNER, GRID, out=copy, **OPTIONS), saved[1])


def test_a_larger_budget_extends_to_the_same_bits(copy):
    longer = OPTIONS | {"budget": 100}
    programs = engine.RunBatch.advance._cache_size()
    assert_same(jd.sweep(LEARNER, GRID, out=copy, **longer), jd.sweep(LEARNER, GRID, **longer))
    assert engine.RunBatch.advance._cache_size() == programs


def test_the_manifest_and_the_csv_files(saved):
    folder, results = saved
    manifest = json.loads((folder / "manifest.json").read_text())
    (platform,) = manifest["history"]
    assert platform["versions"]["jax"] == jax.__version__
    assert platform["device"] == jax.devices()[0].device_kind
    expected = {"env.task": "zodiac", "env.version": 1, "net.hidden": [16], "learning_rate": 1e-3}
    assert manifest["variants"][1]["settings"].items() >= expected.items()
    tables = {"metrics": results.table, "final": results.final, "summary": results.summary()}
    for name, table in tables.items():
        written = pd.read_csv(folder / f"{name}.csv")
        pd.testing.assert_frame_equal(written, table, rtol=1e-12)


def test_a_resume_on_another_platform_is_recorded(copy, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "abacus")
    jd.sweep(LEARNER, GRID, out=copy, **OPTIONS)
    assert len(jd.load(copy).history) == 1  # It trained nothing.
    for budget in (80, 100):
        jd.sweep(LEARNER, GRID, out=copy, **OPTIONS | {"budget": budget})
    assert ["abacus" in entry["system"] for entry in jd.load(copy).history] == [False, True]


def test_other_rules_or_other_data_are_refused(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(Zodiac, "version", 2, raising=False)
    with pytest.raises(jd.UsageError, match=r"env\.version=1, not 2"):
        jd.sweep(LEARNER, GRID, out=saved[0], **OPTIONS)

    class Reading(Drift):
        data: np.ndarray = None

    jd.train(Reading(data=np.arange(5)), out=tmp_path, **QUICK)
    with pytest.raises(jd.UsageError, match="data=sha256:"):
        jd.train(Reading(data=np.arange(5)[::-1]), out=tmp_path, **QUICK)


def test_short_runs_share_a_checkpoint_and_each_keeps_its_newest_two(tmp_path):
    for budget in (1, 2, 3):
        results = jd.sweep(Drift(), seeds=30, budget=budget, out=tmp_path, **QUICK)
    kept = [checkpoint.Checkpoint.open(path) for path in (tmp_path / "checkpoints").iterdir()]
    steps = sorted(progress.step for each in kept for progress in each.progress.values())
    assert steps == [2] * 30 + [3] * 30
    assert len(kept) < 10
    assert_same(jd.load(tmp_path, like=Drift()), results)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": small_dqn(jd.make("zodiac"))}, "env.leave_rate=0.1, not 0.02"),
        ({"learner": LEARNER.replace(net=jd.MLP((8,)))}, r"net.hidden=\[16\], not \[8\]"),
        ({"learner": LEARNER.replace(discount=0.5), "grid": {"learning_rate": [1]}}, "discount="),
        ({"seeds": 2, "eval_episodes": 7}, "eval_episodes=50, not 7"),
        ({"budget": 30}, "ask for 60 or more"),
    ],
)
def test_a_different_sweep_is_refused_by_name(saved, change, message):
    with pytest.raises(jd.UsageError, match=message):
        jd.sweep(**{"learner": LEARNER, "grid": GRID, "out": saved[0], **OPTIONS, **change})


def test_a_foreign_folder_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "mine"}')
    with pytest.raises(jd.UsageError, match="not a jaxdial run folder"):
        jd.train(LEARNER, out=tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"name": "mine"}']


def test_tables_are_safe_from_another_sweep_even_once_the_checkpoints_are_deleted(copy):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(jd.UsageError, match="use another folder"):
        jd.train(Drift(), out=copy)


def test_a_folder_in_use_is_refused(copy):
    with files.held(copy, []), pytest.raises(jd.UsageError, match="in use"):
        jd.sweep(LEARNER, GRID, out=copy, **OPTIONS)


def edit_settings(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text())
    for variant in manifest["variants"]:
        variant["settings"] |= changes
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("part", ["learner", "net", "optimizer"])
def test_a_name_in_a_folder_is_never_imported(copy, part, monkeypatch):
    (copy / "planted.py").write_text("raise SystemExit('ran code from the folder')")
    monkeypatch.syspath_prepend(copy)
    edit_settings(copy, **{part: "planted.Thing"})
    with pytest.raises(jd.UsageError, match=r"like=|unknown optimizer"):
        weights_of(jd.load(copy)[0])


class Line(nn.Module):
    outputs: int = fixed(default=0, static=True)

    def for_env(self, env):
        return self.clone(outputs=len(env.action_names))

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.outputs)(obs)


def test_any_named_network_and_a_saved_task_are_rebuilt(tmp_path, monkeypatch):
    class Named(Corridor, DialogueTask):
        task = "my/corridor.csv"

        def saved(self):
            return {"words": ["é"]}

    monkeypatch.setitem(NETWORKS, "line", Line())
    results = jd.sweep(small_dqn(Named(7.0), net=Line()), out=tmp_path, **OPTIONS)
    asked = []
    restore = lambda *arguments: asked.append(arguments) or Named()  # noqa: E731
    monkeypatch.setattr(tasks, "restore", restore)
    assert_same(loaded := jd.load(tmp_path), results)
    assert (asked, loaded[0].learner.env.prize) == ([("my/corridor.csv", {"words": ["é"]})], 7)


def test_the_stored_folder_of_format_1_opens():
    """`stored/` stands for users' folders. Never write it anew to make this pass."""
    folder = Path(__file__).parent / "stored"
    results = jd.load(folder)
    written = pd.read_csv(folder / "final.csv")
    pd.testing.assert_frame_equal(results.final[written.columns], written, rtol=1e-12)
    assert len(results) == len(written) == 4
    run = results[3]
    assert (run.learner.env.leave_rate, run.learner.net.hidden) == (0.1, (16,))
    score = jd.evaluate(run.learner.env, run.policy, episodes=2_000)
    assert run.metrics["success"] > 0.3
    assert score["reward"] == pytest.approx(run.metrics["reward"], abs=5 * score["reward_se"])


def test_a_folder_opens_and_resumes_after_our_classes_have_moved(saved, copy):
    text = (copy / "manifest.json").read_text()
    moved = re.sub(r"jaxdial\.(learners|nets|envs)\.", "jaxdial.elsewhere.", text)
    assert moved.count("elsewhere") >= 3
    (copy / "manifest.json").write_text(moved)
    assert_same(jd.load(copy), saved[1])
    assert_same(jd.sweep(LEARNER, GRID, out=copy, **OPTIONS), saved[1])


def test_a_folder_that_lacks_a_setting_or_has_a_retired_one_opens(saved, copy):
    edit_settings(copy, retired=1)
    text = (copy / "manifest.json").read_text()
    assert '"huber": false, ' in text
    (copy / "manifest.json").write_text(text.replace('"huber": false, ', ""))
    assert_same(jd.load(copy), saved[1])


def test_own_parts_load_with_like_and_a_changed_optimizer_is_noticed(tmp_path):
    class Wide(nn.Module):
        width: int = 4
        squash: object = nn.tanh

        @nn.compact
        def __call__(self, obs):
            return nn.Dense(3)(self.squash(nn.Dense(self.width)(obs)))

    def learner(rate):
        optimizer = optax.chain(optax.clip(1.0), optax.adam(rate))
        return small_dqn(Corridor(), net=Wide(), optimizer=optimizer)

    results = jd.sweep(learner(1e-2), {"width": [6]}, out=tmp_path, **OPTIONS)
    assert len(jd.load(tmp_path).table) == 3
    with pytest.raises(jd.UsageError, match="pass like="):
        weights_of(jd.load(tmp_path)[0])
    with pytest.raises(jd.UsageError, match=r"another net\.squash"):
        weights_of(jd.load(tmp_path, like=learner(1e-2).replace(net=Wide(squash=nn.relu)))[0])
    assert_same(jd.load(tmp_path, like=learner(1e-2)), results)
    assert_same(jd.sweep(learner(1e-2), {"width": [6]}, out=tmp_path, **OPTIONS), results)
    with pytest.raises(jd.UsageError, match="training ran other code"):
        jd.sweep(learner(1e-3), {"width": [6]}, out=tmp_path, **OPTIONS)


def test_a_half_extended_sweep_mixes_no_budgets_and_keeps_its_earlier_table(tmp_path):
    def stop(row):
        if row["final"]:
            raise OSError("stop")

    options = {"seeds": 3, "out": tmp_path, "workers": 1, **QUICK}
    jd.sweep(Drift(), budget=10, **options)
    earlier = (tmp_path / "final.csv").read_text()
    with pytest.raises(OSError, match="stop"):
        jd.sweep(Drift(), budget=30, callback=stop, **options)
    with pytest.raises(jd.UsageError, match="ask for 30"):
        jd.sweep(Drift(), budget=10, **options)
    assert [(run.spent, bool(run.metrics)) for run in jd.load(tmp_path)] == [
        (30, True),
        (10, False),
        (10, False),
    ]
    assert len(pd.read_csv(tmp_path / "final.csv")) == 1
    assert (tmp_path / "final-10.csv").read_text() == earlier


def test_the_same_sweep_spares_the_tables_of_a_folder_without_checkpoints(copy):
    shutil.rmtree(copy / "checkpoints")
    before = (copy / "final.csv").read_text()
    with pytest.raises(jd.UsageError, match="no checkpoints to resume"):
        jd.sweep(LEARNER, GRID, out=copy, **OPTIONS)
    assert (copy / "final.csv").read_text() == before != ""


def test_stray_files_do_no_harm_and_come_to_none(copy):
    (copy / "checkpoints/runs.txt").write_text("notes")
    results = jd.load(copy)
    with pytest.raises(jd.UsageError, match="overwrite=True"):
        results.to_csv(copy)
    with pytest.raises(jd.UsageError, match="is a folder"):
        results.report(copy)


def test_a_named_part_is_found_by_its_name_though_it_was_not_swept():
    learners = {"default": jd.DQN(Corridor(), capacity=10), "small": small_dqn(Corridor())}
    results = jd.sweep(learners, budget=10, **QUICK)
    assert [run.settings["name"] for run in results.where(net="mlp")] == ["default"]
