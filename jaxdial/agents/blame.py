"""Which actions a rating of a whole dialogue is about."""

import numpy as np
from scipy import optimize, special


def dislike(used: np.ndarray, success: np.ndarray) -> np.ndarray:
    """By how much using each action [A] lowers the log-odds of a success; zero without evidence.

    This is a logistic regression of ratings [D] on the actions used [D, A]. Its L1 penalty is two
    standard errors of a chance correlation. No action earns a bonus, as a policy would loop on it.
    """
    penalty = np.sqrt(len(success) * success.var())
    if not penalty:
        return np.zeros(used.shape[1], np.float32)
    features = np.column_stack([np.ones(len(used)), -1.0 * used])
    costs = np.append(0, np.full(used.shape[1], penalty))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        value = (np.logaddexp(0, logits) - success * logits).sum() + costs @ weights
        return value, (special.expit(logits) - success) @ features + costs

    bounds = [(None, None), *[(0, None)] * used.shape[1]]
    fit = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return fit.x[1:].astype(np.float32)


def shares(dislikes: np.ndarray) -> np.ndarray:
    """Each turn's part [T] in a failure, from 0 to 1, given the dislike of its action."""
    return np.exp(dislikes - dislikes.max())
