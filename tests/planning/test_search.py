"""The search on a small game whose exact solution is known."""

import functools

import chex
import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest
from flax import struct
from scipy import stats

import jaxdial as jd
from jaxdial.planning.game import OURS, OVER, THEIRS

PRIOR = np.array([0.4, 0.35, 0.25])
ANSWERS = 0.1 + 0.7 * np.eye(3)  # by goal and reply
ASK, SMALL_TALK, OFFER = range(3)
TURNS = 4


class Guess(jd.ListedGame):
    """Asking costs 1 and small talk 0.25. An offer of the partner's goal pays 10, another -10."""

    ours: tuple = struct.field(pytree_node=False, default=(0.2,) * 5)

    def turn(self, state):
        is_over = (state["move"] >= OFFER) | (state["half_turns"] >= 2 * TURNS)
        return jnp.where(is_over, OVER, jnp.where(state["half_turns"] % 2, THEIRS, OURS))

    def chances(self, state):
        replies = jnp.pad(jnp.where(state["move"] == ASK, ANSWERS, 1 / 3), ((0, 0), (0, 2)))
        return jnp.where(self.turn(state) == THEIRS, replies, jnp.array(self.ours))

    def after(self, state, move):
        is_ours = self.turn(state) == OURS
        cost = is_ours * jnp.array([1, 0.25, 0, 0, 0])[move]
        own = jnp.where(is_ours, move, state["move"])
        return {"half_turns": state["half_turns"] + 1, "move": own, "cost": state["cost"] + cost}

    def payoff(self, state, goal):
        prize = jnp.where(state["move"] - OFFER == goal, 10, -10)
        return (state["move"] >= OFFER) * prize - state["cost"]


class Sampled(struct.PyTreeNode):
    """The same game, to a search that may only sample its moves."""

    game: Guess

    def __getattr__(self, name):
        return getattr(self.game, name)


START = {"half_turns": jnp.int32(0), "move": jnp.int32(-1), "cost": jnp.float32(0)}


def exact(belief, turns):
    """The value of each move, by dynamic programming over beliefs."""

    def value(belief):
        return exact(belief, turns - 1).max() if turns > 1 else 0

    joint = belief[:, None] * ANSWERS
    ask = sum(column.sum() * value(column / column.sum()) for column in joint.T if column.sum())
    return np.array([ask - 1, value(belief) - 0.25, *(20 * belief - 10)])


def many(function, game, beliefs):
    def one(each):
        return function(each[0], game, START, jnp.log(each[1]))

    keys = jax.random.split(jax.random.key(0), len(beliefs))
    return jax.device_get(jax.jit(lambda: jax.lax.map(one, (keys, jnp.array(beliefs))))())


def test_mctx_keeps_the_undocumented_behaviour_that_the_search_relies_on():
    changed = "mctx has changed its loop; adapt `loop` in Search.grow before raising its version"
    zero, logits = jnp.zeros(1), jnp.zeros((1, 2))

    def recurrent(params, key, action, depth):
        return mctx.RecurrentFnOutput(
            reward=zero, discount=zero, prior_logits=logits, value=zero
        ), depth + 1

    def least_visited(key, tree, node, depth=0):
        return tree.children_visits[node].argmin()

    def loop(first, last, simulate, carry):
        assert (first, last) == (0, 4), changed
        assert len(carry) == 2 and isinstance(carry[1], mctx.Tree), changed
        simulate = jax.jit(simulate)
        for number in range(first, last):
            key, tree = simulate(number, carry)
            made = np.flatnonzero(tree.parents[0] != carry[1].parents[0])
            assert made.tolist() == [number + 1], changed
            carry = key, tree.replace(extra_data=tree.extra_data + 1)
        return carry

    tree = mctx.search(
        None,
        jax.random.key(0),
        root=mctx.RootFnOutput(prior_logits=logits, value=zero, embedding=zero),
        recurrent_fn=recurrent,
        root_action_selection_fn=least_visited,
        interior_action_selection_fn=least_visited,
        num_simulations=4,
        extra_data=zero,
        loop_fn=loop,
    )
    assert tree.extra_data == 4 and tree.embeddings.tolist() == [[0, 1, 1, 2, 2]], changed


def test_the_oracle_has_the_known_values():
    assert exact(PRIOR, TURNS) == pytest.approx([6.048, 4.875, -2, -3, -5], abs=1e-3)


def test_it_finds_the_question_and_its_exact_value_where_one_goal_per_tree_fails():
    search = jd.Search(simulations=4096, backup="max", exploration=30.0)
    plans = many(search, Guess(), [PRIOR, PRIOR, 10 * PRIOR, *np.eye(3)])
    assert (plans.move[:3] == ASK).all()
    np.testing.assert_allclose(plans.values[:3, ASK], exact(PRIOR, TURNS)[ASK], atol=1e-3)
    np.testing.assert_allclose(plans.values[2, OFFER:], [-2, -3, -5], atol=1e-4)
    # A tree that is sure of its goal sees no point in asking, and expects the whole prize.
    assert plans.move[3:].tolist() == [OFFER, OFFER + 1, OFFER + 2]
    np.testing.assert_allclose(plans.values[3:].max(1), 10)


@pytest.mark.parametrize("backup", ["mean", "max"])
def test_with_sampled_moves_it_asks_too(backup):
    search = jd.Search(simulations=2048, width=24, backup=backup, exploration=20.0)
    plans = many(search, Sampled(Guess()), [PRIOR] * 12)
    assert (plans.move == ASK).mean() >= 0.75
    # Repeats are merged, so each candidate stands once.
    assert all(
        len(set(c[v > 0])) == (v > 0).sum()
        for c, v in zip(plans.candidates, plans.visits, strict=True)
    )


@functools.cache
def questioning_trees():
    """Trees in which we only ask, so that a history is the partner's replies."""
    search = jd.Search(simulations=60, width=4, least_moves=1, least_replies=4, alpha=0.0)
    keys = jax.random.split(jax.random.key(1), 400)
    game = Sampled(Guess(ours=(1.0, 0.0, 0.0, 0.0, 0.0)))
    grow = jax.vmap(lambda key: search.grow(key, game, START, jnp.log(PRIOR)))
    return jax.device_get(jax.jit(grow)(keys))


def replies_to(tree, row, node):
    moves, parents = tree.embeddings.move[row], tree.parents[row]
    if node == 0:
        return ()
    is_reply = tree.embeddings.turn[row, parents[node]] == THEIRS
    return replies_to(tree, row, parents[node]) + (moves[node],) * bool(is_reply)


def test_simulated_histories_are_distributed_as_under_root_sampling():
    trees, drawn = questioning_trees(), np.zeros((3, 3))
    visited = np.zeros((3, 3))
    for row, node in zip(*np.nonzero(trees.parents >= 0), strict=True):
        replies = replies_to(trees, row, node)
        if len(replies) == 2 and trees.embeddings.turn[row, node] == OURS:
            drawn[replies] += 1
            visited[replies] += trees.node_visits[row, node]
    # One goal for the whole history, drawn at the root.
    joint = np.einsum("g,ga,gb->ab", PRIOR, ANSWERS, ANSWERS)
    for counts, chances in zip(drawn, joint, strict=True):
        assert stats.chisquare(counts, counts.sum() * chances / chances.sum()).pvalue > 1e-3
    np.testing.assert_allclose(visited / visited.sum(), joint, atol=0.035)
    # Had each reply its own goal from the prior, repeats would be far rarer.
    assert np.trace(visited) / visited.sum() > (joint.sum(0) ** 2).sum() + 0.2


def test_each_node_that_was_searched_below_holds_the_exact_posterior():
    trees, checked = questioning_trees(), 0
    for row, node in zip(*np.nonzero((trees.children_index[:20] >= 0).any(-1)), strict=True):
        joint = PRIOR * ANSWERS[:, list(replies_to(trees, row, node))].prod(1)
        belief = np.exp(trees.embeddings.log_belief[row, node])
        np.testing.assert_allclose(belief, joint / joint.sum(), atol=1e-5)
        checked += 1
    assert checked > 200


def test_widening_follows_its_rule():
    class Noise(Sampled):
        def step(self, key, state, goal):  # No two moves are alike.
            return self.game.step(key, state, goal)[0], jax.random.uniform(key)

        def log_likelihood(self, state, move):
            return jnp.zeros(3)

    plans = many(jd.Search(simulations=150, width=32), Noise(Guess()), [PRIOR])
    wider = many(jd.Search(simulations=150, width=32, root_share=0.125), Noise(Guess()), [PRIOR])
    assert (wider.visits > 0).sum() == 19
    assert (plans.visits > 0).sum() == 13 and plans.visits.sum() == 150  # 12 <= sqrt(150) < 13


def test_bad_settings_and_games_are_refused():
    arguments = START, jnp.log(PRIOR)
    with pytest.raises(jd.UsageError, match="backup"):
        jd.Search(backup="maximum")(jax.random.key(0), Guess(), *arguments)
    with pytest.raises(jd.UsageError, match="expected a game"):
        jd.Search()(jax.random.key(0), object(), *arguments)
    with pytest.raises(AssertionError, match="rank"):
        jd.Rollouts()(jax.random.key(0), Guess(), START, jnp.zeros((2, 3)))


def test_rollouts_estimate_the_value_of_an_offer():
    plans = many(jd.Rollouts(candidates=20, repeats=2000), Guess(), [PRIOR])
    offers = plans.candidates[0] >= OFFER
    expected = exact(PRIOR, TURNS)[plans.candidates[0, offers]]
    assert offers.any() and plans.move[0] == plans.candidates[0, plans.values[0].argmax()]
    np.testing.assert_allclose(plans.values[0, offers], expected, atol=0.9)


@pytest.mark.parametrize(
    "planner", [jd.Search(simulations=20, width=4, backup="max"), jd.Rollouts(3, 4)]
)
def test_a_plan_is_the_same_with_64_bits_and_other_keys(planner):
    def plan():
        arguments = jax.random.key(3), Sampled(Guess()), START, jnp.asarray(np.log(PRIOR))
        return jax.device_get(jax.jit(planner.__call__)(*arguments))

    usual = plan()
    with jax.enable_x64(True), jax.default_prng_impl("rbg"):
        other = plan()
    chex.assert_trees_all_equal(usual, other, strict=True)
