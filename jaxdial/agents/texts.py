"""Trying a model, which is any function from strings to strings, on a corpus."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from jaxdial.core import Key
from jaxdial.data.provenance import Provenance
from jaxdial.errors import UsageError, check_range
from jaxdial.settings import validated

if TYPE_CHECKING:
    import pandas as pd

    from jaxdial.envs.sequences.corpus import Corpus, Texts

Model = Callable[[list[str]], Sequence[str]]


def is_corpus(task: Any) -> "TypeGuard[Corpus]":
    return _has_provenance(task) and hasattr(task, "examples")


def evaluate(corpus: "Corpus", model: Any, key: Key, count: int) -> dict[str, float]:
    examples = _examples(corpus, model, key, count)
    return corpus.score(examples, _outputs(model, examples.inputs))


def table(corpus: "Corpus", model: Any, key: Key, count: int) -> "pd.DataFrame":
    """A row per input, with its output and the metric of that output alone."""
    import pandas as pd

    examples = _examples(corpus, model, key, count)
    outputs = _outputs(model, examples.inputs)
    scores = map(corpus.metric.of_totals, corpus.metric.statistics(outputs, examples.references))
    columns = {"input": examples.inputs, "output": outputs, "references": examples.references}
    return pd.DataFrame(columns | {corpus.metric.name: list(scores)}).rename_axis("episode")


def transcript(corpus: "Corpus", model: Any, key: Key, episode: int) -> str:
    examples = _met(corpus, model).examples(key, corpus.split, episode + 1)
    if len(examples.inputs) > 1:  # With a single test input, every episode is that one.
        check_range("episode", episode, 0, len(examples.inputs) - 1)
    source, (first, *others) = examples.inputs[-1], examples.references[-1]
    (output,) = _outputs(model, [source])
    more = f" (and {len(others)} more)" if others else ""
    return f"input:     {source}\noutput:    {output}\nreference: {first}{more}"


def _has_provenance(owner: Any) -> bool:
    return isinstance(getattr(owner, "trained_on", None), Provenance)


def _met(corpus: "Corpus", model: Any) -> "Corpus":
    """A model that does not say what it was trained on is taken to be trained on this corpus."""
    return validated(corpus.met_by(model.trained_on) if _has_provenance(model) else corpus)


def _examples(corpus: "Corpus", model: Any, key: Key, count: int) -> "Texts":
    corpus = _met(corpus, model)
    corpus.warn_of_seen(corpus.split)
    return corpus.examples(key, corpus.split, count)


def _outputs(model: Model, inputs: Sequence[str]) -> list[str]:
    if isinstance(model, type) or not callable(model):
        raise UsageError(f"a sequence task needs a model of texts, not {model!r:.40}")
    write = getattr(model, "outputs", model) if _has_provenance(model) else model
    outputs = list(write(list(inputs)))
    if len(outputs) != len(inputs) or not all(isinstance(text, str) for text in outputs):
        raise UsageError("a model of texts takes a list of strings and returns a string for each")
    return outputs
