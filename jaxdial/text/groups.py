"""Samples for one input as each other's baseline: RLOO and GRPO."""

from typing import Any

import jax.numpy as jnp

from jaxdial.core import Array
from jaxdial.errors import UsageError
from jaxdial.settings import setting

_DEFAULTS: dict[str, Any] = {"group_size": 4, "anchor": 0.0, "standardise": False}
_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "group_size": ("samples for each input", {"low": 2, "high": 1024, "static": True}),
    "anchor": ("weight of the KL divergence from the start", {"low": 0}),
    "standardise": ("divide by the group's deviation, as GRPO does", {"static": True}),
}


def group_setting(name: str) -> Any:
    """One of the three settings of `baseline=group`, for a learner to declare."""
    about, options = _SETTINGS[name]
    return setting(_DEFAULTS[name], f"with baseline=group, {about}", **options)


def check(learner: Any) -> None:
    """Refuses a setting of groups that another baseline would ignore."""
    for name, default in _DEFAULTS.items():
        if learner.baseline != "group" and getattr(learner, name) != default:
            raise UsageError(f"{name} has no effect with baseline={learner.baseline}; set group")


def advantages(learner: Any, scores: Array, log_ratios: Array) -> Array:
    """[N], for samples that come `group_size` in a row for each input.

    With R = score - anchor * log(p / p_start), a sample's advantage is its R less the mean R of the
    others (Ahmadian et al. 2024, arXiv:2402.14740). That gives the gradient of
    E[score] - anchor * KL(p || p_start) without bias. `standardise` takes (R - mean) / deviation
    over the whole group instead (Shao et al. 2024, arXiv:2402.03300).
    """
    size = learner.group_size
    returns = (scores - learner.anchor * log_ratios).reshape(-1, size)
    returns -= returns[:, :1]  # Equal returns then give exactly zero, which no division magnifies.
    centred = returns - returns.mean(1, keepdims=True)
    if learner.standardise:
        return (centred / (jnp.std(returns, 1, ddof=1, keepdims=True) + 1e-4)).ravel()
    return (centred * size / (size - 1)).ravel()
