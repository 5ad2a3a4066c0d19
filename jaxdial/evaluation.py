"""Trying a policy on a task of any family."""

from typing import TYPE_CHECKING, Any, Literal, overload

from jaxdial.agents import datasets
from jaxdial.core import Env, Policy, Task, TextModel
from jaxdial.envs.base import as_dialogue
from jaxdial.errors import UsageError, whole_number
from jaxdial.settings import validated
from jaxdial.workarounds import random

if TYPE_CHECKING:
    import pandas as pd

MAX_EPISODES = 100_000_000


@overload
def evaluate(
    env: Task | Env,
    policy: Policy | TextModel,
    episodes: int = ...,
    seed: int = ...,
    *,
    per_episode: Literal[True],
) -> "pd.DataFrame": ...
@overload
def evaluate(
    env: Task | Env, policy: Policy | TextModel, episodes: int = ..., seed: int = ...
) -> dict[str, float]: ...
def evaluate(
    env: Task | Env,
    policy: Policy | TextModel,
    episodes: int = 10_000,
    seed: int = 0,
    *,
    per_episode: bool = False,
) -> "dict[str, float] | pd.DataFrame":
    """Scores a policy on fresh dialogues, or on the held-out inputs of a corpus.

    Args:
        env: a task from `make`, or an environment of your own.
        policy: such as `run.policy`. On a corpus, any function from a list of strings to a list
            of strings will do.
        episodes: the dialogues to play, or the most inputs to try.
        seed: one seed gives every policy the same goals, and more episodes extend the same list.
        per_episode: whether to give a table with a row for each episode instead.

    Returns:
        The mean of each metric `m`, and its standard error `m_se`. A negotiation's errors are
        clustered by scenario.

    Example:
        >>> env = jd.make("zodiac")
        >>> jd.evaluate(env, jd.rule_policy(env), episodes=100)["success"] > 0.8
        True
    """
    count, key = whole_number("episodes", episodes, high=MAX_EPISODES), random.key_of(seed)
    task = as_task(env)
    return (task.episodes if per_episode else task.evaluate)(policy, key, count)


def transcript(env: Task | Env, policy: Policy | TextModel, seed: int = 0, episode: int = 0) -> str:
    """One of the dialogues or examples of `evaluate`, as text.

    Args:
        env: a task from `make`, or an environment of your own.
        policy: as for `evaluate`.
        seed: the seed of that evaluation.
        episode: the row of its table, from 0.

    Example:
        >>> env = jd.make("zodiac")
        >>> text = jd.transcript(env, jd.rule_policy(env), episode=3)
    """
    key, number = random.key_of(seed), whole_number("episode", episode, low=0)
    return as_task(env).transcript(policy, key, number)


def collect(
    env: Task | Env, policy: Policy, episodes: int = 1_000, seed: int = 0
) -> datasets.Dataset:
    """Plays dialogues, and gives them whole, as padded arrays.

    Args:
        env: a dialogue task, or an environment of your own.
        policy: such as `run.policy`. To learn from a rule policy that speaks in full acts, as those
            of the slot-filling tasks do, give `env.teacher()`.
        episodes: how many.
        seed: they are the dialogues of `evaluate` with this seed.

    Example:
        >>> env = jd.make("zodiac")
        >>> data = jd.collect(env, jd.rule_policy(env), episodes=50)
        >>> learner = jd.Imitation(env, data=data[data.metrics["success"] == 1])
    """
    count, key = whole_number("episodes", episodes, high=10**6), random.key_of(seed)
    task: Any = as_task(env)
    return datasets.collected(as_dialogue(task).as_given, policy, key, count)


def rule_policy(env: Task | Env) -> Policy:
    """A task's handcrafted policy.

    Args:
        env: a dialogue task, or an environment of your own that has a `rule_policy()`.

    Example:
        >>> policy = jd.rule_policy(jd.make("zodiac"))
    """
    task = as_task(env)
    return _found(task.rule_policy(), task, "rule")


def random_policy(env: Task | Env) -> Policy:
    """The policy that picks uniformly among the legal actions.

    Args:
        env: a dialogue task, or an environment of your own.

    Example:
        >>> policy = jd.random_policy(jd.make("zodiac"))
    """
    task = as_task(env)
    return _found(task.random_policy(), task, "random")


def as_task(env: Task | Env) -> Task:
    """With its settings checked."""
    env = validated(env)
    return env if isinstance(env, Task) else as_dialogue(env)


def _found(policy: Policy | None, task: Task, kind: str) -> Policy:
    if policy is None:
        raise UsageError(f"{task.task} has no {kind} policy; use a trained one, from a run folder")
    return policy
