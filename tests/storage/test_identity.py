"""A run is what it computes: changed code is never taken for the same, and unchanged code is."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import types
from collections import deque
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen as nn
from flax import struct
from jax.experimental import io_callback
from toys import QUICK, Corridor, Drift, assert_same, small_dqn

import jaxdial as jd
from jaxdial.core import Stage
from jaxdial.run import fingerprint
from jaxdial.run.programs import RunBatch
from jaxdial.settings import setting
from jaxdial.storage.description import changed_code, describe, labelled
from jaxdial.workarounds.jit import Structure, code_in, jit_by_class


class Pushed(Drift):
    """Moves by `push(step)` in each update."""

    noise: float = 0.0
    push: object = struct.field(pytree_node=False, default=None)

    def update(self, key, state, step):
        return state | {"weights": state["weights"] + self.push(step)}, {}


def defined(source, **known):
    """What a notebook's cell or a script defines."""
    names = {"__name__": "__main__", "np": np, "jnp": jnp, "jax": jax, **known}
    exec(source, names)
    return names


@dataclasses.dataclass(frozen=True)
class Frozen:
    weight: float

    def push(self, step):
        return self.weight


class Plain:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, step):
        return self.weight


SOURCES = {
    "literal": "def f(step): return {w}",
    "global": "W = {w}\ndef f(step): return W",
    "dict": "C = dict(w={w})\ndef f(step): return C['w']",
    "list": "W = [{w}]\ndef f(step): return W[0]",
    "array": "W = np.array([{w}])\ndef f(step): return W[0]",
    "helper": "def h(): return {w}\ndef f(step): return h()",
    "inner": "W = {w}\ndef f(step): return (lambda: W)()",
    "keyword": "def f(step, *, w={w}): return w",
    "jitted": "f = jax.jit(lambda step: {w} + 0 * step)",
    "callback": "f = lambda step: jax.pure_callback(lambda: np.float32({w}), jnp.float32(0))",
}
PUSHES = {name: lambda w, s=s: defined(s.format(w=w))["f"] for name, s in SOURCES.items()}
PUSHES |= {"method": lambda w: Frozen(w).push, "object": Plain, "schedule": optax.constant_schedule}


@pytest.mark.parametrize("kind", PUSHES)
def test_equal_code_resumes_and_other_code_is_refused(kind, tmp_path):
    def train(weight):
        return jd.train(Pushed(push=PUSHES[kind](weight)), budget=4, out=tmp_path, **QUICK)

    assert train(1.0).metrics["distance"] == train(1.0).metrics["distance"] == 4
    with pytest.raises(jd.UsageError, match="training ran other code"):
        train(5.0)


def test_functions_in_a_grid_get_labels_of_their_own():
    def rates():
        return [lambda rate: optax.adam(rate * 10), lambda rate: optax.adam(rate / 10)]

    def label(function):
        return labelled(Pushed(push=function), ["push"])["push"]

    functions = [nn.tanh, nn.silu, nn.relu, nn.relu6, optax.adam, optax.sgd, Plain(1), Plain(2)]
    functions += [optax.adam(1e-2), optax.adam(1e-3), *rates()]
    assert len(set(map(label, functions))) == len(functions)
    assert list(map(label, rates())) == list(map(label, rates()))


def test_a_change_that_only_shows_late_is_seen_too(tmp_path):
    def train(late):
        learner = Pushed(push=lambda step: jnp.where(step > 10**6, late, 1.0))
        return jd.train(learner, budget=2, out=tmp_path, **QUICK)

    train(1.0)
    with pytest.raises(jd.UsageError, match="other code"):
        train(2.0)


def test_a_value_that_changes_under_one_function_is_compiled_again():
    config = types.ModuleType("my_config")
    names = defined("def f(step): return C['w'] * config.scale * A[0]", config=config)
    names["C"], names["A"], config.scale = {"w": 1.0}, np.ones(1), 1.0
    learner = Pushed(push=names["f"])

    def distance():
        return jd.train(learner, budget=1, **QUICK).metrics["distance"]

    assert distance() == 1
    names["C"]["w"] = 2.0
    assert distance() == 2
    config.scale = 3.0
    assert distance() == 6
    names["A"][0] = 5
    assert distance() == 30


HOLDERS = {
    "namespace": "A = argparse.Namespace(w=1.0)\ndef f(step): return A.w\ndef change(): A.w = 2.0",
    "table": "T = pd.DataFrame([1.0])\ndef f(step): return T[0][0]\ndef change(): T[0] = 2.0",
    "deque": "D = deque([1.0])\ndef f(step): return D[0]\ndef change(): D[0] = 2.0",
    "import": "def f(step):\n import my_config\n return my_config.w\ndef change(): config.w = 2.0",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_changed_value_is_seen_whatever_holds_it(holder, monkeypatch):
    config = types.ModuleType("my_config")
    config.w = 1.0
    monkeypatch.setitem(sys.modules, "my_config", config)
    names = defined(HOLDERS[holder], argparse=argparse, pd=pd, deque=deque, config=config)
    function = jit_by_class(lambda learner: learner.push(0))
    assert function(Pushed(push=names["f"])) == 1
    names["change"]()
    assert function(Pushed(push=names["f"])) == 2


def test_code_is_found_in_any_node_and_under_any_decorators():
    weight = [1.0]

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Registered:
        push: object = dataclasses.field(metadata={"static": True})

    class Net(nn.Module):
        @nn.compact
        @jax.named_scope("net")
        def __call__(self, x):
            return x * weight[0]

    def push():
        return weight[0]

    trees = jax.tree_util.Partial(push), Registered(push), small_dqn(Corridor(), net=Net())
    before = list(map(Structure.of, trees))
    assert before == list(map(Structure.of, trees))
    weight[0] = 2.0
    assert not any(Structure.of(tree) == old for tree, old in zip(trees, before, strict=True))


def test_a_subclass_is_known_by_its_own_code_and_not_by_the_settings_it_inherits():
    class Mine(jd.DQN):
        pass

    first, second = (code_in(Mine(Corridor(), double=double)) for double in (True, False))
    assert first == second


@pytest.mark.medium
def test_a_reward_or_score_that_only_the_host_runs_is_compared_too():
    config = {"weight": 1.0}

    class Scored(jd.Corpus):
        def score(self, examples, outputs):
            return {"mine": config["weight"]}

    def reward(output, reference):
        return config["weight"] * (output == reference[0]).sum()

    pairs = [(word, word.upper()) for word in ("one", "two", "ten", "net")]
    splits = {"train": pairs[:2], "validation": pairs[2:3], "test": pairs[3:]}
    options = {"net": jd.AttentionRNN(4, 4, 4), "optimizer": "sgd", "keep_best": "likelihood"}
    corpora = Scored.of("c", splits), jd.Corpus.of("c", splits).replace(reward=reward)
    learners = [jd.Likelihood(corpus, **options) for corpus in corpora]
    before = fingerprint.of_learners(learners)
    config["weight"] = -100.0
    for old, new in zip(before, fingerprint.of_learners(learners), strict=True):
        assert changed_code(old, new) == ["evaluation"]


def test_seeds_pool_if_they_began_from_one_experiment_whatever_their_code_logs():
    log = []
    learner = Pushed(push=lambda step: jax.debug.callback(log.append, step) or 1.0)
    near, far = (jd.sweep(Drift(rate), seeds=3, budget=1, **QUICK) for rate in (1.0, 100.0))
    starts = near, near, far
    runs = [jd.train(learner, 1, seed, start=own, **QUICK) for seed, own in enumerate(starts)]
    assert jd.Results(runs).summary().seeds.tolist() == [2, 1]


def test_a_metric_may_not_take_the_name_of_a_column():
    class Mine(Drift):
        def score(self, outcomes):
            return {"seed": 1.0}

    with pytest.raises(jd.UsageError, match="column 'seed'"):
        jd.train(Mine(), **QUICK)


def test_evaluate_sees_a_changed_class_attribute_but_does_not_retrace_for_a_log():
    traces = []

    class Tipped(Corridor):
        tip = 0.0

        def step(self, key, state, action):
            traces.append(1)
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(reward=self.tip + 0 * timestep.reward)

    def per_turn():
        return jd.evaluate(Tipped(), jd.random_policy(Tipped()), 8)["reward_per_turn"]

    assert per_turn() == 0
    count = len(traces)
    assert (per_turn(), len(traces)) == (0, count)
    Tipped.tip = 7.0
    assert per_turn() == pytest.approx(7)


def test_a_log_that_grows_during_a_sweep_neither_compiles_again_nor_counts_as_other_code(tmp_path):
    log = []

    def push(step):
        io_callback(lambda step: log.append(int(step)), None, step)
        return 1.0

    options = {"seeds": 3, "workers": 1, "out": tmp_path, **QUICK}
    compiled = RunBatch.advance._cache_size()
    jd.sweep(Pushed(push=push), budget=2, **options)
    assert (log, RunBatch.advance._cache_size()) == ([0, 1] * 3, compiled + 1)
    assert jd.sweep(Pushed(push=push), budget=3, **options).final.distance.tolist() == [3] * 3


def test_a_version_is_described_as_the_release_did_and_a_raised_one_always():
    def versions(**members):
        env = type("Hall", (Corridor,), members)()
        return {
            n: v for n, v in describe(small_dqn(env)).items() if n.endswith(("task", "version"))
        }

    assert versions() == versions(version=1) == {}
    assert versions(version=2) == {"env.version": 2}
    assert versions(task="hall") == {"env.task": "hall", "env.version": 1}


def test_a_method_that_is_assigned_to_one_of_our_classes_runs(monkeypatch):
    env = jd.make("zodiac", leave_rate=0.0)
    assert jd.evaluate(env, env.rule_policy(), 8)["success"] == 1
    monkeypatch.setattr(type(env.rule_policy()), "act", lambda *_: (None, jnp.int32(0)))
    assert jd.evaluate(env, env.rule_policy(), 8)["success"] == 0


def test_a_fingerprint_costs_no_further_trace(tmp_path):
    calls = []

    class Counted(Drift):
        def update(self, *arguments):
            calls.append("update")
            return super().update(*arguments)

        def trial(self, *arguments):
            calls.append("trial")
            return super().trial(*arguments)

    jd.sweep(Counted(), {"rate": [1.0, 2.0]}, seeds=2, out=tmp_path, **QUICK)
    assert sorted(calls) == ["trial", "update"]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("version = 2", "version=1, not 2"),
        ("def score(self, outcomes): return dict(distance=0.0)", "evaluation ran other code"),
        ("def held_out(self): return self.replace(noise=9.0)", "evaluation ran other code"),
        ("def trial(self, key, policy, size): return jnp.zeros(size)", "evaluation ran other"),
        ("def policy(self, state): return super().policy(dict(weights=-state['weights']))", "code"),
        ("units_per_update = 2", "units_per_update=1"),
    ],
)
def test_each_member_of_a_learner_counts(member, message, tmp_path):
    def train(body):
        learner = defined(f"class Mine(Drift):\n  version = 1\n  {body}", Drift=Drift)["Mine"]()
        return jd.train(learner, budget=2, out=tmp_path, **QUICK)

    train("pass")
    train("'Only its docstring differs.'")
    with pytest.raises(jd.UsageError, match=message):
        train(member)


def test_an_edited_loss_or_task_is_refused_but_the_policy_still_loads(tmp_path):
    def learner(scale=1.0, prize=1.0, squash=nn.tanh):
        class Hall(Corridor):
            def timestep(self, state, reward):
                return super().timestep(state, prize * reward)

        class Net(nn.Module):
            @nn.compact
            def __call__(self, obs):
                return squash(nn.Dense(3)(obs))

        class Mine(jd.DQN):
            def loss(self, *arguments):
                return scale * super().loss(*arguments)

        return Mine(Hall(), net=Net(), capacity=100, gradient_steps=2, batch_size=4)

    results = jd.sweep(learner(), budget=20, out=tmp_path, **QUICK)
    assert jd.load(tmp_path, like=learner())[0].learner.capacity == 100
    for edited in (learner(scale=2.0), learner(prize=100.0)):
        with pytest.raises(jd.UsageError, match="training ran other code"):
            jd.sweep(edited, budget=20, out=tmp_path, **QUICK)
        assert_same(loaded := jd.load(tmp_path, like=edited), results)
        with pytest.raises(jd.UsageError, match="other code than that of like="):
            _ = loaded[0].learner
    with pytest.raises(jd.UsageError, match="policy ran other code"):
        _ = jd.load(tmp_path, like=learner(squash=nn.relu))[0].policy


def test_a_loaded_run_with_a_function_for_a_setting_asks_for_like_only_for_its_learner(tmp_path):
    learner = small_dqn(jd.make("zodiac", leave_rate=0.3), optimizer=optax.sgd)
    results = jd.sweep(learner, budget=10, out=tmp_path, **QUICK)
    assert_same(loaded := jd.load(tmp_path), results)
    assert loaded[0].env.leave_rate == 0.3
    with pytest.raises(jd.UsageError, match="another optimizer; pass like="):
        _ = loaded[0].learner
    assert jd.load(tmp_path, like=learner)[0].learner.optimizer is optax.sgd


def test_stages_are_shared_only_if_they_compute_the_same():
    class Staged(Pushed):
        def stages(self, started):
            return [Stage("first", Pushed(push=self.push), 2)]

    pushes = {"long": Plain(1.0), "short": Plain(-1.0), "long again": Plain(1.0)}
    results = jd.sweep({name: Staged(push=p) for name, p in pushes.items()}, budget=1, **QUICK)
    firsts = [run.stages["first"] for run in results]
    assert [run.metrics["distance"] for run in firsts] == [2, -2, 2]
    assert firsts[0]._progress is firsts[2]._progress


def upgrade(monkeypatch):
    """Other versions, under which everything traces to other operations."""
    traced = fingerprint._traced
    monkeypatch.setattr(jd, "__version__", "99")
    monkeypatch.setattr(fingerprint, "_traced", lambda *given: traced(*given)[::-1])


def test_after_an_upgrade_unchanged_code_resumes_and_changed_code_does_not(tmp_path, monkeypatch):
    def sweep(late, budget, **options):
        learner = Pushed(noise=1.0, push=lambda step: jnp.where(step > 10**6, late, 1.0))
        return jd.sweep(learner, budget=budget, **options, **QUICK)

    sweep(1.0, 20, out=tmp_path)
    upgrade(monkeypatch)
    with pytest.raises(jd.UsageError, match="other code"):
        sweep(2.0, 30, out=tmp_path)
    assert_same(sweep(1.0, 30, out=tmp_path), sweep(1.0, 30))


def test_after_an_upgrade_what_no_source_shows_is_found_by_computing_again(tmp_path, monkeypatch):
    def train(weight):
        monkeypatch.setenv("PUSH", weight)
        learner = Pushed(push=lambda step: float(os.getenv("PUSH")))
        return jd.train(learner, budget=20, out=tmp_path, **QUICK)

    train("1")
    upgrade(monkeypatch)
    with pytest.raises(jd.UsageError, match="distance was 10, it is 30 now"):
        train("3")


def test_a_setting_added_later_takes_its_former_value_in_an_old_folder(tmp_path, monkeypatch):
    class Old(Drift):
        pass

    class New(Drift):
        boost: float = setting(3.0, "multiplies the rate", formerly=1.0)

    New.__qualname__ = Old.__qualname__
    jd.train(Old(), out=tmp_path, **QUICK)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["variants"][0]["fingerprint"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert jd.load(tmp_path, like=New())[0].learner.boost == 1
    later = [jd.train(New(boost=boost), seed=1, **QUICK) for boost in (1.0, 3.0)]
    runs = [dataclasses.replace(run, code="") for run in (*jd.load(tmp_path), *later)]
    assert jd.Results(runs).summary()[["boost", "seeds"]].to_numpy().tolist() == [[1, 2], [3, 1]]
    with pytest.raises(jd.UsageError, match="boost"):
        jd.train(New(), out=tmp_path, **QUICK)
    assert jd.train(New(boost=1.0), budget=30, out=tmp_path, **QUICK).spent == 30


@pytest.mark.medium
def test_fingerprints_are_the_same_in_every_process():
    script = """
import jaxdial as jd, optax, toys
from jaxdial.run import fingerprint
for learner in (
    toys.small_dqn(toys.Corridor(), optimizer=optax.adam(optax.linear_schedule(1.0, 0.0, 5))),
    jd.learner("gnn", "restaurant"),
    jd.learner("actor-critic", "spelling"),
    jd.learner("badp", "negotiation"),
):
    print(fingerprint.of_learners([learner]))
"""
    tests = Path(__file__).parents[1]
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ
            | {"PYTHONHASHSEED": seed, "PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}"},
        )
        for seed in "12"
    }
    assert len(outputs) == 1
