"""The structured dialogue policy of Chen et al. 2018 (ACL Anthology C18-1107), on jraph.

Axes: S slots, N = S + 1 nodes, E edges, H hidden units.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import linen as nn

from jaxdial.agents.own_actions import LONE_OBSERVATION, WithActions
from jaxdial.core import Array, Env, Key, PyTree
from jaxdial.envs.base import as_dialogue
from jaxdial.errors import UsageError
from jaxdial.nets.mlp import GRU_SIZE, HIDDEN_INIT, OUTPUT_INIT, OWN_ACTIONS, remembered
from jaxdial.nets.nodes import Nodes, nodes, with_own_actions
from jaxdial.settings import documented, fixed, setting
from jaxdial.workarounds import graphs

_EDGE_TEMPERATURE = 0.5  # of the relaxed Bernoulli draws
_FIRST_EDGE_LOGIT = 2.0


@documented
class GNN(nn.Module):
    """A graph neural network as a dialogue policy (Chen et al. 2018, ACL Anthology C18-1107).

    It has an S-node for each slot of a slot-filling task, and one I-node for the rest of the
    observation. With x_j the input of node j, and weights that the nodes of a type share::

        input      h_j = relu(W x_j + b)
        message    m_ij = W_type(i, j) h_i          types: S to S, S to I, and I to S
        aggregate  e_j = sum_i z_ij a_ij m_ij       a sums to 1 within each type
        update     h_j = relu(W h_j + b + e_j)
        output     Q(s, the actions of node j) = W h_j + b

    A slot's x is its sorted `top_k` beliefs. The middle three lines make a round. The shares a are
    equal (GNN-M), or a softmax of scaled dot products (GNN-A). The gate z is 1, unless the graph is
    learned (the -C variants). It is then a Concrete draw in the loss, and its probability in play.

    With `shared_head` and `portable`, and a graph that is not learned, no weight belongs to a slot
    or a domain, so one policy runs on any domain. `paper` gives the published GNN-M.

    With `own_actions`, each node also sees which of its actions the policy has taken.

    With a `gru_size` it is recurrent. After the last round, each node updates a memory of its own,
    which its outputs read too. The S-nodes share one GRU.

    Example:
        >>> net = jd.GNN(graph="full", aggregate="attention")
        >>> learner = jd.DQN(jd.make("restaurant"), net=net)
    """

    slot_hidden: tuple[int, ...] = setting(
        (32, 32, 32), "an S-node's size at first and after each round", low=1, static=True
    )
    global_hidden: tuple[int, ...] = setting(
        (64, 64, 64), "the I-node's size at first and after each round", low=1, static=True
    )
    top_k: int = setting(3, "likeliest values of a slot that its node sees", low=1, static=True)
    aggregate: str = setting(
        "mean", "how a node combines its messages", choices=("mean", "attention"), static=True
    )
    graph: str = setting(
        "star",
        "which edges there are: all, a learned choice, just those of the I-node, or none",
        choices=("full", "learned", "star", "none"),
        static=True,
    )
    edge_cost: float = setting(
        1e-5, "weight of a learned graph's divergence from even odds", low=0, static=True
    )
    shared_head: bool = setting(True, "one output layer for all slots", static=True)
    portable: bool = setting(
        True, "use only inputs that mean the same in every domain", static=True
    )
    dueling: bool = setting(True, "add a value from the I-node to every output", static=True)
    init_range: float = setting(
        0.0, "range of uniform first weights; 0 for Glorot's", low=0, static=True
    )
    gru_size: int = setting(0, GRU_SIZE, low=0, static=True, formerly=0)
    own_actions: bool = setting(False, OWN_ACTIONS, static=True, formerly=False)
    slot_outputs: int = fixed(default=0, static=True)
    global_outputs: int = fixed(default=0, static=True)

    @nn.nowrap
    def paper(self) -> Self:
        """GNN-M, with the sizes in the logs of one of its authors."""
        return self.clone(
            slot_hidden=(40, 20),
            global_hidden=(250, 100),
            top_k=20,
            aggregate="mean",
            graph="full",
            shared_head=False,
            portable=False,
            dueling=False,
            init_range=0.07,
            own_actions=False,
        )

    def for_env(self, env: Env) -> Self:
        """This network with the outputs that the actions of `env` need."""
        owners = as_dialogue(env).action_slots
        if 0 not in owners:
            raise UsageError(f"a GNN needs a task with slots, and {type(env).__name__} has none")
        each, rest = owners.count(0), owners.count(None)
        if list(owners) != [n // each for n in range(len(owners) - rest)] + [None] * rest:
            raise UsageError("a GNN needs as many actions for each slot in turn, then the others")
        if not 0 < len(self.slot_hidden) == len(self.global_hidden):
            raise UsageError("slot_hidden and global_hidden need equally many sizes, one or more")
        if self.graph == "none" and self.aggregate != "mean":
            raise UsageError(
                "aggregate would have no effect: with graph=none there are no messages"
            )
        return self.clone(slot_outputs=each, global_outputs=rest)

    @property
    def has_slot_weights(self) -> bool:
        """Whether some weights belong to one slot, which ties them to a task's actions."""
        return not self.shared_head or self.graph == "learned"

    @nn.nowrap
    def encode(self, obs: PyTree) -> Nodes:
        """The nodes' inputs for `obs`. A learner computes them once, before its replay."""
        if isinstance(obs, Nodes):
            return obs
        if not self.own_actions:
            return nodes(obs, self.top_k, self.portable)
        if not isinstance(obs, WithActions):
            raise UsageError(LONE_OBSERVATION)
        seen = nodes(obs.obs, self.top_k, self.portable)
        return with_own_actions(seen, obs.own, self.slot_outputs)

    @property
    def initial_memory(self) -> Callable[[PyTree], Array] | None:
        """What gives the first state [N, H] of each node's GRU, if they have one."""

        def zeros(obs: PyTree) -> Array:
            slots = len(jax.eval_shape(self.encode, obs).slots)
            return jnp.zeros((slots + 1, self.gru_size), jnp.float32)

        return zeros if self.gru_size else None

    @nn.nowrap
    def penalty(self, weights: PyTree) -> Array | float:
        """What a learned graph's `weights` add to the loss: each KL(edge || Bernoulli(1/2))."""
        if self.graph != "learned":
            return 0.0
        logits = weights["params"]["edge_logits"]
        chance = nn.sigmoid(logits)
        return self.edge_cost * (chance * logits - nn.softplus(logits) + jnp.log(2)).sum()

    @nn.compact
    def __call__(self, obs: PyTree, memory: Any = None) -> Any:
        """The outputs [A] for one `obs`, encoded or not. If recurrent, also the next `memory`."""
        nodes, layers = self.encode(obs), Layers(self.init_range)
        heads = self.variables.get("params", {}).get("slot_head", {}).get("bias")
        if not self.shared_head and heads is not None and len(heads) != len(nodes.slots):
            raise UsageError(
                f"this GNN has heads for {len(heads)} slots, not {len(nodes.slots)}; to move "
                "between domains it needs shared_head=true"
            )
        gates = self._gates(len(nodes.slots))
        slots = nn.relu(layers.hidden(self.slot_hidden[0], "slot_input")(nodes.slots))  # [S, H]
        rest = nn.relu(layers.hidden(self.global_hidden[0], "global_input")(nodes.rest))  # [H]
        sizes = zip(self.slot_hidden[1:], self.global_hidden[1:], strict=True)
        for number, (slot_size, global_size) in enumerate(sizes):
            one_round = Round(
                slot_size, global_size, self.aggregate, self.graph, layers, name=f"round_{number}"
            )
            slots, rest = one_round(slots, rest, gates, nodes.present)
        if self.gru_size:
            slots, of_slots = remembered(slots, memory[:-1], "slot_gru")
            rest, of_rest = remembered(rest, memory[-1], "global_gru")
            memory = jnp.vstack([of_slots, of_rest])

        head = layers.output(self.slot_outputs, "slot_head", each_row=not self.shared_head)
        others = layers.output(self.global_outputs + self.dueling, "global_head")(rest)
        outputs = jnp.concatenate([head(slots).ravel(), others[: self.global_outputs]])
        outputs = outputs + others[-1] if self.dueling else outputs
        return (outputs, memory) if self.gru_size else outputs

    def _gates(self, slots: int) -> Array | float:
        """How far each edge [E] is open: a Concrete draw when learning, else its probability."""
        if self.graph != "learned":
            return 1.0
        shape = edges(slots, self.graph)[0].shape
        logits = self.param(
            "edge_logits", nn.initializers.constant(_FIRST_EDGE_LOGIT, jnp.float32), shape
        )
        if self.has_rng("noise"):
            noise = jax.random.logistic(self.make_rng("noise"), shape, jnp.float32)
            logits = (logits + noise) / _EDGE_TEMPERATURE
        return nn.sigmoid(logits)


@dataclasses.dataclass(frozen=True)
class Layers:
    """Dense layers, with their first weights."""

    init_range: float  # of uniform first weights; 0 for those of an `MLP`

    def hidden(self, size: int, name: str, use_bias: bool = True) -> nn.Module:
        init = self._uniform if self.init_range else HIDDEN_INIT
        return nn.Dense(size, use_bias, kernel_init=init, name=name)

    def output(self, size: int, name: str, each_row: bool = False) -> nn.Module:
        """With `each_row`, every row of the input has a layer of its own."""
        init = self._uniform if self.init_range else OUTPUT_INIT
        apart = nn.vmap(nn.Dense, variable_axes={"params": 0}, split_rngs={"params": True})
        return (apart if each_row else nn.Dense)(size, kernel_init=init, name=name)

    def _uniform(self, key: Key, shape: tuple[int, ...], dtype: type) -> Array:
        return jax.random.uniform(key, shape, dtype, -self.init_range, self.init_range)


class Round(nn.Module):
    """Message, aggregate, update. Edges have three types: S to S, S to I, and I to S.

    Each type has its own matrix, and a node averages each type of its messages apart, so that
    many slots do not drown the I-node.
    """

    slot_size: int
    global_size: int
    aggregate: str
    graph: str
    layers: Layers

    @nn.compact
    def __call__(
        self, slots: Array, rest: Array, gates: Array | float, present: Array | None
    ) -> tuple[Array, Array]:
        count, layers = len(slots), self.layers
        update_slots = layers.hidden(self.slot_size, "slot_update")
        update_rest = layers.hidden(self.global_size, "global_update")
        if self.graph == "none":
            return nn.relu(update_slots(slots)), nn.relu(update_rest(rest))
        senders, receivers = edges(count, self.graph)

        def linear(name: str, states: Array, size: int = self.slot_size) -> Array:
            return layers.hidden(size, name, use_bias=False)(states)

        def per_node(slot_name: str, global_name: str) -> Array:
            return jnp.vstack([linear(slot_name, slots), linear(global_name, rest)])  # [N, H]

        # Matrices are applied to the N nodes, not to the E edges, which only pick a result.
        nodes = {"message": per_node("slot_to_global", "global_to_slot")}
        between_slots = (senders < count) & (receivers < count)
        if between_slots.any():
            nodes["to_slot"] = jnp.pad(linear("slot_to_slot", slots), ((0, 1), (0, 0)))
        if self.aggregate == "attention":
            nodes["query"] = per_node("slot_query", "global_query") / self.slot_size**0.5
            nodes["key"] = jnp.pad(linear("slot_key", slots), ((0, 1), (0, 0)))
        if present is not None:
            nodes["present"] = jnp.append(present, True)

        def send(_: None, sender: PyTree, receiver: PyTree, __: None) -> Array:
            if "to_slot" not in sender:
                return sender["message"]
            return jnp.where(between_slots[:, None], sender["to_slot"], sender["message"])

        def score(_: Array, sender: PyTree, receiver: PyTree, __: None) -> Array:
            """A mean is attention with equal scores."""
            scores = jnp.zeros(len(senders), jnp.float32)
            if self.aggregate == "attention":
                scores = (receiver["query"] * sender["key"]).sum(-1)
            return scores if present is None else jnp.where(sender["present"], scores, -1e9)

        def normalise(scores: Array, segment_ids: np.ndarray, num_segments: int) -> Array:
            by_type = 2 * segment_ids + (senders == count)
            shares = graphs.segment_softmax(scores, by_type, 2 * num_segments)
            self.sow("intermediates", "shares", shares)
            return shares * gates

        network = jraph.GraphNetwork(
            update_edge_fn=send,
            aggregate_edges_for_nodes_fn=graphs.segment_sum,
            attention_logit_fn=score,
            attention_normalize_fn=normalise,
            attention_reduce_fn=lambda messages, shares: shares[:, None] * messages,
            update_node_fn=lambda nodes, sent, received, _: received,
        )
        sizes = np.array([count + 1]), np.array([len(senders)])
        features = graphs.node_features(nodes)
        received = network(
            jraph.GraphsTuple(features, None, receivers, senders, None, *sizes)
        ).nodes

        slots, rest = update_slots(slots) + received[:-1], update_rest(rest)
        return nn.relu(slots), nn.relu(
            rest + linear("global_inbox", received[-1], self.global_size)
        )


def edges(slots: int, graph: str) -> tuple[np.ndarray, np.ndarray]:
    """The sender and receiver of each edge [E], sorted by receiver."""
    linked = ~np.eye(slots + 1, dtype=bool)
    if graph == "star":
        linked[:slots, :slots] = False
    receivers, senders = np.nonzero(linked)
    return senders, receivers
