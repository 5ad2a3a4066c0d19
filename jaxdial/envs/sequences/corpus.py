"""A sequence task: pairs of texts in three splits, and the score of an output."""

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from jaxdial.core import Array, Key
from jaxdial.data import buckets
from jaxdial.data.buckets import Bucket
from jaxdial.data.provenance import Provenance
from jaxdial.data.vocabulary import Codec, Pair
from jaxdial.envs.sequences import metrics
from jaxdial.errors import UsageError
from jaxdial.ops import scores, tokens
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import Configurable, fixed, setting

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
    seen: str = setting(
        "skip",
        "what becomes of held-out inputs that the model was trained on",
        choices=("skip", "score"),
        static=True,
    )
    # Of the model that is scored. It is no part of what makes two experiments the same.
    trained_on: Provenance = fixed(default=Provenance(), static=True, compare=False)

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
        dice = np.random.default_rng(0)
        references = targets[dice.integers(len(targets), size=_PROBES)].astype(np.int32)
        references[:, -1] = tokens.END
        right = np.pad(references, ((0, 0), (0, SLACK - 1)))
        random = dice.integers(tokens.UNKNOWN, len(self.codec.target), right.shape, np.int32)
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
        summary = metrics.summarise(self.metric, outputs, examples.references)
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
