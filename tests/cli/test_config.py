import json

import pytest
from toys import Drift, Relay

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.cli.config import Experiment, Method

FILE = """
task = "zodiac"
seeds = 2
budget = 1e1
eval-every = 5

[set]
noise = 0

[grid]
rate = [1, 2]

[learners.dqn]

[learners."long walk"]
learner = "ppo"
set.rate = 3
grid.walk_budget = [1, 2]
"""


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    def learner(name, task, preset, **values):
        return jd.settings.override({"dqn": Drift, "ppo": Relay}[name](), values)

    def train(text, *flags, status=0):
        (tmp_path / "a.toml").write_bytes(text.encode())
        assert main(["train", "--config", "a.toml", "--json", *flags]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jd, "learner", learner, raising=False)
    return train


def test_a_file_names_learners_with_their_own_grids(train):
    rows = train("\ufeff" + FILE.replace("\n", "\r\n"))
    assert [(r.get("name"), r["learner"], r["rate"], r["seeds"], r["distance"]) for r in rows] == [
        (None, "dqn", 1, 2, 10),
        (None, "dqn", 2, 2, 20),
        ("long walk", "ppo", 3, 2, 240),
        ("long walk", "ppo", 3, 2, 250),
    ]


def test_flags_override_the_file_and_the_folder_grows(train):
    flags = ["--learner", "long walk", "--seeds", "1", "--set", "walk_budget=2", "--out", "runs"]
    assert [(row["seeds"], row["distance"]) for row in train(FILE, *flags)] == [(1, 250)]
    assert train(FILE, "--out", "runs") == train(FILE)
    assert len(jd.load("runs").final) == 8


def test_several_learners_join_the_folder_of_one(train):
    (first,) = train("", "zodiac", "--out", "runs")
    rows = train("", "zodiac", "--learner", "dqn,ppo", "--out", "runs")
    assert rows[0] == first and rows[1]["learner"] == "ppo"
    assert jd.load("runs").summary().name.tolist() == ["dqn", "ppo"]


def test_dotted_names_mean_the_same_however_they_are_written(tmp_path):
    text = '[set]\nnet.hidden = [8]\n"env.masks" = true\nenv.leave_rate = 0.5'
    (file := tmp_path / "a.toml").write_text(text)
    experiment = Experiment.of(str(file), {"tasks": ["zodiac"]}, {}, {"leave_rate": ["0"]})
    values = {"net.hidden": [8], "env.masks": True}
    assert experiment.methods == [Method(set=values, grid={"leave_rate": ["0"]})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = = 2", "a.toml is not valid TOML: Invalid value (at line 1"),
        ("sedes = 2", "the nearest is 'seeds'"),
        ("rate = 2", "settings go under [set] or [grid]"),
        ("out = 5", "out must be text in quotes, not 5"),
        ("seeds = true", "seeds must be a number or a list"),
        ("tasks = [1]", "a task must be text"),
        ("[set]\nrate = 1\nseeds = 2", "seeds is not a setting"),
        ("[set]\nrate = 2024-01-01", "put it in quotes"),
        ("[grid]\nrate = 2", "a list of values for rate"),
        ("set.rate = 1\ngrid.rate = [2]", "in both --set and --grid"),
        ("[learners.dqn]\nbudget = 5", "unknown option 'learners.dqn.budget'"),
        ("learners.dqn = 1", "learners.dqn must be a table"),
    ],
)
def test_a_bad_file_gets_one_line(train, text, message):
    (line,) = train(text, "zodiac", status=2).splitlines()
    assert message in line
