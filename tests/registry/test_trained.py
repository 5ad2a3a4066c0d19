"""A run's table is read as the run read it, wherever it is now."""

import pytest
from toys import task_for

import jaxdial as jd
from jaxdial.storage.description import describe

ROWS = [f"inn {n},{'north' if n % 2 else 'south'},{'yes' if n % 3 else 'no'}" for n in range(12)]


class Trained:
    def __init__(self, env):
        self.env, self.policy = env, None
        self.description = describe(jd.DQN(env))


@pytest.mark.parametrize(
    ("name", "rows", "constraints"),
    [
        ("sub/../inns.csv", ROWS, {"area"}),
        ("sub/inns.csv", ROWS[1:], {"area"}),
        ("renamed.csv", ROWS, {"area"}),
        ("another.csv", ROWS[1:], {"area", "parking"}),
    ],
)
def test_only_the_runs_own_table_takes_its_choice_of_columns(tmp_path, name, rows, constraints):
    (tmp_path / "sub").mkdir()
    for path, lines in (("inns.csv", ROWS), (name, rows)):
        (tmp_path / path).write_text("\n".join(["name,area,parking", *lines]))
    run = Trained(jd.make(tmp_path / "inns.csv", ignore="parking"))
    assert set(task_for(str(tmp_path / name), run, {}).domain.ontology.constraints) == constraints
