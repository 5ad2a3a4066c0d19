"""A sequence run that starts from a policy computes what that policy did, or is refused."""

import jax
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.workarounds import random

NET = jd.AttentionRNN(4, 4, 4, attention="dot", tied=True)
CRITIC = {"critic.net": jd.AttentionRNN(4, 4, 4)}


def learner(folder, sources, targets, **settings):
    """Its vocabularies are these letters, in this order."""
    path = folder / f"{sources}-{targets}.csv"
    path.write_text(f"source,target\n{sources},{targets}\n")
    held = dict.fromkeys(["validation", "test"], str(path))
    settings = {"net": NET, "seen": "score"} | CRITIC | held | settings
    return jd.learner("actor-critic", str(path), **settings)


def policy_of(learner):
    """With random weights throughout, so that no bias is zero."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(learner._new_weights, random.key_of(0))
    return learner._policy(jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f4"), shapes))


def by_token(policy, source, output):
    """The actor's logits and the critic's values along `output`, for each target token."""

    def both(weights, source, output):
        trace = policy.net.apply(weights["actor"], source, output)
        return trace.logits, policy.critic.apply(weights["critic"], output, output, trace.carries)

    rows = policy.codec.source.encode([source]), policy.codec.target.encode([output])
    found = np.concatenate(jax.jit(both)(policy.weights, *map(np.int32, rows)))
    return dict(zip(policy.codec.target.tokens, np.moveaxis(found, -1, 0), strict=True))


@pytest.mark.parametrize(
    ("sources", "targets", "tied"),
    [
        ("dcba", "ZWXY", True),
        pytest.param("eAdcba", "VZUWXY", True, marks=pytest.mark.medium),
        pytest.param("ebAa", "YVX", False, marks=pytest.mark.medium),
    ],
    ids=["reordered", "grown", "some gone"],
)
def test_weights_follow_their_tokens(tmp_path, sources, targets, tied):
    net = NET.clone(tied=tied)
    old = policy_of(learner(tmp_path, "abcd", "WXYZ", net=net))
    later = learner(tmp_path, sources, targets, net=net)
    weights = later.adopt(old)
    assert later.accepts(weights)
    source = "ab" if "e" not in sources else "abeA"
    before, after = (by_token(p, source, "XY") for p in (old, later._policy(weights)))
    for token in before.keys() & after.keys():
        np.testing.assert_allclose(after[token], before[token], rtol=1e-4, atol=1e-4)
    best = np.max([after[token][0] for token in after if token in "WXYZ␃"], 0)
    assert all((after[token][0] < best).all() for token in after.keys() - before.keys())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tokens": "words"}, "tokens of start are characters, and this task's are words"),
        ({"net.attention": "additive"}, "net.attention=dot, not additive"),
        ({"net.init_range": 0.1}, "net.init_range=0.0, not 0.1"),
        ({"critic.pointer": False}, "critic.pointer=True, not False"),
        ({"critic.net.hidden": 8}, "critic.net.hidden=4, not 8"),
    ],
)
def test_a_start_that_would_change_its_meaning_is_refused(tmp_path, change, cause):
    old = policy_of(learner(tmp_path, "abcd", "WXYZ"))
    with pytest.raises(jd.UsageError, match=cause):
        learner(tmp_path, "abcd", "WXYZ", **change).adopt(old)


def test_a_start_from_another_task_is_refused_and_dropout_is_free(tmp_path):
    first = learner(tmp_path, "abcd", "WXYZ")
    old = policy_of(first)
    with pytest.raises(jd.UsageError, match="knows none of these targets"):
        learner(tmp_path, "abcd", "1234").adopt(old)
    with pytest.raises(jd.UsageError, match="no sequence model"):
        first.adopt(jd.rule_policy(jd.make("zodiac")))
    same = learner(tmp_path, "abcd", "WXYZ", **{"net.dropout": 0.5}).adopt(old)
    assert same["actor"] is old.weights["actor"]
