"""A sequence task: pairs of texts in three splits, and the score of an output."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key
from jaxdial.data import buckets
from jaxdial.data.buckets import Bucket
from jaxdial.data.vocabulary import Codec, Pair
from jaxdial.envs.sequences import metrics
from jaxdial.errors import UsageError
from jaxdial.ops import scores, tokens
from jaxdial.settings import Configurable, fixed, setting

SLACK = 3  # tokens by which an output may outrun its reference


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


class Corpus(Configurable):
    """Training pairs, and validation and test inputs with all of their references.

    `reward` names what `ActorCritic` and `Reinforce` maximise, or is a JAX function
    `(output, reference) -> score` of two rows of token numbers, both padded with zeros.
    """

    task: str = fixed(static=True)
    codec: Codec = fixed(static=True)
    metric: metrics.Metric = fixed(static=True)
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

    @classmethod
    def of(
        cls, task: str, codec: Codec, splits: Mapping[str, Sequence[Pair]], **fields: Any
    ) -> Self:
        train = Pairs.of(codec, splits["train"])
        lengths = [(side != tokens.END).sum(1) + 1 for side in (train.source, train.target)]
        order, train_buckets = buckets.arrange(np.stack(lengths, 1))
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
        return jax.tree.map(lambda x: x.astype(jnp.int32), self.pairs[split][rows])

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
        return len(self.texts[split == "test"].inputs)

    def examples(self, key: Key, split: str, count: int) -> Texts:
        """The first inputs of a held-out split, with their references."""
        texts = self.texts[split == "test"]
        return Texts(texts.inputs[:count], texts.references[:count])

    def score(self, examples: Texts, outputs: Sequence[str]) -> dict[str, float]:
        """The task's metric, and the mean of a `reward` of one's own against first references."""
        summary = metrics.summarise(self.metric, outputs, examples.references)
        if not isinstance(self.reward, str):
            sides = outputs, [references[0] for references in examples.references]
            rows = (self.codec.targets(zip(examples.inputs, s, strict=True)) for s in sides)
            rewards = np.asarray(jax.vmap(self.reward)(*(jnp.int32(row) for row in rows)))
            error = rewards.std(ddof=1) / len(rewards) ** 0.5 if len(rewards) > 1 else np.nan
            summary |= {"reward": float(rewards.mean()), "reward_se": float(error)}
        return summary

    def _prefix_scores(self, output: Array, reference: Array) -> Array:
        if isinstance(self.reward, str):
            return scores.NAMED[self.reward](output, reference)
        return scores.of_prefixes(self.reward)(output, reference)
