"""What holds in any dialogue, checked against plain Python on the table's text."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.envs.slot_filling import act_text, acts
from jaxdial.envs.slot_filling.acts import System, UserAct
from jaxdial.envs.slot_filling.ontology import ABSENT, DONT_CARE
from tests.envs.slot_filling import pydial_statistics as statistics

chances = st.floats(0, 1, width=32)
situations = st.fixed_dictionaries(
    {
        "error_rate": chances,
        "error_model": st.sampled_from(["set1", "set3"]),
        "masks": st.booleans(),
        "user": st.sampled_from(["standard", "unfriendly"]),
        "user.add_inform": chances,
        "user.relax": chances,
        "user.double_check": chances,
    }
)


def at(tree, *index):
    return jax.tree.map(lambda x: x[index], tree)


@pytest.fixture(scope="module")
def played():
    env = jd.make("restaurant", masks=False, error_rate=0.3)
    return env.domain.ontology, *statistics.play(env, "eager", seed=0)


def rows_with(ontology, values):
    """The rows, as dicts, that have these codes of the constraint slots."""
    rows = [dict(zip(ontology.columns, row, strict=True)) for row in ontology.rows]
    for slot, value in values.items():
        if value > DONT_CARE:
            rows = [
                row for row in rows if row[ontology.slots[slot]] == ontology.values[slot][value]
            ]
    return rows


@settings(max_examples=12)
@given(situations, st.sampled_from([0, 0.02, 1]), st.integers(0, 2**20))
def test_any_actions_leave_the_dialogue_sound(situation, illegal_odds, seed):
    env = jd.make("restaurant", **situation)
    states, timesteps = statistics.play(env, lambda mask, _: np.maximum(mask, illegal_odds), seed)
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves((states, timesteps)))
    assert timesteps.action_mask.any(-1).all()
    assert timesteps.terminated[-1].all()
    obs, last = timesteps.obs, at(states, -1)
    for belief in (*obs.beliefs, obs.context[..., :6]):
        assert belief.min() >= 0
        np.testing.assert_allclose(belief.sum(-1), 1, atol=1e-4)
    assert obs.context.min() >= 0 and obs.context.max() <= 1 + 1e-6
    np.testing.assert_array_equal(timesteps.reward.sum(0), 20 * last.success - last.turn)
    # The two top values are followed from turn to turn, without a search of the belief.
    for slot, belief in enumerate(obs.slots):
        ranked = np.sort(np.delete(belief, -2, axis=-1))
        np.testing.assert_array_equal(timesteps.info.top.beliefs[..., slot], ranked[..., -1])
        np.testing.assert_array_equal(timesteps.info.second.beliefs[..., slot], ranked[..., -2])


def test_success_is_a_suitable_accepted_row_with_every_question_answered(played):
    ontology, states, _ = played
    for number in range(300):
        last = at(states, -1, number)
        goal = last.user.goal
        names = {row["name"] for row in rows_with(ontology, dict(enumerate(goal.values)))}
        names -= {ontology.values[len(goal.values) - 1][goal.excluded]}
        accepted = ontology.values[len(goal.values) - 1][goal.accepted]
        assert last.success == (accepted in names and not goal.unanswered)
    assert 0.3 < states.success[-1, :300].mean() < 0.9


def test_the_overview_counts_the_matches_of_the_likeliest_accepted_values(played):
    ontology, _, timesteps = played
    seen = set()
    for number in range(200):
        obs, accepted = at(timesteps.obs, number % 12, number), []
        for slot, belief in enumerate(obs.slots):
            best, size = belief.argmax(), len(belief) - 2
            if best != size and belief[best] > 1 / (size - 0.1):
                accepted.append((-belief[best], slot, DONT_CARE + (1 + best) % (size + 2)))
        for count, overview in enumerate(obs.context[-25:].reshape(5, 5), start=1):
            values = {slot: value for _, slot, value in sorted(accepted)[:count]}
            rows = rows_with(ontology, values)
            free = [s for n, s in enumerate(ontology.constraints) if values.get(n) != DONT_CARE]
            differ = len({tuple(row[slot] for slot in free) for row in rows}) > 1
            wanted = (not rows, len(rows) == 1, 2 <= len(rows) <= 4, len(rows) > 4, differ)
            assert tuple(overview) == wanted
            seen.add(wanted)
    assert len(seen) >= 5


def test_an_offer_tells_the_truth_and_a_no_more_lists_every_match(played):
    ontology, states, timesteps = played
    for turn, number in np.argwhere(states.system.kind == System.OFFER)[::20]:
        assert rows_with(ontology, dict(enumerate(states.system.values[turn, number])))
    no_mores = np.argwhere((states.system.kind == System.NO_MORE) & ~states.done)
    assert len(no_mores) > 20
    for turn, number in no_mores:
        rows = rows_with(ontology, dict(enumerate(timesteps.info.accepted[turn - 1, number, :-1])))
        said = act_text.system_act(ontology, at(states.system, turn, number))
        assert said.count("name!=") == len(rows)
        assert all(f"name!={row['name']}" in said for row in rows)


def test_hypotheses_differ_and_noise_never_says_bye(played):
    ontology, states, _ = played
    nbest = at(states.nbest, 3)
    assert set((nbest.confidences > 0).sum(1)) == {1, 2, 3, 4, 5}
    for kinds, items, confidences in zip(*jax.tree.leaves(nbest)[:3], strict=True):
        listed = [0, *1 + np.flatnonzero(confidences[1:])]
        texts = [act_text.user_act(ontology, UserAct(kinds[i], items[i])) for i in listed]
        assert len(set(texts)) == len(texts)
        assert acts.BYE not in kinds[1:]


def test_goals_match_two_or_three_rows_and_do_not_depend_on_the_settings(played):
    ontology, states, _ = played
    clean, _ = statistics.play(jd.make("restaurant", error_rate=0, user="unfriendly"), "eager", 0)
    np.testing.assert_array_equal(clean.user.goal.values[0], states.user.goal.values[0])
    for values in states.user.goal.values[0, :100]:
        assert (values != ABSENT).sum() == 3
        assert len(rows_with(ontology, dict(enumerate(values)))) in (2, 3)


def test_the_teacher_is_legal_and_nearly_as_good_as_the_rule():
    env = jd.make("restaurant")
    states, timesteps = statistics.play(env, "teacher", seed=0)
    for turn in range(8):
        actions = statistics.act(env.teacher(), jax.random.key(0), at(timesteps, turn))[1]
        assert timesteps.action_mask[turn, np.arange(statistics.BATCH), actions].all()
    ruled, _ = statistics.play(env, "rule", seed=0)
    assert states.success[-1].mean() > ruled.success[-1].mean() - 0.05 > 0.85
