"""A task or a learner joins the command line with one line of a registry."""

import json
import shlex
from typing import ClassVar

import jax
import jax.numpy as jnp
import pytest
from toys import Corridor

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.bench import workloads
from jaxdial.cli import main
from jaxdial.learners.base import DialogueLearner
from jaxdial.registry.learners import LEARNERS
from jaxdial.registry.tasks import TASKS, Entry
from jaxdial.settings import setting


class Hallway(jd.DialogueTask):
    prize: float = setting(4.0, "for walking to the end")

    task: ClassVar[str] = "hallway"
    action_names: ClassVar[tuple[str, ...]] = Corridor.action_names
    max_turns: ClassVar[int] = Corridor.max_turns

    def reset(self, key):
        return Corridor(self.prize).reset(key)

    def step(self, key, state, action):
        return Corridor(self.prize).step(key, state, action)

    def rule_policy(self):
        return Script.of(self, ["stop"])


class Stubborn(DialogueLearner):
    """Comes to take one action at every turn."""

    favourite: int = setting(1, "the action")

    def init(self, key, weights=None):
        return jnp.full(1, 1, jnp.int32)

    def update(self, key, state, step):
        return jnp.full_like(state, self.favourite), {}

    def policy(self, state):
        return Script(state, len(self.env.action_names))


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setitem(TASKS, "hallway", Entry("walk to a prize", Hallway, Hallway))
    monkeypatch.setitem(LEARNERS, "stubborn", {jd.DialogueTask: Stubborn})

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run


def test_they_train_save_load_and_evaluate(run, tmp_path):
    command = f"train hallway --learner stubborn --budget 10 --out {tmp_path} --json"
    (row,) = run(f"{command} --set favourite=0 prize=7")
    assert (row["reward"], row["turns"]) == (7, 3)
    assert jd.load(tmp_path)[0].learner == Stubborn(Hallway(7.0), favourite=0)
    assert run(f"eval hallway --policy {tmp_path} --set prize=9 --json")[0]["reward"] == 9
    assert "the nearest is 'prize'" in run(f"eval hallway --policy {tmp_path} --set prise=9", 2)
    assert "has none" in run(f"eval hallway --policy rule --partner {tmp_path}", 2)
    assert "no live dialogues" in run(f"chat hallway --policy {tmp_path}", 2)
    assert "trained on hallway, not zodiac" in run(f"chat zodiac --policy {tmp_path}", 2)


def test_they_are_listed_with_all_that_suits_them_and_without_data(run, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXDIAL_DATA", str(tmp_path))
    lines = {line.split()[0]: line for line in run("list").splitlines()}
    assert " dqn, ppo, a2c, gp-sarsa, enac, imitation, stubborn " in lines["hallway"]
    assert " dqn, gnn, ppo, a2c, gp-sarsa, enac, imitation, stubborn " in lines["pydial/CR/1"]
    assert " likelihood, actor-critic, reinforce " in lines["e2e"]
    assert " likelihood, reinforce, badp " in lines["dealornodeal"]
    assert run("list hallway").split()[:4] == ["setting", "tuned", "paper", "about"]


def test_a_learner_needs_no_paper_preset(run):
    table = run("list hallway --learner stubborn")
    assert table.split()[:3] == ["setting", "tuned", "about"] and "favourite" in table
    assert "has no paper preset" in run("train hallway --learner stubborn --preset paper", 2)


def test_they_can_be_timed(run, monkeypatch):
    monkeypatch.setattr(workloads, "REPEAT_SECONDS", 0)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share their programs.
    rows = run("bench hallway:rule hallway:stubborn --batches 2 --json")
    assert [(row["unit"], row["batch"]) for row in rows] == [("turns", 2), ("dialogues", 2)]


def test_a_plain_line_in_a_subclass_sets_a_settings_default():
    class Short(jd.DQN):
        discount = 0.5
        n_step: int = 2
        net = jd.MLP((4,))

    env = jd.make("zodiac")
    learner = Short(env)
    assert (learner.discount, learner.n_step, learner.net.hidden) == (0.5, 2, (4,))
    assert len(jax.tree.leaves(learner)) == len(jax.tree.leaves(jd.DQN(env)))
