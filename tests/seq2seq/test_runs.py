"""Sequence learners from files to replies."""

import io
import itertools
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdial as jd
from jaxdial.bench.workloads import equations
from jaxdial.cli import main
from jaxdial.learners import optimizers
from jaxdial.text.tokens import cross_entropy
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import narrowed

SMALL = {"net.embedding": 16, "net.encoder": 16, "net.hidden": 32, "batch_size": 32}
SMALL |= {"optimizer": "adam"}
QUIET = {"eval_every": 10**6, "progress": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a model that reverses words, whose pairs are gone, and its report."""
    folder = tmp_path_factory.mktemp("own")
    words = ["".join(letters) for letters in itertools.product("abcdé", repeat=4)]
    table = folder / "pairs.csv"
    table.write_text("input;output\n" + "".join(f"{w};{w[::-1]}\n" for w in words), "utf-8")
    settings = SMALL | {"learning_rate": 0.02, "validate_every": 100}
    learner = jd.learner("likelihood", str(table), max_length=6, **settings)
    run = jd.train(learner, 300, out=folder / "run", **QUIET)
    table.rename(folder / "moved.csv")
    return folder, run


def test_a_model_learns_and_turns_new_strings_into_strings(trained):
    _, run = trained
    assert run.metrics["cer"] == 0
    assert run.policy("abcé") == "écba"
    assert run.policy(["aabb", "dcba"]) == ["bbaa", "abcd"] and run.policy([]) == []
    with pytest.raises(jd.UsageError, match="7 characters; this model takes at most 6"):
        run.policy("abcdabc")
    with pytest.raises(jd.UsageError, match="no critic"):
        run.policy.values("abcd", "dcba")


def test_a_call_warns_of_unknown_tokens_once_and_an_evaluation_does_not(trained, recwarn):
    folder, run = trained
    run.policy(["abxd", "yxab"])
    (folder / "odd.csv").write_text("source,target\nabxd,dxba\nyxab,baxy\n")
    jd.evaluate(
        jd.make(
            folder / "odd.csv", test=str(folder / "odd.csv"), validation=str(folder / "odd.csv")
        ),
        run.policy,
    )
    assert [str(warning.message) for warning in recwarn] == ["the model does not know 'x', 'y'"]


@pytest.mark.filterwarnings("ignore:the model does not know")
def test_chat_works_without_the_files_and_survives_bad_lines(trained, monkeypatch, capsys):
    folder, _ = trained
    monkeypatch.setattr("sys.stdin", io.StringIO("ABCD\n\nabcdabc\nxyz好\ndabb\n"))
    assert main(["chat", str(folder / "pairs.csv"), "--policy", str(folder / "run")]) == 2
    printed = capsys.readouterr()
    first, blank, refused, _, last = printed.out.splitlines()
    assert (first, blank, refused, last) == ("dcba", "", "", "bbad")
    assert "at most 6" in printed.err
    assert main(["chat", "spelling", "--policy", str(folder / "run")]) == 2


def test_eval_scores_a_saved_model_on_other_files(trained, capsys):
    folder, _ = trained
    (folder / "new.tsv").write_text("source\ttarget\nabcd\tdcba\nbbca\tacbx\n")
    arguments = ["--policy", str(folder / "run"), "--set", f"test={folder / 'new.tsv'}", "--json"]
    assert main(["eval", str(folder / "moved.csv"), *arguments, "--set", "seen=score"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["episodes"], row["cer"]) == (2, 1 / 8)


def test_reading_settings_cannot_change_after_the_reading(trained):
    with pytest.raises(jd.UsageError, match="as the files are read"):
        jd.sweep(trained[1].learner, {"max_length": [3]})


@pytest.mark.slow
def test_the_policy_keeps_the_weights_that_validate_best(trained):
    _, run = trained
    good, learner = run.policy.weights, run.learner.replace(average_rate=1.0, validate_every=1)
    update, state = jax.jit(type(learner).update), jax.jit(learner.init)(jax.random.key(0), good)
    for step, rate in enumerate([0.0, 50.0]):
        own = learner.replace(learning_rate=rate)
        state, _ = update(own, jax.random.key(step), state, jnp.int32(step))
    chex.assert_trees_all_equal(learner.policy(state).weights, good)
    assert (
        np.abs(state.average_actor["params"]["query"] - good["actor"]["params"]["query"]).max()
        > 0.1
    )


def tiny(name, **settings):
    nets = {"net": jd.AttentionRNN(4, 4, 4, dropout=0.1), "critic.net": jd.AttentionRNN(4, 4, 4)}
    sizes = {"batch_size": 4, "length": 4, "validation_size": 8, "validate_every": 1}
    return jd.learner(name, "spelling", **nets, **sizes, **settings)


@pytest.mark.medium
def test_a_reward_that_no_sample_earns_is_caught_at_the_first_evaluation(recwarn):
    def exact(output, reference):
        return (output[: len(reference)] == reference).all()

    for reward, warnings in ((lambda output, reference: output[0], 0), (exact, 1)):
        learner, key = tiny("reinforce", baseline="linear", reward=reward), random.key_of(0)
        trial = jax.jit(lambda own, key: own.trial(key, own.policy(own.init(key)), 4))
        learner.score(jax.device_get(trial(learner, key)))
        assert sum("nothing is being learnt" in str(w.message) for w in recwarn) == warnings


@pytest.mark.medium
def test_the_program_of_a_run_is_the_same_with_64_bits_and_other_keys():
    def run(learner, key, step):
        state, metrics = learner.update(key, learner.init(key), step)
        return state, metrics, learner.trial(key, learner.policy(state), 4)

    def operations():
        learner = jax.tree.map(np.asarray, tiny("actor-critic"))
        program = jax.make_jaxpr(lambda *given: run(*given))(
            narrowed(learner), random.key_of(0), np.int32(0)
        )
        return [(e.primitive, [v.aval for v in e.outvars]) for e in equations(program.jaxpr)]

    usual = operations()
    with jax.enable_x64(True), jax.default_prng_impl("rbg"):
        assert operations() == usual


@pytest.mark.slow
def test_a_run_is_the_same_with_64_bits_and_other_keys_and_resumes_without(tmp_path):
    def train(folder, budget):
        learner = tiny("actor-critic", pretraining_updates=0, critic_updates=0)
        return jd.train(learner, budget, out=tmp_path / folder, eval_episodes=8, **QUIET)

    def outcome():
        run = jd.load(tmp_path / "usual")[0]
        return jax.device_get(run.policy.weights), jd.evaluate(run.env, run.policy, 8)

    usual, expected = train("usual", 3), outcome()
    # Not by a context manager, which the threads of a sweep would not see.
    modes = {"jax_enable_x64": True, "jax_default_prng_impl": "rbg"}
    before = {name: getattr(jax.config, name) for name in modes}
    try:
        for name, value in modes.items():
            jax.config.update(name, value)
        chex.assert_trees_all_equal(outcome(), expected)
        train("other", 2)
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
    other = train("other", 3)
    chex.assert_trees_all_equal(other.policy.weights, usual.policy.weights, strict=True)
    assert other.metrics == usual.metrics


def test_cross_entropy_matches_optax():
    rng = np.random.default_rng(0)
    logits, target, mask = rng.normal(size=(2, 3, 5)), rng.integers(5, size=(2, 3)), np.tri(2, 3)
    expected = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(5)[target], 0.1))
    assert cross_entropy(logits, target, mask, 0.1) == pytest.approx((expected * mask).sum() / 2)


def test_outlier_clipping_leaves_usual_gradients_and_cuts_a_spike():
    clip, norms = optimizers.clip_outliers(), []
    state, update = clip.init(None), jax.jit(clip.update)
    for size in [2.0, 1.0] * 100 + [1000.0]:
        gradient, state = update(jnp.array([size]), state)
        norms.append(float(gradient[0]))
    assert norms[-2] == 1 and 2 < norms[-1] < 3


@pytest.mark.parametrize("name", ["likelihood", "actor-critic", "reinforce"])
def test_python_and_the_command_line_share_defaults_and_both_presets_trace(name):
    tuned, paper = (jd.learner(name, "spelling", preset) for preset in ("tuned", "paper"))
    chex.assert_trees_all_equal(type(tuned)(jd.make("spelling")), tuned)
    key = jax.random.key(0)
    state, after = jax.eval_shape(lambda: (s := paper.init(key), paper.update(key, s, 0)[0]))
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)


@pytest.mark.slow
def test_a_reward_of_ones_own_is_learned_through_all_phases(tmp_path):
    def shortness(output, reference):
        return -(output != 0).sum()

    phases = {
        "pretraining_optimizer": "adam",
        "pretraining_updates": 200,
        "critic_updates": 100,
        "mixing": 0,
        "learning_rate": 0.01,
    }
    settings = SMALL | phases | {"baseline": "linear", "length": 4, "reward": shortness}
    learner = jd.learner("reinforce", "spelling", **settings)
    run = jd.train(learner, 200, out=tmp_path, **QUIET)
    assert run.stages["likelihood"].metrics["reward"] < -3.5
    assert run.metrics["reward"] > -1
    assert jd.load(tmp_path, like=learner)[0].policy("abcd") == run.policy("abcd")


@pytest.mark.slow
def test_vmapped_runs_match_runs_in_turn():
    learner = jd.learner("likelihood", "spelling", length=4, validate_every=5, **SMALL)
    grid = {"env.noise": [0.0, 0.5]}
    together, apart = (jd.sweep(learner, grid, budget=10, parallel=n, **QUIET) for n in (2, 1))
    np.testing.assert_allclose(together.table.train_loss, apart.table.train_loss, rtol=1e-3)
    assert together.table.train_loss.nunique() == 2


@pytest.mark.slow
def test_actor_critic_runs_on_multi30k(needs_data):
    needs_data("multi30k")
    phases = {"pretraining_updates": 300, "pretraining_rate": 0.02, "critic_updates": 40, "beam": 1}
    learner = jd.learner("actor-critic", "multi30k", **SMALL, **phases)
    short = learner.env.replace(train_buckets=learner.env.buckets[:1])  # One compiles faster.
    run = jd.train(learner.replace(env=short), 20, **QUIET)
    assert run.metrics["bleu"] > 1
    assert np.isfinite(run.table.train_critic_loss).all()
    source, reference = "Ein Hund läuft.", "a dog runs ."
    ax = run.policy.plot_values(source, reference, top=2)
    assert len(ax.texts) == 2 * len(run.policy.values(source, reference)[0])
