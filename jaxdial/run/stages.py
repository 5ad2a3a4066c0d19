"""The stages that come before a learner, as further variants of its sweep."""

import collections
import dataclasses
import json
from collections.abc import Sequence

from jaxdial.core import Learner, Stage
from jaxdial.errors import UsageError, whole_number
from jaxdial.run.fingerprint import computes_alike
from jaxdial.run.grid import Variant
from jaxdial.settings import validated


def stages_of(learner: Learner, started: bool) -> list[Stage]:
    """The learner's earlier stages, checked. Those with no budget are left out."""
    stages = list(learner.stages(started)) if hasattr(learner, "stages") else []
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
        raise UsageError(f"each stage needs a name of its own, not {names}")
    budgets = [whole_number(f"the budget of stage {s.name!r}", s.budget, low=0) for s in stages]
    return [
        Stage(stage.name, validated(stage.learner), budget)
        for stage, budget in zip(stages, budgets, strict=True)
        if budget
    ]


def with_stages(settings: Sequence[Variant], started: bool) -> list[Variant]:
    """`settings`, then their earlier stages. Stages that compute the same throughout are shared."""
    variants = list(settings)
    alike: dict[str, list[int]] = collections.defaultdict(list)  # numbers, by description
    for place, setting in enumerate(settings):
        before: tuple[int, ...] = ()
        for stage in stages_of(setting.learner, started):
            variant = Variant({}, stage.learner, stage.name, stage.budget, before)
            numbers = alike[json.dumps([before, stage.name, stage.budget, variant.description])]
            same = (n for n in numbers if computes_alike(variants[n].learner, stage.learner))
            if (number := next(same, None)) is None:
                numbers.append(number := len(variants))
                variants.append(variant)
            before += (number,)
        variants[place] = dataclasses.replace(setting, before=before)
    return variants
