"""First weights from earlier runs."""

from typing import Any

import jax
import numpy as np

from jaxdial.core import Learner, PyTree
from jaxdial.errors import UsageError
from jaxdial.run.programs import policy_shapes
from jaxdial.run.results import Results, Run


def first_policy(start: Results | Run | None, seed: int) -> Any:
    """The policy of `start` that the runs with this seed begin from."""
    if start is None:
        return None
    if not isinstance(start, Results | Run):
        raise UsageError(f"start takes a run or results, such as jd.load(folder), not {start!r}")
    runs = [start] if isinstance(start, Run) else list(start)
    matches: list[Any] = runs if len(runs) == 1 else [run for run in runs if run.seed == seed]
    if len(matches) != 1:
        raise UsageError(f"start needs one run with seed {seed}, but has {len(matches)}")
    if not matches[0].metrics:
        raise UsageError(f"run {matches[0].index} of start is not finished; resume it first")
    return matches[0].policy


def first_weights(learner: Learner, first_stage: Learner, policy: Any) -> PyTree:
    """What the `init` of a learner's first stage gets, for the run to begin as `policy`."""
    weights = learner.adopt(policy) if hasattr(learner, "adopt") else policy.weights
    judge = learner if hasattr(learner, "accepts") else first_stage
    if hasattr(judge, "accepts"):
        fits = judge.accepts(weights)
    else:
        shapes = (jax.tree.map(np.shape, each) for each in (policy_shapes(judge).weights, weights))
        fits = next(shapes) == next(shapes)
    if not fits:
        raise UsageError("the weights of start do not fit: they are of another network or task")
    return weights
