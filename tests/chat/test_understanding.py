"""An agent, and `jaxdial chat`, with one's own language understanding."""

import io
import sys
from pathlib import Path

import pytest

import jaxdial as jd
from jaxdial.cli import main

RECIPE = Path(__file__).parents[2] / "docs/examples/minilm.py"


def test_it_is_given_the_context_and_its_acts_are_tracked():
    env, seen = jd.make("restaurant"), []

    def understand(line, context):
        seen.append(context)
        return {"sushi": jd.Act("inform", {"food": "japanese"}, 0.6), "cheap": []}.get(line)

    agent = jd.Agent(env, jd.rule_policy(env), understand=understand)
    assert agent.respond("sushi").act == jd.Act("confirm", {"food": "japanese"})
    assert agent.reply("cheap").startswith("Sorry, I did not catch that. You want one with food")
    assert agent.beliefs == {"food": ("japanese", pytest.approx(0.6))} == seen[1].beliefs
    assert seen[1].matched == (jd.Act("inform", {"pricerange": "cheap"}),)
    assert (seen[1].asked, seen[1].turns[1].line) == (agent.turns[1].act, "sushi")
    assert (seen[0].slots["terrace"], seen[0].slots["phone"]) == (("no", "yes"), ())
    assert agent.respond("not thai").act == seen[2].doubt == jd.Act("request", "food")
    assert seen[0].doubt is None
    agent.respond(jd.Act("hello"))
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("thai", "understand must return an Act, a list of Acts or None, not 'thai'"),
        ([(jd.Act("hello"), 0.5)], "understand must return"),
        (jd.Act("inform", {"sign": "cat"}), "unknown sign"),
        ([jd.Act("hello"), jd.Act("bye")], "add up to 2"),
    ],
)
def test_what_it_gets_wrong_changes_nothing(result, message):
    env = jd.make("zodiac")
    agent = jd.Agent(env, jd.rule_policy(env), understand=lambda line, context: result)
    before = agent.save()
    with pytest.raises(jd.UsageError, match=message):
        agent.respond("hi")
    assert agent.save() == before


def chat(task, address, typed, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    monkeypatch.setattr("sys.path", list(sys.path))
    return main(["chat", task, "--policy", "rule", "--understand", address]), *capsys.readouterr()


def test_the_command_line_takes_a_function_from_a_file(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "own.py").write_text(
        "import jaxdial as jd\n"
        "def barks(line, context):\n"
        "    if line == 'woof':\n"
        "        return jd.Act('inform', {'sign': context.slots['sign'][10]})\n"
    )
    status, out, _ = chat("zodiac", f"{file}:barks", "hi\nwoof\n", monkeypatch, capsys)
    assert (status, out.splitlines()[-1]) == (0, "The dog is said to be loyal and honest.")
    for address, message in (
        (f"{file}:bark", "the nearest is 'barks'"),
        (str(file), "takes FILE.py:FUNCTION"),
        ("absent.py:barks", "absent.py"),
        ("absent:barks", "No module named 'absent'"),
    ):
        status, out, err = chat("zodiac", address, "hi\n", monkeypatch, capsys)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert message in err


@pytest.mark.slow
def test_the_recipe_guesses_a_value_that_is_not_named(monkeypatch, capsys):
    pytest.importorskip("onnxruntime", reason="needs the extra `minilm`")
    typed = "oysters and lobster\nno\nnot thai\ntacos\nyes\non the moon\n"
    status, out, _ = chat("restaurant", f"{RECIPE}:understand", typed, monkeypatch, capsys)
    replies = out.splitlines()[1:]
    assert (status, replies[0]) == (0, "You want one with food seafood, is that right?")
    assert "not rule any out" in replies[2]
    assert "food mexican" in replies[3]
    assert replies[5].startswith("Sorry, I did not catch that.")
