"""Refusing, on the host, what does not keep to the protocols."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxdial.core import TimeStep
from jaxdial.errors import UsageError


def require_env(env: Any) -> None:
    """Refuses, on the host, what compiled code could not take as an environment."""
    require(
        env, "an environment such as make('zodiac')", "reset", "step", "action_names", "max_turns"
    )
    if any(
        path[0] == jax.tree_util.GetAttrKey("max_turns")
        for path, _ in jax.tree.leaves_with_path(env)
    ):
        raise UsageError("max_turns must be static: drop its annotation or set pytree_node=False")


def require_policy(policy: Any) -> None:
    require(policy, "a policy such as run.policy or rule_policy(env)", "init", "act")


def require_metric_names(names: Iterable[str], unit: str) -> None:
    for name in {"run", "seed", "seeds", "step", "stage", "final", "diverged", unit} & {*names}:
        raise UsageError(
            f"tables of results have a column {name!r}; rename the metric of that name"
        )


def require_actions(timestep: TimeStep, count: int) -> None:
    if len(timestep.action_mask) != count:
        raise UsageError(
            f"this policy does not fit a task with {len(timestep.action_mask)} actions"
        )


def require(value: Any, kind: str, *members: str) -> None:
    """Refuses what lacks these members, or is no pytree of numbers."""
    if isinstance(value, type) or not all(hasattr(value, member) for member in members):
        raise UsageError(f"expected {kind}, with {', '.join(members)}; not {value!r:.40}")
    for path, leaf in jax.tree.leaves_with_path(value):
        if not isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array):
            raise UsageError(
                f"{type(value).__name__}{jax.tree_util.keystr(path)} is not a pytree of numbers; "
                "use flax.struct.PyTreeNode, with pytree_node=False on other fields"
            )
