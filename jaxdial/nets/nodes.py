"""The inputs of a graph policy's nodes.

Axes: S slots, V values, F features of a slot, G other features.
"""

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.agents.own_actions import OwnActions
from jaxdial.core import Array, PyTree, with_defaults
from jaxdial.errors import UsageError
from jaxdial.workarounds import graphs


class SlotObservation:
    """What a `GNN` reads of an observation. Its task also needs `action_slots`.

    A belief [V + 2] holds the chance of each value, then of "nothing yet" and of "don't care".
    """

    slots: Sequence[Array] = ()  # a belief for each slot
    shared: Array  # [G], all else; read unless the network is `portable`
    # Read in its place if the network is `portable`:
    names: Array  # the belief about the entity's name
    requests: Array  # the chance that each slot is asked for
    general: Array  # what has one size and meaning in every domain
    # In place of all of these, where each dialogue is of one of several domains:
    parts: Sequence[PyTree] = ()  # an observation of each
    which: Array  # the place of this dialogue's


class Nodes(struct.PyTreeNode):
    slots: Array  # [S, F]
    rest: Array  # [G]
    present: Array | None = None  # [S], where the dialogues of a run differ in their slots


def k_max(beliefs: Sequence[Array], k: int) -> Array:
    """Sorted K-max pooling of each belief [V + 2], giving [S, k + 2].

    A row holds the k largest chances of values, padded with zeros, and then the belief's last two
    entries, "nothing yet" and "don't care".
    """
    width = max(k, *(len(belief) - 2 for belief in beliefs))
    values = jnp.stack([jnp.pad(belief[:-2], (0, width + 2 - len(belief))) for belief in beliefs])
    special = jnp.stack([belief[-2:] for belief in beliefs])
    return jnp.hstack([graphs.top_k(values, k), special])


def nodes(obs: PyTree, k: int, portable: bool) -> Nodes:
    """The paper's inputs or, if `portable`, ones whose size and meaning no domain changes."""
    optional = with_defaults(obs, SlotObservation)
    if len(optional.parts):
        if not portable:
            raise UsageError("a GNN needs portable=true to train on several domains")
        return _chosen([nodes(part, k, portable) for part in obs.parts], obs.which)
    if not len(optional.slots):
        return _with_features(obs, k, portable)
    chex.assert_rank(list(obs.slots), 1)
    slots = k_max(obs.slots, k)
    if not portable:
        return Nodes(slots, obs.shared)
    # The tracker accepts a value whose chance passes about 1 / V.
    evenly = np.array([1 / (len(belief) - 2) for belief in obs.slots], np.float32)
    requests = graphs.top_k(jnp.pad(obs.requests, (0, k)), k)
    rest = jnp.concatenate([k_max([obs.names], k)[0], requests, obs.general])
    return Nodes(jnp.column_stack([slots, evenly]), rest)


def _with_features(obs: PyTree, k: int, portable: bool) -> Nodes:
    """Of a tree that holds an observation with slots, and further features for the I-node."""

    def has_slots(node: PyTree) -> bool:
        optional = with_defaults(node, SlotObservation)
        return bool(len(optional.slots) or len(optional.parts))

    leaves = jax.tree.leaves(obs, is_leaf=has_slots)
    if sum(map(has_slots, leaves)) != 1:
        raise UsageError(
            "a GNN does not fit a task whose observation has no slots; a wrapper must return "
            "obs.replace(...) or (obs, features), or else use an MLP"
        )
    own = nodes(next(filter(has_slots, leaves)), k, portable)
    features = [jnp.ravel(leaf) for leaf in leaves if not has_slots(leaf)]
    return own.replace(rest=jnp.concatenate([own.rest, *features], dtype=jnp.float32))


def _chosen(parts: Sequence[Nodes], which: Array) -> Nodes:
    """One of several domains' nodes, padded to the most slots."""
    counts = np.array([len(part.slots) for part in parts])
    slots = [jnp.pad(part.slots, ((0, counts.max() - len(part.slots)), (0, 0))) for part in parts]
    present = jnp.arange(counts.max()) < jnp.asarray(counts)[which]
    return Nodes(jnp.stack(slots)[which], jnp.stack([part.rest for part in parts])[which], present)


def with_own_actions(nodes: Nodes, own: OwnActions, each: int) -> Nodes:
    """An S-node also sees the use of its `each` actions, and the I-node the last kind of action."""
    by_action, whole = own.features()
    split = each * len(nodes.slots)
    of_slots = by_action[:split].reshape(len(nodes.slots), -1)
    last_verb = own.last[:split].reshape(-1, each).sum(0)
    rest = jnp.concatenate([nodes.rest, own.last[split:], last_verb, whole])
    return nodes.replace(slots=jnp.hstack([nodes.slots, of_slots]), rest=rest)
