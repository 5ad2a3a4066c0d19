"""A partner that is one of several policies."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxdial.checks import require_policy
from jaxdial.core import Array, Key, Policy, PyTree, TimeStep, with_defaults
from jaxdial.errors import UsageError
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes


class _OracleDefault:
    is_oracle: bool = False


class PopulationState(struct.PyTreeNode):
    member: Array  # that plays this game; -1 before its first turn
    carries: tuple[PyTree, ...]


class Population(struct.PyTreeNode):
    """Several negotiation policies, of which each game draws one with equal chances.

    As a task's `partner`, it keeps a learner or a score from depending on one model's habits. As a
    planner's `partner_model`, it makes the belief cover which member is speaking.

    Args:
        members: a list of policies, such as those of a sweep's runs. Their networks may differ.

    Example:
        >>> partners = jd.Population([run.policy for run in results])  # doctest: +SKIP
        >>> env = jd.make("negotiation", partner=partners)  # doctest: +SKIP
    """

    members: Sequence[Policy] = struct.field(metadata={"fixed": True})

    @property
    def is_oracle(self) -> bool:
        """Whether any member is shown the other side's values. The rest are not."""
        return any(is_oracle(each) for each in members_of(self))

    def init(self, timestep: TimeStep) -> PopulationState:
        """The carry before a game, whose member is not yet drawn."""
        carries = tuple(each.init(_shown(each, timestep)) for each in self.members)
        return PopulationState(jnp.int32(-1), carries)

    @in_default_modes
    def act(
        self, key: Key, carry: PopulationState, timestep: TimeStep
    ) -> tuple[PopulationState, Array]:
        """The action of this game's member. The others see a finished game, and so do no work."""
        drawn = random.index_below(random.uniform(random.fold_in(key, 2**30)), len(self.members))
        member = jnp.where((carry.member < 0) & ~timestep.done, drawn, carry.member)
        acted = []
        for number, (each, own) in enumerate(zip(self.members, carry.carries, strict=True)):
            seen = timestep.replace(terminated=timestep.terminated | (member != number))
            acted.append(each.act(key, own, _shown(each, seen)))
        carries, actions = zip(*acted, strict=True)
        return PopulationState(member, carries), jnp.stack(actions)[member]


def members_of(policy: Any) -> list[Any]:
    """The policies in a population, or else the policy itself. Each is checked to be one."""
    if isinstance(policy, list | tuple):
        raise UsageError("several partners make a population: pass Population([first, second])")
    if not isinstance(policy, Population):
        require_policy(policy)
        return [policy]
    if not isinstance(policy.members, list | tuple) or not policy.members:
        raise UsageError(f"a population takes a list of policies, not {policy.members!r:.40}")
    return [each for member in policy.members for each in members_of(member)]


def is_oracle(policy: Policy | None) -> bool:
    asks = with_defaults(policy, _OracleDefault).is_oracle
    if isinstance(asks, jax.core.Tracer):
        raise UsageError("is_oracle must be static: drop its annotation or set pytree_node=False")
    return bool(asks)


def _shown(member: Policy, timestep: TimeStep) -> TimeStep:
    return timestep if is_oracle(member) else timestep.replace(info=None)
