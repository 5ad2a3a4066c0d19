"""A run of version 0.1.0 keeps its reading of a file that today's rules read otherwise."""

import warnings
from pathlib import Path

import pytest
from toys import task_for

import jaxdial as jd

RELEASED = Path(__file__).parents[1] / "storage" / "released"


def test_a_domain_stays_the_one_that_was_trained_on(tmp_path, monkeypatch):
    run, text = jd.load(RELEASED / "gnn")[0], (RELEASED / "inns.csv").read_text()
    monkeypatch.chdir(tmp_path)
    Path("inns.csv").write_text(text.replace("555 0100", "555 0199"))
    with warnings.catch_warnings(action="error"):
        assert task_for("inns.csv", run, {}).domain.ontology.rows[0][-1] == "555 0199"

    Path("inns.csv").write_text(text.replace("harbour", "?"))
    with pytest.warns(UserWarning, match="this is the run's copy"):
        assert task_for("inns.csv", run, {}).domain.ontology == run.env.domain.ontology
    afresh = task_for("inns.csv", run, {"encoding": "auto"})
    assert dict(afresh.domain.ontology.listed)["area"] == ("north", "south")


def test_pairs_keep_their_direction(tmp_path, monkeypatch):
    run = jd.load(RELEASED / "actor-critic")[0]
    _, *lines = (RELEASED / "capitals.csv").read_text().splitlines()
    monkeypatch.chdir(tmp_path)
    Path("capitals.csv").write_text("\n".join(["completion,prompt", *lines]))
    assert jd.make("capitals.csv").texts[0].inputs[0].isupper()
    assert task_for("capitals.csv", run, {}).texts[0].inputs[0].islower()
