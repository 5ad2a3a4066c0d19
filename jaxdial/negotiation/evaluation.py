"""A negotiator's games and their figures, and its perplexity on the corpus."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdial.agents import dialogues
from jaxdial.core import Array, Key, Metrics, Policy, PyTree
from jaxdial.negotiation import rules
from jaxdial.negotiation.corpus import DEAL, NO_DEAL, SPLITS, UNSETTLED, DialogueBatch
from jaxdial.negotiation.env import NegotiationEnv
from jaxdial.negotiation.model import Generator
from jaxdial.negotiation.policy import Negotiator
from jaxdial.text import tokens
from jaxdial.workarounds import loops
from jaxdial.workarounds.modes import in_default_modes

PERPLEXITY = ("perplexity", "perplexity_se")


def nll(generator: Generator, batch: DialogueBatch, counted: Array) -> Array:
    """The negative log-likelihood [N] of the tokens that are `counted` [N, T]."""

    def step(constants: PyTree, so_far: PyTree) -> PyTree:
        (generator, view, is_own, counted), (state, total, place, length) = constants, so_far
        word, is_own = view.words[place], is_own[place]
        logits = generator.logits(state, view.counts, view.values, is_own)
        total += counted[place] * (jax.nn.logsumexp(logits) - logits[word])
        return generator.read(state, word, is_own), total, place + 1, length

    def one(view: DialogueBatch, is_own: Array, counted: Array) -> Array:
        start = generator.encoder.begin(view.counts), jnp.float32(0), jnp.int32(0), view.length
        constants = generator, view, is_own, counted
        return loops.ragged_while_loop(lambda s: s[2] < s[3], step, constants, start)[1]

    return jax.vmap(one)(batch, batch.is_own, counted)


def perplexity(env: NegotiationEnv, generator: Generator) -> tuple[Array, Array]:
    """On the test dialogues, or those of validation if that is the split; and its error.

    As in the original, both sides' words count, and so does the tag that names the speaker of
    each turn but the first. Turns alternate, so a tag is certain.
    """
    is_chosen = env.corpus.is_test != (env.split_number == SPLITS.index("validation"))
    batch = env.corpus.held_out.replace(length=env.corpus.held_out.length * is_chosen)
    sizes = batch.length + ((batch.words == tokens.END) & batch.mask).sum(1)
    totals = nll(generator, batch, batch.mask)
    mean = totals.sum() / sizes.sum()
    # Most dialogues are there twice, once from each side.
    error = jnp.sqrt(2 * ((totals - mean * sizes) ** 2).sum()) / sizes.sum()
    return jnp.exp(mean), jnp.exp(mean) * error


@in_default_modes
def trial(env: NegotiationEnv, policy: Policy, key: Key, count: int) -> Metrics:
    """The outcomes [count] of games. A `Negotiator`'s perplexity is repeated along them."""
    outcomes = dialogues.play(env.facing(policy), policy, key, count)
    if isinstance(policy, Negotiator):
        figures = perplexity(env, policy.speaker.generator)
        outcomes |= {n: jnp.full(count, x) for n, x in zip(PERPLEXITY, figures, strict=True)}
    return outcomes


def record(
    env: NegotiationEnv, policy: Policy, keys: Key, width: int
) -> tuple[DialogueBatch, Metrics]:
    """Our side of a game per key, up to `width` tokens, and their outcomes."""

    def view(history: dialogues.Dialogue, actions: Array) -> DialogueBatch:
        obs, is_open = history.timestep.obs, ~history.timestep.done[:-1]
        said = rules.spoken_length(actions) * ~obs.choosing[:-1]
        lengths = jnp.stack([obs.heard_length[:-1], said], 1) * is_open[:, None]  # [T, 2]
        is_word = (jnp.arange(actions.shape[1]) < lengths[..., None]).ravel()
        places = jnp.where(is_word, jnp.cumsum(is_word) - 1, width)
        words = jnp.stack([obs.heard[:-1], actions], 1).ravel()
        shares = history.state.shares[-1]
        failure = jnp.where((shares < 0).all(), NO_DEAL, UNSETTLED)
        return DialogueBatch(
            words=jnp.zeros(width, jnp.int32).at[places].set(words, mode="drop"),
            length=lengths.sum(),
            opens=lengths[0, 0] == 0,
            counts=obs.counts[0],
            values=obs.values[0],
            outcome=jnp.where(history.timestep.metrics["agreed"][-1], DEAL, failure),
            share=shares[0],
        )

    history, actions = dialogues.record(env.facing(policy), policy, keys)
    outcomes = jax.tree.map(lambda x: x[:, -1], history.outcome())
    return jax.vmap(view)(history, actions).cut(width), outcomes


def summarise(outcomes: Metrics) -> dict[str, float]:
    """Means with standard errors, clustered by scenario. `pareto` is a share of the deals."""
    columns = {name: np.asarray(column, np.float64) for name, column in outcomes.items()}
    summary = {}
    for name in ("score", "partner_score", "agreed", "pareto", "turns"):
        among = columns["agreed"] if name == "pareto" else np.ones_like(columns[name])
        summary[name], summary[f"{name}_se"] = ratio(columns[name], among, columns["scenario"])
    return summary | {name: float(columns[name][0]) for name in PERPLEXITY if name in columns}


def ratio(above: np.ndarray, below: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """sum(above) / sum(below), and its standard error if only whole clusters are independent."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    above, below = (np.bincount(numbers, column) for column in (above, below))
    if not below.sum():
        return 0.0, np.nan
    mean, size = above.sum() / below.sum(), len(above)
    variance = ((above - mean * below) ** 2).sum() * size / (size - 1) if size > 1 else np.nan
    return float(mean), float(variance**0.5 / below.sum())
