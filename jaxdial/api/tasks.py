"""Tasks by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxdial.core import Env
from jaxdial.data import movie
from jaxdial.envs.movie.env import Movie
from jaxdial.envs.zodiac import Zodiac
from jaxdial.errors import unknown
from jaxdial.settings import override, validated


@dataclasses.dataclass(frozen=True)
class Task:
    about: str
    build: Callable[[], Env]
    data: str | None = None  # what to download, unless it is built in
    learners: tuple[str, ...] = ("dqn",)  # the first is the default


TASKS = {
    "zodiac": Task("collect two zodiac signs and analyse them", Zodiac),
    "movie": Task("TC-Bot's movie-ticket booking", lambda: Movie(movie.load()), data="movie"),
}


def find(task: str) -> Task:
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    return TASKS[task]


def make(task: str, **settings: Any) -> Env:
    """The environment of a task, such as `make("movie", slot_error=0.2)`."""
    return validated(override(find(task).build(), settings))
