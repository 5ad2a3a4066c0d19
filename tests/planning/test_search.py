"""The search on a small game whose exact solution is known."""

import functools

import chex
import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxdial as jd
from jaxdial.planning.game import OURS, OVER, THEIRS, spread_goal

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


class Ranked(Sampled):
    """The same game, with the offers ranked first, and a guess that one of them is made now."""

    move_count = 5

    def ranked_step(self, key, state, goal, log_belief, rank):
        move = jnp.append(OFFER + jnp.argsort(-log_belief), jnp.array([ASK, SMALL_TALK]))[rank]
        move = jnp.where(self.turn(state) == OURS, move, self.game.step(key, state, goal)[1])
        return self.game.play(state, move), move

    def estimate(self, state, log_belief):
        return 20 * jnp.exp(log_belief).max() - 10 - state["cost"]

    def goal_at(self, draw, state, log_belief):
        return (jnp.cumsum(jnp.exp(log_belief))[:-1] <= draw).sum()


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


def test_with_ranked_moves_it_asks_and_never_tries_a_move_twice():
    search = jd.Search(1024, 32, "max", 15.0, least_replies=32, trust=1.0, paired=True)
    plans = many(search, Ranked(Guess()), [PRIOR] * 6)
    assert (plans.move == ASK).all() and (plans.visits.sum(1) == 1024).all()
    assert (plans.candidates[:, :5] == [2, 3, 4, ASK, SMALL_TALK]).all()
    np.testing.assert_allclose(plans.values[:, :3], [[-2, -3, -5]] * 6, atol=1e-4)
    assert plans.values[:, 3].mean() == pytest.approx(exact(PRIOR, TURNS)[ASK], abs=0.6)


def test_inertia_weighs_a_moves_first_value_against_its_replies():
    class Asks(Ranked):
        move_count = 1

        def ranked_step(self, key, state, goal, log_belief, rank):
            return super().ranked_step(key, state, goal, log_belief, 3)

    # The question is first worth 20 * 0.4 - 10 - 1, and its one reply leaves this best guess.
    replies = 20 * (PRIOR * 0.8 / (PRIOR @ ANSWERS)) - 10 - 1
    plans = many(jd.Search(2, backup="max", inertia=3.0, trust=1.0), Asks(Guess()), [PRIOR])
    assert np.abs(plans.values[0, 0] - (3 * -3 + replies) / 4).min() < 1e-4


def test_paired_rollouts_share_out_their_budget_and_their_luck():
    rollouts = jd.Rollouts(candidates=8, repeats=50, trust=0.25, paired=True)
    plans = many(rollouts, Ranked(Guess()), [PRIOR] * 8)
    assert (plans.visits == [80] * 5 + [0] * 3).all()
    # Each goal makes one offer right, so with the same goals the three sum to exactly -10.
    payoffs = (plans.values[:, :3] - 0.25 * -2) / 0.75
    np.testing.assert_allclose(payoffs.sum(1), -10, atol=1e-3)
    np.testing.assert_allclose(payoffs, [[-2, -3, -5]] * 8, atol=0.75)  # Free draws err by 1.1.


def test_in_a_paired_search_our_moves_meet_the_same_replies():
    class Twins(Sampled):
        def step(self, key, state, goal):  # Our moves all ask, in other words.
            after, move = self.game.step(key, state, goal)
            return after, move + (self.turn(state) == OURS) * jax.random.uniform(key)

        def log_likelihood(self, state, move):
            return self.game.log_likelihood(state, jnp.int32(move))

    search = jd.Search(10, 4, exploration=1e4, least_moves=2, alpha=0.0, paired=True)
    trees = many(search.grow, Twins(Guess(ours=(1.0, 0.0, 0.0, 0.0, 0.0))), [PRIOR] * 20)
    rows = np.arange(20)[:, None, None]
    replies = trees.embeddings.move[rows, trees.children_index[:, 1:3]]
    np.testing.assert_array_equal(replies[:, 0], replies[:, 1])
    assert len(np.unique(replies[:, 0], axis=0)) > 5


_spread = jax.jit(jax.vmap(lambda *each: spread_goal(Guess(), *each), (None, 0, None, None)))


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any), st.integers(0, 99))
def test_spread_goals_cover_any_belief_evenly(weights, seed):
    belief = jnp.array(weights) / sum(weights)
    counts = np.bincount(
        _spread(jax.random.key(seed), jnp.arange(89), START, jnp.log(belief)), minlength=4
    )
    assert np.abs(counts - 89 * belief).max() < 2.5 and not counts[belief == 0].any()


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
    "planner", [jd.Search(20, 4, "max", paired=True), jd.Rollouts(3, 4, paired=True)]
)
def test_a_plan_is_the_same_with_64_bits_and_other_keys(planner):
    def plan():
        arguments = jax.random.key(3), Sampled(Guess()), START, jnp.asarray(np.log(PRIOR))
        return jax.device_get(jax.jit(planner.__call__)(*arguments))

    usual = plan()
    with jax.enable_x64(True), jax.default_prng_impl("rbg"):
        other = plan()
    chex.assert_trees_all_equal(usual, other, strict=True)
