"""Plots of a graph policy's learned edges and of its attention."""

from typing import Any

import jax
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from jaxdial.agents import evaluation, networks, own_actions
from jaxdial.agents.policies import Greedy
from jaxdial.core import Array, Env, Policy
from jaxdial.errors import UsageError, whole_number
from jaxdial.nets import gnn
from jaxdial.settings import validated
from jaxdial.workarounds import random


def plot_graph(env: Env, policy: Policy, ax: Axes | None = None) -> Axes:
    """Draws the probability of each edge of a learned graph, as a matrix.

    Args:
        env: the slot-filling task, which names the nodes.
        policy: trained with `GNN(graph="learned")`.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes, with a row for each receiver and a column for each sender.

    Example:
        >>> run = jd.train(jd.learner("gnn", "restaurant", graph="learned"))  # doctest: +SKIP
        >>> ax = jd.plot_graph(run.env, run.policy)  # doctest: +SKIP
    """
    net, weights = _parts(policy, "graph", "learned")
    chances = jax.nn.sigmoid(weights["params"]["edge_logits"])
    return _draw(env, net, chances, "probability of the edge", ax)


def plot_attention(
    env: Env,
    policy: Policy,
    seed: int = 0,
    episode: int = 0,
    turn: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws the attention of a graph policy's last round in one dialogue, as a matrix.

    Args:
        env: the slot-filling task.
        policy: trained with `GNN(aggregate="attention")`.
        seed: as for `transcript`, which shows the same dialogue.
        episode: the number of that dialogue.
        turn: counted from 0; by default, the mean over all turns.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes, with a row for each receiver and a column for each sender.

    Example:
        >>> run = jd.train(jd.learner("gnn", "restaurant", aggregate="attention"))  # doctest: +SKIP
        >>> ax = jd.plot_attention(run.env, run.policy, turn=2)  # doctest: +SKIP
    """
    net, weights = _parts(policy, "aggregate", "attention")
    history, taken = evaluation.replayed(validated(env), policy, random.key_of(seed), episode)

    def shares(obs: Any) -> Array:
        memory = networks.initial_memory(net, obs)  # It acts after the messages.
        _, sown = net.apply(weights, obs, memory, mutable="intermediates")
        return sown["intermediates"][f"round_{len(net.slot_hidden) - 2}"]["shares"][0]

    obs = jax.tree.map(lambda x: x[0], history.timestep.obs)
    obs = own_actions.at_each_turn(net, obs, taken[0], len(env.action_names))
    by_turn = jax.jit(jax.vmap(shares))(obs)[: history.turns[0, -1]]
    if turn is not None:
        by_turn = by_turn[None, whole_number("turn", turn, low=0, high=len(by_turn) - 1)]
    return _draw(env, net, by_turn.mean(0), "attention, within each type of edge", ax)


def _parts(policy: Any, setting: str, needed: str) -> tuple[gnn.GNN, Any]:
    net = policy.net if isinstance(policy, Greedy) else None
    if not isinstance(net, gnn.GNN) or getattr(net, setting) != needed:
        raise UsageError(f"this plot needs a policy trained with GNN({setting}={needed!r})")
    if len(net.slot_hidden) < 2 or net.graph == "none":
        raise UsageError("this GNN has no round of messages")
    return net, policy.weights


def _draw(env: Any, net: gnn.GNN, values: Array, label: str, ax: Axes | None) -> Axes:
    asking = env.action_names[: -net.global_outputs : net.slot_outputs]
    names = [*(name.partition("_")[2] for name in asking), "I-node"]
    senders, receivers = gnn.edges(len(asking), net.graph)
    if len(senders) != len(values):
        raise UsageError(f"this policy does not fit a task with {len(asking)} slots")
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[receivers, senders] = values

    ax = ax or plt.subplots(figsize=(6, 5), layout="constrained")[1]
    ax.figure.colorbar(ax.imshow(matrix, vmin=0, vmax=1), ax=ax, label=label)
    ax.set_xticks(range(len(names)), names, rotation=60, ha="right", parse_math=False)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlabel="sender", ylabel="receiver")
    return ax
