"""What the nodes of a graph policy listen to."""

from typing import Any

import jax
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from jaxdial.agents import evaluation
from jaxdial.core import Array, Env, Policy
from jaxdial.errors import UsageError, whole_number
from jaxdial.nets import gnn
from jaxdial.settings import validated
from jaxdial.workarounds import random


def plot_graph(env: Env, policy: Policy, ax: Axes | None = None) -> Axes:
    """The probability of each edge of a `GNN(graph="learned")`."""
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
    """The last round's attention of a `GNN(aggregate="attention")` in one dialogue.

    That is the dialogue which `transcript` shows. Turns count from 0; by default, their mean.
    """
    net, weights = _parts(policy, "aggregate", "attention")
    history, _ = evaluation.replayed(validated(env), policy, random.key_of(seed), episode)

    def shares(obs: Any) -> Array:
        _, sown = net.apply(weights, obs, mutable="intermediates")
        return sown["intermediates"][f"round_{len(net.slot_hidden) - 2}"]["shares"][0]

    obs = jax.tree.map(lambda x: x[0], history.timestep.obs)
    by_turn = jax.jit(jax.vmap(shares))(obs)[: history.turns[0, -1]]
    if turn is not None:
        by_turn = by_turn[None, whole_number("turn", turn, low=0, high=len(by_turn) - 1)]
    return _draw(env, net, by_turn.mean(0), "attention, within each type of edge", ax)


def _parts(policy: Any, setting: str, needed: str) -> tuple[gnn.GNN, Any]:
    net = getattr(policy, "net", None)
    if not isinstance(net, gnn.GNN) or getattr(net, setting) != needed:
        raise UsageError(f"this plot needs a policy trained with GNN({setting}={needed!r})")
    if len(net.slot_hidden) < 2:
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
