"""A user's own corpus, and a user's own subclass of a learner."""

import itertools

import pytest

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.negotiation.likelihood import NegotiationLikelihood
from jaxdial.negotiation.reinforce import NegotiationReinforce
from jaxdial.registry import tasks

WORDS = ["".join(letters) for letters in itertools.product("abcd", repeat=3)]


def splits_of(pairs):
    return {"train": pairs[8:], "validation": pairs[:4], "test": pairs[4:8]}


@pytest.mark.parametrize("kind", [jd.Likelihood, jd.ActorCritic, jd.Reinforce])
@pytest.mark.parametrize(("joint", "metric"), [("", "cer"), (" ", "bleu")])
def test_a_corpus_of_any_name_gets_the_defaults_of_a_file_of_its_pairs(
    kind, joint, metric, tmp_path
):
    pairs = [(word, joint.join(reversed(word))) for word in WORDS]
    path = tmp_path / "pairs.csv"
    path.write_text("source,target\n" + "\n".join(map(",".join, pairs)))
    # The name is that of another corpus, whose defaults differ.
    corpus, read = jd.Corpus.of("e2e", splits_of(pairs)), jd.make(path)
    assert (corpus.metric.name, corpus.reward) == (metric, read.reward)
    assert kind(corpus).replace(env=None) == kind(read).replace(env=None)
    assert kind(corpus).beam == (1 if metric == "cer" else 5)


def test_a_corpus_may_amend_the_defaults():
    tuned = {"likelihood": {"learning_rate": 0.5, "budget": 7}, "fine_tuning": {"mixing": 0.25}}
    corpus = jd.Corpus.of("mine", splits_of([(w, w) for w in WORDS]), tuned=tuned)
    first, later = jd.Likelihood(corpus), jd.Reinforce(corpus)
    assert (first.learning_rate, first.default_budget, first.decay_horizon) == (0.5, 7, 7)
    assert (later.pretraining_rate, later.pretraining_updates, later.mixing) == (0.5, 7, 0.25)


@pytest.mark.parametrize(
    ("change", "tuned", "cause"),
    [
        ({"test": []}, None, "some pairs for each"),
        ({"dev": [("a", "b")]}, None, "some pairs for each"),
        ({"train": ["ab"]}, None, "two strings, not 'ab'"),
        ({"train": [("a", None)]}, None, "two strings"),
        ({}, {"batch_size": 3}, "not 'batch_size'"),
        ({}, {"likelihood": {"batchsize": 3}}, "'batchsize'"),
        ({}, {"fine_tuning": {"warm_up": 3}}, "'warm_up'"),
    ],
)
def test_what_a_corpus_cannot_use_is_refused(change, tuned, cause):
    splits = splits_of([(w, w) for w in WORDS]) | change
    with pytest.raises(jd.UsageError, match=cause):
        jd.ActorCritic(jd.Corpus.of("mine", splits, tuned=tuned))


@pytest.mark.medium
def test_a_corpus_in_memory_trains_and_loads(tmp_path):
    corpus = jd.Corpus.of("reversed", splits_of([(w, w[::-1]) for w in WORDS]), longest_input=3)
    net = jd.AttentionRNN(16, 16, 32, "dot")
    learner = jd.Likelihood(corpus, net, 32, "adam", 0.02, validate_every=100)
    run = jd.train(learner, 200, out=tmp_path, eval_every=10**6, progress=False)
    assert run.policy("dcb") == jd.load(tmp_path, like=learner)[0].policy("dcb") == "bcd"


@pytest.mark.parametrize(
    ("kind", "twin"), [(jd.Likelihood, NegotiationLikelihood), (jd.Reinforce, NegotiationReinforce)]
)
def test_a_subclass_is_refused_a_negotiation_since_its_overrides_would_not_run(kind, twin):
    class Mine(kind):
        pass

    class Negotiates(twin):
        pass

    game = jd.make("negotiation")
    assert type(kind(game)) is type(kind(env=game)) is twin
    for call in (lambda: Mine(game), lambda: Mine(env=game)):
        with pytest.raises(jd.UsageError, match=f"Mine .* from {twin.__module__}.{twin.__name__}$"):
            call()
    assert type(Negotiates(game)) is Negotiates
    assert type(Mine(jd.make("spelling"))) is Mine


def test_one_line_of_the_registry_adds_a_corpus(monkeypatch, capsys):
    def read():
        return jd.Corpus.of("echo", splits_of([(w, w) for w in WORDS]))

    monkeypatch.setitem(tasks.TASKS, "echo", tasks.Entry("say it again", read, jd.Corpus))
    assert main(["list", "echo", "--learner", "actor-critic"]) == 0
    assert "delay_rate" in capsys.readouterr().out
    assert jd.learner("reinforce", "echo", "paper").critic_updates == 30_000
    assert jd.evaluate(jd.make("echo"), list.copy)["cer"] == 0
