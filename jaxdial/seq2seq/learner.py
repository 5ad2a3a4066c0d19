"""What the learners of sequence tasks share: their actor, validation and evaluation."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, Key, PyTree
from jaxdial.errors import UsageError
from jaxdial.negotiation.task import Negotiation
from jaxdial.seq2seq import presets
from jaxdial.seq2seq.corpus import Corpus, Pairs
from jaxdial.seq2seq.model import AttentionRNN, TokenValues
from jaxdial.seq2seq.policy import Seq2SeqPolicy
from jaxdial.settings import TUNED, fields_of, fixed, setting
from jaxdial.text.tokens import END, UNKNOWN
from jaxdial.text.trainer import Bucket, CorpusLearner, State, Weights
from jaxdial.text.vocabulary import SPECIALS, Codec, Vocabulary
from jaxdial.workarounds import random
from jaxdial.workarounds.jit import in_default_modes


class SequenceLearner(CorpusLearner):
    env: Corpus
    net: AttentionRNN = struct.field(pytree_node=False, default=TUNED)
    smoothing: float = setting(TUNED, "of the labels in the likelihood loss", low=0, high=1)

    # Validation and decoding
    validation_size: int = setting(2_000, "most pairs in such a try", low=1, static=True)
    beam: int = setting(TUNED, "hypotheses in the final evaluation", low=1, high=1024, static=True)
    bonus: float = setting(TUNED, "added to a hypothesis's log-probability for each token")

    is_final: bool = fixed(default=False, static=True)  # whether trials are the final evaluation

    method: ClassVar[str]  # its entry in `sequence_defaults`
    negotiating: ClassVar[Any] = None  # the same method for a negotiation, if there is one

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        if cls.negotiating and isinstance(args[0] if args else keywords.get("env"), Negotiation):
            return cls.negotiating(*args, **keywords)
        return super().__new__(cls, *args, **keywords)

    @property
    def critic_net(self) -> TokenValues | None:
        return None

    def merit(self, weights: Weights, pairs: Pairs) -> Array:
        """By which the best weights are chosen: the mean reward of greedy validation outputs."""
        inputs = pairs.source[: self.env.size("validation")]
        outputs = self._writer(weights).replace(beam=1).write(inputs)
        if len(inputs) < len(pairs.source):  # The other pairs are further references for these.
            outputs = outputs[(pairs.source[:, None] == inputs).all(-1).argmax(1)]
        return jax.vmap(self.env.output_score)(outputs, pairs.target).mean()

    def first_weights(self, key: Key) -> Weights:
        row = jnp.zeros((1, 1), jnp.int32)
        return {"actor": self.actor.init(key, row, row)}

    @property
    def actor(self) -> AttentionRNN:
        codec = self.env.codec
        return self.net.clone(source_size=len(codec.source), target_size=len(codec.target))

    def check(self) -> None:
        if not isinstance(self.net, AttentionRNN):
            raise UsageError(f"net must be an AttentionRNN, not {self.net!r:.60}")
        super().check()
        for split in dict.fromkeys(("validation", self.env.split)):
            self.env.warn_of_seen(split)

    def adopt(self, policy: Any) -> Weights:
        """The weights of a trained policy, carried over token by token."""
        if not isinstance(policy, Seq2SeqPolicy):
            kind = type(policy).__name__
            raise UsageError(f"the weights of start do not fit: a {kind} is no sequence model")
        require_same_units(policy.codec, self.env.codec)
        require_same_network("net", policy.net, self.actor)
        if policy.critic and self.critic_net:
            require_same_network("critic", policy.critic, self.critic_net)

        def shapes(codec: Codec) -> PyTree:
            learner = self.replace(env=self.env.replace(codec=codec))
            own = jax.eval_shape(lambda: learner.first_weights(random.key_of(0)))
            return {part: own[part] for part in own if part in policy.weights}

        weights = {part: policy.weights[part] for part in shapes(self.env.codec)}
        return by_token(weights, policy.codec, self.env.codec, shapes)

    def after(self, policies: Sequence[Any]) -> Self:
        """This learner going on from those policies, whose training inputs count as its own."""
        record = self.env.trained_on
        for earlier in {
            policy.trained_on for policy in policies if isinstance(policy, Seq2SeqPolicy)
        }:
            record |= self.env.met_by(earlier).trained_on
        learner = self.replace(env=self.env.replace(trained_on=record))
        learner.check()
        return learner

    def policy(self, state: State) -> Any:
        """A `Seq2SeqPolicy` with the best weights so far; before any validation, the latest."""
        return self._writer(self._kept(state))

    @in_default_modes
    def trial(self, key: Key, policy: Any, size: int) -> dict[str, Array]:
        """Greedy outputs for `size` validation inputs; finally, the beam's for a whole split."""
        if not self.is_final:
            policy, size = policy.replace(beam=1), min(size, self.env.size("validation"))
        rows = slice(self.test_size if self.is_final else size)
        return {"output": policy.write(self.env.batch(key, self._split, rows).source)}

    @property
    def test_size(self) -> int:
        return self.env.size(self.env.split)

    def held_out(self) -> Self:
        return self.replace(is_final=True)

    def score(self, outcomes: dict[str, np.ndarray]) -> dict[str, float]:
        # The key only draws the noise of spelling's inputs, which the score does not read.
        examples = self.env.examples(random.key_of(0), self._split, len(outcomes["output"]))
        outputs = list(map(self.env.codec.text, outcomes["output"], examples.inputs))
        return self.env.score(examples, outputs)

    @property
    def _split(self) -> str:
        return self.env.split if self.is_final else "validation"

    def _tuned(self) -> dict[str, Any]:
        if not isinstance(self.env, Corpus):
            raise UsageError(f"expected a corpus such as make('spelling'), not {self.env!r:.40}")
        return presets.tuned(self.method, self.env.kind)

    def _writer(self, weights: Weights) -> Seq2SeqPolicy:
        limits = self.env.input_limit, self.env.output_limit
        nets = self.actor, self.critic_net
        bonus: Any = jnp.float32(self.bonus)  # an array, as a checkpoint needs
        return Seq2SeqPolicy(
            weights, *nets, self.env.codec, *limits, self.beam, bonus, self.env.trained_on
        )

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> Pairs:
        batch = self.env.batch(key, "train", rows)
        return Pairs(batch.source[:, : bucket.source_width], batch.target[:, : bucket.target_width])

    def _validate(self, weights: Weights) -> Array:
        pairs = self.env.batch(random.key_of(0), "validation", slice(self.validation_size))
        return self.merit(weights, pairs)


# MERGED: A trained sequence model's weights, as the first weights of another run.

_SIDES = ("source", "target")


def require_same_units(old: Codec, new: Codec) -> None:
    for theirs, ours in ((old.source, new.source), (old.target, new.target)):
        if theirs.unit != ours.unit:
            raise UsageError(
                f"the weights of start do not fit: the tokens of start are {theirs.unit}, and this "
                f"task's are {ours.unit}"
            )


def require_same_network(name: str, theirs: Any, ours: Any) -> None:
    """Refuses a network that would compute something else from the same weights."""
    then = fields_of(theirs)
    for dotted, (_, value) in fields_of(ours).items():
        old, last = then.get(dotted, (None, value))[1], dotted.rpartition(".")[2]
        if last == "init_range":  # Embeddings are scaled up unless there is one.
            differs = bool(old) != bool(value)
        else:
            is_free = last == "dropout" or not isinstance(value, int | float | str)
            differs = not is_free and old != value
        if differs:
            full = f"{name}.{dotted}".replace(".rnn.", ".net.")
            raise UsageError(f"the weights of start do not fit: it has {full}={old}, not {value}")


def by_token(weights: PyTree, old: Codec, new: Codec, shapes: Callable[[Codec], PyTree]) -> PyTree:
    """`weights` for the vocabularies `new`. `shapes` gives their shapes for any vocabularies.

    A new source token is read as it was before, which is mostly as unknown. A new target token
    gets the mean of the others' weights, so its logit is never the highest until it is trained.
    """
    if old == new:
        return weights
    before = shapes(old)
    if jax.tree.map(np.shape, before) != jax.tree.map(np.shape, weights):
        raise UsageError("the weights of start do not fit: they are of another network")
    for side in _SIDES:
        theirs, ours = getattr(old, side), getattr(new, side)
        numbers = _numbers(theirs, ours, side)
        # The axes that run over a vocabulary are those that grow with it.
        longer = Vocabulary((*theirs.tokens, ""), theirs.unit)
        grown = shapes(Codec(**{s: longer if s == side else getattr(old, s) for s in _SIDES}))

        def moved(x: Any, a: Any, b: Any, numbers: np.ndarray = numbers) -> np.ndarray:
            x, shared = np.asarray(x), numbers[(numbers == END) | (numbers > UNKNOWN)]
            for axis in np.flatnonzero(np.not_equal(a.shape, b.shape)).tolist():
                mean = x.take(shared, axis).mean(axis, keepdims=True)
                x = np.concatenate([x, mean], axis).take(numbers, axis)
            return x

        weights = jax.tree.map(moved, weights, before, grown)
    return weights


def _numbers(old: Vocabulary, new: Vocabulary, side: str) -> np.ndarray:
    """The old number of each new token; -1 for a target token that has none."""
    known = {token: number for number, token in enumerate(old.tokens)}
    if side == "source":
        numbers = [known.get(t.lower() if old.lowercase else t, UNKNOWN) for t in new.tokens]
    else:
        numbers = [known.get(token, -1) for token in new.tokens]
    if max(numbers) < len(SPECIALS):
        raise UsageError(f"start was trained on another task: it knows none of these {side}s")
    return np.array(numbers)
