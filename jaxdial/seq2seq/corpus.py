"""What a model was trained on, so that it is not tested on the same inputs."""

import base64
import dataclasses
import functools
import hashlib
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from jaxdial.core import Array, Conversation, Key, Task, TextModel
from jaxdial.errors import UsageError, check_range
from jaxdial.seq2seq import scores
from jaxdial.settings import Configurable, fixed, override, setting, validated
from jaxdial.text import tokens
from jaxdial.text.trainer import Bucket, arrange
from jaxdial.text.vocabulary import Codec, Pair
from jaxdial.workarounds.jit import in_default_modes, jit_by_class

_HASH = np.dtype("<u8")


@dataclasses.dataclass(frozen=True, repr=False)
class Provenance:
    """The training inputs of a model and of the models that it started from."""

    hashes: bytes = b""  # sorted, eight bytes for each input
    # Fingerprints of further corpora, whose inputs the folders of version 0.1 do not list.
    unlisted: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # for training, validation and the test; "" for a drawn split

    @classmethod
    def of(cls, inputs: Iterable[str]) -> Self:
        return cls(np.unique(_hashed(inputs)).tobytes())

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        hashes = base64.b64decode(saved["hashes"])
        return cls(hashes, tuple(saved["unlisted"]), tuple(saved["files"]))

    def saved(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"hashes": base64.b64encode(self.hashes).decode()}

    def __repr__(self) -> str:
        return f"<Provenance of {len(self.hashes) // _HASH.itemsize:,} inputs>"

    def __or__(self, other: Self) -> Self:
        """The inputs of both, with the files of this one."""
        hashes = np.unique(np.frombuffer(self.hashes + other.hashes, _HASH)).tobytes()
        unlisted = tuple(sorted({*self.unlisted, *other.unlisted}))
        return dataclasses.replace(self, hashes=hashes, unlisted=unlisted)

    def holds(self, inputs: Iterable[str]) -> np.ndarray:
        """For each input, whether it was trained on."""
        return np.isin(_hashed(inputs), np.frombuffer(self.hashes, _HASH))


def _hashed(inputs: Iterable[str]) -> np.ndarray:
    texts = (unicodedata.normalize("NFC", text).encode(errors="surrogatepass") for text in inputs)
    return np.frombuffer(b"".join(hashlib.sha256(t).digest()[:8] for t in texts), _HASH)


# MERGED: A sequence task: pairs of texts in three splits, and the score of an output.

SLACK = 3  # tokens by which an output may outrun its reference
_PROBES = 128  # references against which a reward of one's own is tried


class Pairs(struct.PyTreeNode):
    source: Array  # [N, S]
    target: Array  # [N, T]

    @classmethod
    def of(cls, codec: Codec, pairs: Sequence[Pair]) -> Self:
        sources: Any = codec.source.encode(source for source, _ in pairs)
        return cls(sources, codec.targets(pairs))  # type: ignore[arg-type]

    def __getitem__(self, rows: Any) -> Self:
        return jax.tree.map(lambda x: x[rows], self)


@dataclasses.dataclass(frozen=True)
class Texts:
    """A held-out split on the host. Its first pairs on the device hold these inputs, in order."""

    inputs: tuple[str, ...]
    references: tuple[tuple[str, ...], ...]


class Corpus(Task, Configurable):
    """Training pairs, and validation and test inputs with all of their references.

    `reward` names what `ActorCritic` and `Reinforce` maximise, or is a JAX function
    `(output, reference) -> score` of two rows of token numbers, both padded with zeros.
    """

    task: str = fixed(static=True)
    codec: Codec = fixed(static=True)
    metric: scores.Metric = fixed(static=True)
    pairs: dict[str, Pairs] = fixed()  # by split
    texts: tuple[Texts, Texts] = fixed(static=True)  # for validation and test
    train_buckets: tuple[Bucket, ...] = fixed(static=True)
    longest_input: int = fixed(static=True)  # that a trained model accepts, in tokens

    reward: str | scores.Score = setting(
        "bleu", "a name, or a function of your own", choices=tuple(scores.NAMED), static=True
    )
    split: str = setting(
        "test", "of the final evaluation", choices=("test", "validation"), static=True
    )
    seen: str = setting(
        "skip",
        "what becomes of held-out inputs that the model was trained on",
        choices=("skip", "score"),
        static=True,
    )
    # Of the model that is scored. It is no part of what makes two experiments the same.
    trained_on: Provenance = fixed(default=Provenance(), static=True, compare=False)

    episode_name: ClassVar[str] = "examples"
    benchmarks: ClassVar[tuple[str, ...]] = ("greedy", "beam")

    def evaluate(self, policy: TextModel, key: Key, count: int) -> dict[str, float]:
        return _evaluate(self, policy, key, count)

    def episodes(self, policy: TextModel, key: Key, count: int) -> "pd.DataFrame":
        return _table(self, policy, key, count)

    def transcript(self, policy: TextModel, key: Key, episode: int) -> str:
        return _transcript(self, policy, key, episode)

    def facing(self, policy: Any) -> Any:
        return _met(self, policy)

    def episode_count(self, asked: int) -> int:
        return min(asked, self.size(self.split))

    def with_settings(
        self, settings: Mapping[str, Any], meets_person: bool = False
    ) -> tuple[Self, dict[str, Any]]:
        """A chat uses none of a corpus's settings."""
        return (self, dict(settings)) if meets_person else super().with_settings(settings)

    def player(
        self,
        policy: Any,
        settings: Mapping[str, Any],
        planner: str | None = None,
        preset: str = "tuned",
        meets_person: bool = False,
    ) -> Any:
        return validated(override(super().player(policy, {}, planner, preset), settings))

    def chat(self, policy: Any, seed: int | None) -> Conversation:
        return _Writing(policy)

    @classmethod
    def of(
        cls, task: str, codec: Codec, splits: Mapping[str, Sequence[Pair]], **fields: Any
    ) -> Self:
        train = Pairs.of(codec, splits["train"])
        lengths = [(side != tokens.END).sum(1) + 1 for side in (train.source, train.target)]
        order, train_buckets = arrange(np.stack(lengths, 1))
        pairs, texts = {"train": train[order]}, []
        for split in ("validation", "test"):
            grouped: dict[str, list[str]] = {}
            for source, target in splits[split]:
                grouped.setdefault(source, []).append(target)
            texts.append(Texts(tuple(grouped), tuple(map(tuple, grouped.values()))))
            # Every input's first reference, then every second one, and so on.
            ranked = [(n, (s, t)) for s in grouped for n, t in enumerate(grouped[s])]
            pairs[split] = Pairs.of(codec, [pair for _, pair in sorted(ranked, key=lambda r: r[0])])
        return cls(
            task=task,
            codec=codec,
            pairs=jax.device_put(pairs),
            texts=tuple(texts),  # type: ignore[arg-type]
            train_buckets=train_buckets,
            trained_on=Provenance.of(source for source, _ in splits["train"]),
            **fields,
        )

    def __repr__(self) -> str:
        sizes = (f"{len(pairs.source):,} {split}" for split, pairs in self.pairs.items())
        return f"<Corpus {self.task}: {', '.join(sizes)} pairs>"

    @property
    def kind(self) -> str:
        """Chooses the learners' defaults."""
        return self.task

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return self.train_buckets

    @property
    def input_limit(self) -> int:
        return self.longest_input

    @property
    def output_limit(self) -> int:
        return self.buckets[-1].target_width + SLACK

    @property
    def fingerprint(self) -> str:
        """Of its vocabularies in their order and of its lengths, which any run folder holds."""
        parts = self.codec.source.tokens, self.codec.target.tokens, self.buckets
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def met_by(self, model: Provenance) -> Self:
        """This corpus for scoring a model that was trained on these inputs."""
        if model.unlisted:  # Our own training inputs are the best guess at those.
            others = tuple(corpus for corpus in model.unlisted if corpus != self.fingerprint)
            model = dataclasses.replace(model, unlisted=others) | self.trained_on
        return self.replace(trained_on=model)

    def warn_of_seen(self, split: str) -> None:
        """Says which inputs of a held-out split are skipped, or refuses if that is all of them."""
        count = len(self.texts[split == "test"].inputs)
        if not count or self.seen == "score":
            return
        if skipped := count - self.size(split):
            warnings.warn(
                f"{self.task}: {skipped:,} of the {count:,} {split} inputs are left out, since the "
                "model is trained on them; seen=score keeps them",
                stacklevel=1,
            )
        if self.trained_on.unlisted:
            warnings.warn(
                f"{self.task}: it cannot be known whether the model was trained on these {split} "
                "inputs, since it comes from a folder of version 0.1 that had other data",
                stacklevel=1,
            )

    def warn_of_constant_reward(self) -> None:
        """Tries a reward of one's own on right, wrong, shortened and random outputs."""
        if isinstance(self.reward, str) or not self.pairs:
            return
        targets = np.asarray(self.pairs["train"].target)[:, : self.output_limit - SLACK]
        rng = np.random.default_rng(0)
        references = targets[rng.integers(len(targets), size=_PROBES)].astype(np.int32)
        references[:, -1] = tokens.END
        right = np.pad(references, ((0, 0), (0, SLACK - 1)))
        random = rng.integers(tokens.UNKNOWN, len(self.codec.target), right.shape, np.int32)
        cut = np.arange(right.shape[1]) < np.arange(_PROBES)[:, None] % right.shape[1]
        outputs = [right, np.roll(right, 1, 0), right * cut, random * cut]
        rewards = _own_rewards(self, np.vstack(outputs), np.tile(references, (4, 1)))
        if not (np.ptp(np.reshape(rewards, (4, -1)), axis=0) > 0).any():
            warnings.warn(
                "reward gives right, wrong and random outputs the same score, so nothing can be "
                "learnt from it; it gets two rows of token numbers, padded with zeros",
                stacklevel=1,
            )

    def check(self) -> None:
        if isinstance(self.reward, str):
            return
        if not callable(self.reward):
            raise UsageError(f"reward must be a name or a function, not {self.reward!r:.40}")
        rows = [jax.ShapeDtypeStruct((width,), jnp.int32) for width in (2 + SLACK, 2)]
        try:
            shape = getattr(jax.eval_shape(self.reward, *rows), "shape", None)
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"reward must be a JAX function of two rows: {cause}") from error
        if shape != ():
            raise UsageError("reward must return one number for an output and its reference")

    def batch(self, key: Key, split: str, rows: Array | slice) -> Pairs:
        pairs = self.pairs[split]
        if split != "train" and (kept := self._held_out(split)[1]) is not None:
            pairs = pairs[kept]
        return jax.tree.map(lambda x: x.astype(jnp.int32), pairs[rows])

    def output_score(self, output: Array, reference: Array) -> Array:
        return self._prefix_scores(output, reference)[tokens.length(output)]

    def rewards(self, output: Array, live: Array, reference: Array, shaping: str) -> Array:
        """[T], for an output whose steps are `live` up to its end or to where it was cut off."""
        prefixes = self._prefix_scores(output, reference)
        score = prefixes[jnp.minimum(tokens.length(output), live.sum())]
        if shaping == "lenient" and isinstance(self.reward, str):
            prefixes = scores.NAMED[self.reward](output, reference, lenient=True)
        elif shaping == "none":
            prefixes = jnp.full_like(prefixes, prefixes[0])
        return scores.rewards(prefixes, score, live)

    def size(self, split: str) -> int:
        """The distinct inputs of a held-out split."""
        return len(self._held_out(split)[0].inputs)

    def examples(self, key: Key, split: str, count: int) -> Texts:
        """The first inputs of a held-out split, with their references."""
        texts = self._held_out(split)[0]
        return Texts(texts.inputs[:count], texts.references[:count])

    def score(self, examples: Texts, outputs: Sequence[str]) -> dict[str, float]:
        """The task's metric, and the mean of a `reward` of one's own against first references."""
        summary = scores.summarise(self.metric, outputs, examples.references)
        if not isinstance(self.reward, str):
            sides = outputs, [references[0] for references in examples.references]
            rows = (self.codec.targets(zip(examples.inputs, s, strict=True)) for s in sides)
            rewards = np.asarray(_own_rewards(self, *map(np.int32, rows)))
            error = rewards.std(ddof=1) / len(rewards) ** 0.5 if len(rewards) > 1 else np.nan
            summary |= {"reward": float(rewards.mean()), "reward_se": float(error)}
        return summary

    def _held_out(self, split: str) -> tuple[Texts, np.ndarray | None]:
        texts = self.texts[split == "test"]
        if self.seen == "score" or not texts.inputs:
            return texts, None
        unseen, rows = _unseen(texts, self.trained_on)
        if not unseen.inputs:
            raise UsageError(
                f"the model is trained on every {split} input of {self.task}; name other pairs "
                f"with {split}=PATH, or set seen=score"
            )
        return unseen, rows

    def _prefix_scores(self, output: Array, reference: Array) -> Array:
        if isinstance(self.reward, str):
            return scores.NAMED[self.reward](output, reference)
        return scores.of_prefixes(self.reward)(output, reference)


@functools.lru_cache(maxsize=8)
def _unseen(texts: Texts, trained_on: Provenance) -> tuple[Texts, np.ndarray | None]:
    """The inputs that were not trained on, and the rows of their pairs unless that is all."""
    is_new = ~trained_on.holds(texts.inputs)
    if is_new.all():
        return texts, None
    counts = np.array([len(references) for references in texts.references])
    _, owners = np.nonzero(np.arange(counts.max())[:, None] < counts)  # as `Corpus.of` ranks them
    kept = np.flatnonzero(is_new)
    unseen = Texts(tuple(texts.inputs[n] for n in kept), tuple(texts.references[n] for n in kept))
    return unseen, np.flatnonzero(is_new[owners]).astype(np.int32)


@jit_by_class
@in_default_modes
def _own_rewards(corpus: Any, outputs: ArrayLike, references: ArrayLike) -> Array:
    return jax.vmap(corpus.reward)(outputs, references).astype(jnp.float32)


# MERGED: Trying a model, which is any function from strings to strings, on a corpus.

if TYPE_CHECKING:
    import pandas as pd

    pass


def _evaluate(corpus: "Corpus", model: Any, key: Key, count: int) -> dict[str, float]:
    examples = _examples(corpus, model, key, count)
    return corpus.score(examples, _outputs(model, examples.inputs))


def _table(corpus: "Corpus", model: Any, key: Key, count: int) -> "pd.DataFrame":
    """A row per input, with its output and the metric of that output alone."""
    import pandas as pd

    examples = _examples(corpus, model, key, count)
    outputs = _outputs(model, examples.inputs)
    scores = map(corpus.metric.of_totals, corpus.metric.statistics(outputs, examples.references))
    columns = {"input": examples.inputs, "output": outputs, "references": examples.references}
    return pd.DataFrame(columns | {corpus.metric.name: list(scores)}).rename_axis("episode")


def _transcript(corpus: "Corpus", model: Any, key: Key, episode: int) -> str:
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


def _outputs(model: TextModel, inputs: Sequence[str]) -> list[str]:
    if isinstance(model, type) or not callable(model):
        raise UsageError(f"a sequence task needs a model of texts, not {model!r:.40}")
    write = getattr(model, "outputs", model) if _has_provenance(model) else model
    outputs = list(write(list(inputs)))
    if len(outputs) != len(inputs) or not all(isinstance(text, str) for text in outputs):
        raise UsageError("a model of texts takes a list of strings and returns a string for each")
    return outputs


class _Writing:
    """Each line is an input of its own."""

    opening, is_over = "", False

    def __init__(self, writer: Callable[[str], str]) -> None:
        self._writer = writer

    def reply(self, line: str) -> str:
        return self._writer(line.strip()) if line.strip() else ""
