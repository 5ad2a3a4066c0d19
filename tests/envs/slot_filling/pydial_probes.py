"""Policies over summary actions that both simulators can play. Runs under Python 2 and 3."""

import numpy as np


def weights(policy, names, mask, turn):
    """The odds of each action, for one action mask [A] or many [B, A]."""
    slots, names = (len(names) - 7) // 3, np.array(names)
    if policy == "random":
        return 1.0 * mask
    if policy == "eager":  # Random, but it informs far more often.
        by_verb = {"inform": 3 * slots, "reqmore": slots, "request": 3}
        return 1.0 * mask * [by_verb.get(name.split("_")[0], 1) for name in names]
    if policy == "priority":  # Informs when it may, and otherwise asks about each slot in turn.
        order = [names[3 * (turn % slots)], "inform", "inform_alternatives", "inform_byname"]
        ranks = mask * sum((1 + rank) * (names == name) for rank, name in enumerate(order))
        return 1.0 * (ranks == ranks.max(-1, keepdims=True))
    assert policy == "script", policy  # Goes round a list, whatever the mask says.
    script = [names[0], names[3], names[6], "inform", "inform_byname", names[4]]
    script += ["inform_alternatives", "inform_byname", "reqmore", names[8]]
    return np.ones(mask.shape) * (names == script[turn % len(script)])
