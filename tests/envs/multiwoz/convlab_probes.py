"""The policies in bits whose statistics were taken on ConvLab-2, and those statistics here."""

from fnmatch import fnmatchcase
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import struct
from scipy import stats

from jaxdial.agents import evaluation
from jaxdial.envs.multiwoz import acts
from jaxdial.envs.multiwoz.acts import DOMAINS, GENERAL
from jaxdial.envs.multiwoz.env import MultiWOZ
from jaxdial.ops import bitset
from jaxdial.workarounds import random

ORIGINAL = Path(__file__).with_name("convlab_statistics.csv")
BOOK = "Booking-Book-Ref-1"
ZERO_MATCHES = {"Attraction": 315, "Restaurant": 321, "Train": 327, "Hotel": 333}
_RECITE = {"Booking-*": 0, "*-Choice-*": 0, "*-Ref-1": 0, "*-Inform-*-1": 1, "*": 0}
# The first pattern that fits a name gives the chance of its bit.
PATTERNS = {
    "uniform": {"*": 0.1},
    "blind": {
        BOOK: 0.3, "Train-OfferBooked-Ref-1": 0.3, "*-Choice-*": 0.1, "Booking-*": 0.01,
        "*-Ref-1": 0.01, "*-Inform-*-1": 0.5, "*-NoOffer-*": 0.01, "*": 0.02,
    },
    "reactive": {
        "Booking-*": 0.02, "*-NoOffer-*": 0.02, "*-Ref-1": 0.02, "*-Choice-*": 0.2,
        "*-Inform-*-1": 0.6, "*": 0.1,
    },
    "lookup": _RECITE,
    "recite": _RECITE,
    "recite_book": {BOOK: 1} | _RECITE,
}  # fmt: skip


class Probe(struct.PyTreeNode):
    """Draws each bit with a chance that is linear in the observation. All share one program."""

    bias: np.ndarray  # [209]
    weights: np.ndarray  # [features, 209]
    reads: np.ndarray  # [340, features]; a feature is on if it sums to at least 1

    @classmethod
    def named(cls, name, env):
        names, heard = env.action_names, env.data.user_acts
        patterns = PATTERNS[name].items()
        chances = np.array([next(p for k, p in patterns if fnmatchcase(n, k)) for n in names], "f4")
        topics = np.array([n.partition("-")[0] for n in names])
        reads, weights = np.zeros((340, 13), "f4"), np.zeros((13, len(names)), "f4")
        if name not in ("reactive", "lookup"):
            return cls(chances, weights, reads)
        for feature, domain in enumerate((*DOMAINS, "general")):
            reads[: len(heard), feature] = [n.startswith(domain) for n in heard]
            weights[feature] = chances * (topics == domain)
        reads[: len(heard), 8] = [n.endswith("Inform-People-1") for n in heard]
        weights[8, names.index(BOOK)] = 1 if name == "lookup" else 0.7 - 0.02
        for feature, (domain, zero) in enumerate(ZERO_MATCHES.items(), 9):
            reads[:, feature] = reads[:, DOMAINS.index(domain)] / 16  # heard, and nothing matches
            reads[zero, feature] = 15 / 16
            refusal = np.array(names) == f"{domain}-NoOffer-none-none"
            weights[feature] = (refusal - weights[DOMAINS.index(domain)]) * (name == "lookup")
        return cls(chances * (topics == "Booking"), weights, reads)

    def init(self, timestep):
        return None

    def act(self, key, carry, timestep):
        chances = self.bias + (timestep.obs @ self.reads >= 1).astype(jnp.float32) @ self.weights
        return None, random.CounterRNG.of(key).uniform(len(chances)) < chances


class Counted(struct.PyTreeNode):
    """`multiwoz`, with a metric for each thing that the statistics of ConvLab-2 count."""

    env: object
    action_names = property(lambda self: self.env.action_names)
    max_turns = property(lambda self: self.env.max_turns)

    def reset(self, key):
        state, timestep = self.env.reset(key)
        return self._counted(state, timestep, None)

    def step(self, key, state, action):
        (before, totals), rewards = state, {}
        after, timestep = self.env.step(key, before, action)
        for name, kind in {"user_reward": "user", "evaluator_reward": "evaluator"}.items():
            rewards[name] = self.env.replace(reward_kind=kind)._reward(before, after)
        return self._counted(after, timestep, totals, rewards, before)

    def _counted(self, state, timestep, totals, rewards=None, before=None):
        said, goal = state.user.said, state.goal
        informed = acts.flags(said.informed)
        counts = {
            "user_acts": bitset.size(said.informed | said.requested) + (said.domain == GENERAL),
            "user_request": bitset.size(said.requested),
            "user_dontcare": (informed & (said.values == acts.DONT_CARE)).sum(),
            "user_notbook": informed[acts.SLOT["NotBook"]],
            "user_choice": informed[acts.SLOT["Choice"]],
            "same_phrase": (informed & (said.values == acts.SAME)).sum(),
            **(rewards or {"user_reward": 0, "evaluator_reward": 0}),
        }
        counts = {name: jnp.float32(count) for name, count in counts.items()}
        if totals is not None:
            counts = jax.tree.map(lambda a, b: a + b * ~before.done, totals, counts)
        has = ((goal.domains == np.arange(len(DOMAINS))[:, None]) & goal.present).any(1)
        metrics = counts | {f"goal_{name.lower()}": has[d] for d, name in enumerate(DOMAINS)}
        metrics |= {
            "goal_domains": goal.present.sum(),
            "goal_constraints": bitset.size(goal.constrained).sum(),
            "goal_requests": bitset.size(goal.wanted).sum(),
            "goal_bookings": goal.books.sum(),
            "goal_first_choice_fails": (goal.first_choice != goal.values).any(),
            "ending": state.user.ending,
        }
        return (state, counts), timestep.replace(metrics=timestep.metrics | metrics)


def outcomes(env, policy, count, seed=0):
    played = evaluation.outcomes(Counted(env), policy, jax.random.key(seed), count)
    return pd.DataFrame(played, dtype=float)


def statistics(got):
    """For each statistic, its numerator and denominator in each dialogue."""
    ones = np.ones(len(got))
    plain = ["success", "strict_success", "complete", "turns", "evaluator_reward"]
    found = {name: (got[name], ones) for name in [*plain, *got.filter(like="goal_")]}
    found |= {name: (got[top], got[bottom]) for name, (top, bottom) in MultiWOZ.ratios.items()}
    found["system_acts_per_turn"] = found.pop("acts_per_turn")
    for name in ("user_request", "user_dontcare", "user_notbook", "user_choice"):
        found[name] = got[name], got.user_acts
    for number, name in enumerate(("nooffer", "nobook", "turn_limit", "agenda_empty"), 2):
        found[f"end_{name}"] = got.ending == number, ones
    return found | {
        "reward": (got.user_reward, ones),
        "user_acts_per_turn": (got.user_acts, got.turns + 1),
        "same_phrase": (got.same_phrase > 0, ones),
    }


def estimate(top, bottom):
    mean = top.sum() / bottom.sum()
    return mean, (top - mean * bottom).std() / bottom.mean() / len(top) ** 0.5


def compared(found, row):
    """Each statistic that the original has in `row`, with the chance of a gap as large."""
    for name, (top, bottom) in found.items():
        if np.isnan(row[name]):
            continue
        mean, error = estimate(top, bottom)
        if np.isin(top, (0, 1)).all() and (bottom == 1).all():  # Some events are rare.
            counts = [int(top.sum()), round(row[name] * row.n)]
            chance = stats.fisher_exact([counts, [len(top) - counts[0], row.n - counts[1]]]).pvalue
        else:  # If they are alike, this spread is also the original's. It is rounded to 4 places.
            spread = np.hypot(error, max(error * (len(top) / row.n) ** 0.5, row[f"{name}_se"]))
            chance = 2 * stats.norm.sf(max(abs(mean - row[name]) - 5e-5, 0) / (spread + 1e-12))
        theirs = {"convlab": row[name], "convlab_se": row[f"{name}_se"]}
        yield {"statistic": name, "jaxdial": mean, "jaxdial_se": error, **theirs, "p": chance}
