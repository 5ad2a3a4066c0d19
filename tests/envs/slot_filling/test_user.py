"""The user's reactions and the tracker's updates, in scenes whose outcome is worked out by hand."""

import collections

import jax
import numpy as np
import pytest

import jaxdial as jd
from jaxdial.envs.slot_filling import act_text, tracker
from jaxdial.envs.slot_filling.user import UserParams
from jaxdial.settings import fields_of
from tests.envs.slot_filling import pydial_statistics as statistics
from tests.envs.slot_filling.pydial_acts import hypotheses, system_act

NEVER = {f"user.{name}": 0.0 for name in fields_of(UserParams())} | {"user.patience": 4.0}
ONTOLOGY = jd.make("restaurant").domain.ontology
ROW = dict(zip(ONTOLOGY.columns, ONTOLOGY.rows[0], strict=True))
NAME, AREA, FOOD, PRICE = (ROW[slot] for slot in ("name", "area", "food", "pricerange"))
OTHER_AREA = next(area for area in dict(ONTOLOGY.listed)["area"] if area != AREA)
OFFER = f'inform(name="{NAME}",area="{AREA}",food="{FOOD}",pricerange="{PRICE}")'
ASK_ALL = ["request(area)", "request(food)", "request(pricerange)"]


def scene(*prompts, **params):
    """The states after these system acts, for users who all want the table's first row."""
    env = jd.make("restaurant", error_rate=0, **NEVER | {f"user.{k}": v for k, v in params.items()})
    goals = env.goals
    slots, values = (
        np.broadcast_to(x, goals.slots.shape) for x in ([0, 1, 2], ONTOLOGY.cells()[0, :3])
    )
    env = env.replace(goals=goals.replace(slots=slots.astype(np.int32), values=values))
    state, _ = statistics.reset(env, jax.random.key(0))
    for turn, prompt in enumerate(prompts, start=1):
        act = jax.tree.map(lambda x: np.stack([x] * statistics.BATCH), system_act(ONTOLOGY, prompt))
        state, _ = statistics.step(env, jax.random.key(turn), state, act)
    return jax.device_get(state)


def answers(*prompts, **params):
    """The share of each of the user's last acts."""
    said = scene(*prompts, **params).user.said
    texts = (
        act_text.user_act(ONTOLOGY, type(said)(*act))
        for act in zip(said.kind, said.items, strict=True)
    )
    return {act: count / statistics.BATCH for act, count in collections.Counter(texts).items()}


@pytest.mark.parametrize(
    ("prompts", "params", "answer"),
    [
        ([], {}, "inform(type=restaurant)"),
        ([], {"greet": 1}, "hello()"),
        (["request(food)"], {}, f"inform(food={FOOD})"),
        (["request(terrace)"], {}, "inform(terrace=dontcare)"),
        (["request(terrace)"], {"drop_slot": 1}, "inform(=dontcare)"),
        (["request(terrace)"], {"answer_vaguely": 1}, "inform(=dontcare)"),
        (['select(terrace="no",terrace="yes")'], {}, "inform(terrace=dontcare)"),
        ([f'confirm(area="{AREA}")'], {}, "affirm()"),
        (['confirm(terrace="yes")'], {}, "negate(terrace=dontcare)"),
        (["request(terrace)", 'confirm(terrace="yes")'], {}, "affirm()"),
        ([f'confirm(area="{OTHER_AREA}")'], {}, f"inform(area={AREA})"),
        ([f'confirm(area="{OTHER_AREA}")'], {"correct_by_negate": 1}, f"negate(area={AREA})"),
        (
            [f'confirm(area="{OTHER_AREA}")'],
            {"correct_by_deny": 1},
            f"deny(area={OTHER_AREA}, area={AREA})",
        ),
        (
            [*ASK_ALL, "reqmore()"],
            {},
            f"inform(type=restaurant, area={AREA}, food={FOOD}, pricerange={PRICE})",
        ),
        ([OFFER], {"thank": 1}, "thankyou()"),
        ([OFFER], {"reject_first": 1}, "reqalts()"),
        ([OFFER, "request(food)", OFFER], {"reject_first": 1}, "reqalts()"),
        (
            [f'inform(name="{NAME}",area="{AREA}",food="{FOOD}")'],
            {"double_check": 1},
            f"confirm(pricerange={PRICE})",
        ),
        ([f'inform(name=none,area="{AREA}")'], {"relax": 1}, "reqalts(area=dontcare)"),
        (["request(food)"] * 4, {}, f"inform(food={FOOD})"),
        (["request(food)"] * 5, {}, "bye()"),
        (["request(food)", "null()"], {}, f"inform(food={FOOD})"),
    ],
)
def test_the_user_answers(prompts, params, answer):
    assert answers(*prompts, **params) == {answer: 1}


def test_a_talkative_user_opens_with_the_whole_goal_in_any_order():
    opening = answers(add_inform=1)
    assert len(opening) == 6
    assert all(act.count("=") == 4 for act in opening)
    assert list(opening.values()) == pytest.approx([1 / 6] * 6, abs=0.04)


def test_an_annoyed_user_gives_up_with_the_square_of_the_patience_used():
    last = answers(*["request(food)"] * 3, f'confirm(area="{OTHER_AREA}")')
    assert last["bye()"] == pytest.approx((2 / 4) ** 2, abs=0.04)


def test_a_change_never_returns_to_an_earlier_value():
    prompts = [f'inform(name=none,pricerange="{PRICE}")']
    others = set(dict(ONTOLOGY.listed)["pricerange"]) - {PRICE}
    assert answers(*prompts) == pytest.approx(
        {f"reqalts(pricerange={v})": 0.5 for v in others}, abs=0.05
    )
    one, another = sorted(others)
    last = answers(*prompts, f'inform(name=none,pricerange="{one}")')
    wanted = {f"reqalts(pricerange={another})": 0.5, f"inform(pricerange={another})": 0.5}
    assert last == pytest.approx(wanted, abs=0.05)


def test_told_that_there_is_no_other_the_user_settles_and_waives_the_rest():
    goal = scene(f'inform(name=none,name!="{NAME}",area="{AREA}")').user.goal
    assert {ONTOLOGY.values[4][name] for name in goal.accepted} == {NAME}
    assert [ONTOLOGY.values[s][goal.values[0, s]] for s in range(3)] == [AREA, *["dontcare"] * 2]


def track(*turns):
    """The observation after turns of (system act, hypotheses)."""
    domain = jd.make("restaurant").domain
    tracked = tracker.begin(domain).replace(context=np.zeros(47, np.float32))
    for prompt, nbest in turns:
        nbest = hypotheses(ONTOLOGY, nbest.items())
        tracked = jax.jit(tracker.update)(domain, tracked, system_act(ONTOLOGY, prompt), *nbest)
    return tracker.observe(domain, tracked)


def test_the_focus_rule_by_hand():
    obs = track(
        ("hello()", {'inform(pricerange="cheap")': 0.6, 'inform(pricerange="moderate")': 0.2}),
        ('confirm(pricerange="cheap")', {"affirm()": 0.3, "negate()": 0.5}),
        ("request(pricerange)", {'inform(="dontcare")': 0.5, 'confirm(pricerange="cheap")': 0.4}),
    )
    cheap, moderate, nothing = 0.7 * 0.6 + 0.3, 0.7 * 0.2, 0.7 * 0.2
    assert obs.slots[2] == pytest.approx([cheap / 2, moderate / 2, 0, nothing / 2, 0.5])
    assert obs.context[12 + ONTOLOGY.columns.index("pricerange")] == pytest.approx(0.4)


def test_yes_no_and_deny_inform_only_where_pydial_lets_them():
    obs = track(
        ("request(terrace)", {"affirm()": 0.5, "negate()": 0.25}),
        ('select(area="centre",area="harbour")', {'inform(="dontcare")': 1.0}),
        ("reqmore()", {'deny(pricerange="cheap",pricerange="moderate")': 0.75}),
        ("reqmore()", {'deny(pricerange="moderate",pricerange="dontcare")': 1.0}),
    )
    assert obs.slots[3].tolist() == [0.25, 0.5, 0.25, 0]
    assert obs.slots[0][-2:].tolist() == [1, 0]
    assert obs.slots[2].tolist() == [0, 0.75, 0, 0.25, 0]


def test_the_entry_for_no_method_shrinks_harmonically_and_answers_clear_requests():
    asked = ("hello()", {"request(phone,hours)": 1.0})
    obs = track(asked, (f'inform(name="{NAME}",phone="1")', {"reqalts()": 1.0}))
    assert obs.context[:6] == pytest.approx([1 / 3, 0, 0, 0, 2 / 3, 0])
    assert obs.context[12:22].tolist() == [0, 0, 0, 0, 0, 0, 0, 1, 0, 1]
