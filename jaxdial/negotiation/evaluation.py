"""The figures of a negotiator: its games, and its perplexity on recorded dialogues."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.core import Array, Key, Metrics, PyTree, require_policy
from jaxdial.negotiation.corpus import SPLITS, DialogueBatch
from jaxdial.negotiation.env import Negotiation
from jaxdial.negotiation.model import Generator
from jaxdial.negotiation.policy import Negotiator
from jaxdial.text import tokens
from jaxdial.workarounds import loops
from jaxdial.workarounds.jit import in_default_modes, jit_by_class

_PERPLEXITY = ("perplexity", "perplexity_se")


def surprise(generator: Generator, views: DialogueBatch, counted: Array) -> Array:
    """[N], -sum_t log p(word_t) over the tokens that are `counted` [N, T]."""

    def step(constants: PyTree, so_far: PyTree) -> PyTree:
        (generator, view, is_own, counted), (state, total, place, length) = constants, so_far
        word, is_own = view.words[place], is_own[place]
        logits = generator.logits(state, view.counts, view.values, is_own)
        total += counted[place] * (jax.nn.logsumexp(logits) - logits[word])
        return generator.read(state, word, is_own), total, place + 1, length

    def one(view: DialogueBatch, is_own: Array, counted: Array) -> Array:
        start = generator.reader.begin(view.counts), jnp.float32(0), jnp.int32(0), view.length
        constants = generator, view, is_own, counted
        return loops.ragged_while_loop(lambda s: s[2] < s[3], step, constants, start)[1]

    return jax.vmap(one)(views, views.is_own, counted)


def perplexity(env: Negotiation, generator: Generator) -> tuple[Array, Array]:
    """On the test dialogues, or those of validation if that is the split; and its error.

    As in the original, both sides' words count, and so does the tag that names the speaker of
    each turn but the first. Turns alternate, so a tag is never a surprise.
    """
    is_chosen = env.corpus.is_test != (env.split_number == SPLITS.index("validation"))
    views = env.corpus.held_out.replace(length=env.corpus.held_out.length * is_chosen)
    sizes = views.length + ((views.words == tokens.END) & views.live).sum(1)
    totals = surprise(generator, views, views.live)
    mean = totals.sum() / sizes.sum()
    # Most dialogues are there twice, once from each side.
    error = jnp.sqrt(2 * ((totals - mean * sizes) ** 2).sum()) / sizes.sum()
    return jnp.exp(mean), jnp.exp(mean) * error


@in_default_modes
def trial(env: Negotiation, policy: Any, key: Key, count: int) -> Metrics:
    """The outcomes [count] of games. A `Negotiator`'s perplexity is repeated along them."""
    outcomes = dialogues.play(env.facing(policy), policy, key, count)
    if isinstance(policy, Negotiator):
        figures = perplexity(env, policy.speaker.generator)
        outcomes |= {n: jnp.full(count, x) for n, x in zip(_PERPLEXITY, figures, strict=True)}
    return outcomes


def games(outcomes: Metrics) -> Metrics:
    """The columns that describe each game."""
    return {name: column for name, column in outcomes.items() if name not in _PERPLEXITY}


def summarise(outcomes: Metrics) -> dict[str, float]:
    """Means with standard errors, clustered by scenario. `pareto` is a share of the deals."""
    columns = {name: np.asarray(column, np.float64) for name, column in outcomes.items()}
    summary = {}
    for name in ("score", "partner_score", "agreed", "pareto", "turns"):
        among = columns["agreed"] if name == "pareto" else np.ones_like(columns[name])
        summary[name], summary[f"{name}_se"] = ratio(columns[name], among, outcomes["scenario"])
    return summary | {name: float(columns[name][0]) for name in _PERPLEXITY if name in columns}


def ratio(above: np.ndarray, below: np.ndarray, clusters: Any) -> tuple[float, float]:
    """sum(above) / sum(below), and its standard error if only whole clusters are independent."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    above, below = (np.bincount(numbers, column) for column in (above, below))
    if not below.sum():
        return 0.0, np.nan
    mean, size = above.sum() / below.sum(), len(above)
    variance = ((above - mean * below) ** 2).sum() * size / (size - 1) if size > 1 else np.nan
    return float(mean), float(variance**0.5 / below.sum())


_trial = jit_by_class(trial, static=["count"])


def outcomes(env: Negotiation, policy: Any, key: Key, count: int) -> Metrics:
    require_policy(policy)
    return jax.device_get(_trial(env, policy, key, count=count))
