"""The error model against a plain one that redraws until it has enough, and its random draws."""

import collections
import functools
import random

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdial as jd
from jaxdial.envs.slot_filling import act_text, error_model
from jaxdial.envs.slot_filling.acts import UserAct
from jaxdial.envs.speech import USER_ACTS
from jaxdial.workarounds.random import CounterRNG
from tests.envs.slot_filling.pydial_acts import hypotheses, parse

ENV = jd.make("restaurant", **{"error_model.right_lengths": (0, 0, 0, 0, 1)})
ONTOLOGY, LISTS = ENV.domain.ontology, 3_000
VALUES = {slot: (*values, "dontcare") for slot, values in ONTOLOGY.listed}


@functools.cache
def distance(a, b):
    if not a or not b:
        return len(a + b)
    return min(
        distance(a[1:], b[1:]) + (a[0] != b[0]), distance(a[1:], b) + 1, distance(a, b[1:]) + 1
    )


def plain_confusions(rng, kind, items):
    @functools.cache
    def neighbours(word, words):
        near = sorted(set(words) - {word})
        near = sorted(near, key=lambda other: (distance(word, other), rng.random()))[:6]
        closeness = [1 / distance(word, other) for other in near]
        return near, [each / sum(closeness) + 0.15 for each in closeness]

    def near(word, words):
        return rng.choices(*neighbours(word, words))[0]

    def with_any_value(slot, has_value):
        return slot, rng.choice(VALUES[slot]) if has_value and slot in VALUES else ""

    def confuse():
        way = rng.choices(["kind", "slot", "value"], [2, 3, 5])[0] if items else "kind"
        if way == "kind":
            new = near(kind, USER_ACTS)
            item = with_any_value(rng.choice(ONTOLOGY.columns), new != "request")
            takes_item = new in ("request", "inform", "confirm", "affirm", "negate", "reqalts")
            return new, [item] * takes_item
        changed = list(items)
        if way == "slot":
            for place, (slot, value) in enumerate(items):
                if slot == "type":
                    break
                changed[place] = with_any_value(near(slot, ONTOLOGY.columns), value)
        else:
            slot, value = items[place := rng.randrange(len(items))]
            if value and slot != "type":
                changed[place] = slot, near(value, VALUES[slot])
        return kind, changed

    found = []
    while len(found) < 4:
        if (act := confuse()) not in [*found, (kind, items)] and act[0] != "bye":
            found.append(act)
    return [f"{k}({', '.join(f'{s}={v}' if v else s for s, v in i)})" for k, i in found]


@jax.jit
def hear(said):
    def one(key):
        rng = CounterRNG.of(key)
        return error_model.corrupt(ENV.domain, ENV.error_model, 1e-9, rng, rng.uniform(), said)

    return jax.vmap(one)(jax.random.split(jax.random.key(0), LISTS)).hypotheses


@pytest.mark.parametrize(
    "said",
    [
        "thankyou()",
        "request(phone)",
        'inform(terrace="yes")',
        'inform(type="restaurant",food="thai")',
        'affirm(area="centre",type="restaurant",food="greek")',
        'request(name="the blue fig",hours)',
    ],
)
def test_confusions_are_distributed_as_in_a_plain_implementation(said):
    kind, items = parse(said)
    rng, items = random.Random(0), [(slot, value) for slot, _, value in items]
    plain = np.array([plain_confusions(rng, kind, items) for _ in range(LISTS)])
    nbest = jax.device_get(hear(jax.tree.map(lambda x: x[0], hypotheses(ONTOLOGY, [(said, 1)])[0])))
    for rank in (1, 4):
        acts = map(UserAct, nbest.kind[:, rank], nbest.items[:, rank])
        counts = [act_text.user_act(ONTOLOGY, act) for act in acts], plain[:, rank - 1].tolist()
        common = [a for a, n in collections.Counter(counts[0] + counts[1]).items() if n >= 12]
        # Rare acts are pooled by kind.
        pooled = [[a if a in common else a.partition("(")[0] for a in each] for each in counts]
        sides = np.repeat([0, 1], LISTS)
        table = stats.contingency.crosstab(sides, pooled[0] + pooled[1]).count
        assert stats.chi2_contingency(table).pvalue > 1e-3


def test_draws_are_uniform_and_independent_even_for_keys_that_count_up():
    def roll(seed):
        rng = CounterRNG.of(jax.random.key(seed))
        return [rng.uniform(20), rng.fork(0).uniform(10), rng.fork(1).uniform(10)]

    draws = np.concatenate(jax.jit(jax.vmap(roll))(np.arange(50_000)), axis=1)
    assert min(stats.kstest(column, "uniform").pvalue for column in draws.T) > 1e-4
    with_next_key = np.concatenate([draws[:-1], draws[1:]], axis=1)
    assert np.abs(np.corrcoef(with_next_key.T) - np.eye(80)).max() < 4.8 / 50_000**0.5
    cells = (8 * draws[:, :3]).astype(int) @ [64, 8, 1]
    assert stats.chisquare(np.bincount(cells, minlength=512)).pvalue > 1e-3
