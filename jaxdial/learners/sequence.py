"""What the learners of sequence tasks share: their actor, validation and evaluation."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.agents.writer import Writer
from jaxdial.core import Array, Key, PyTree
from jaxdial.data.buckets import Bucket
from jaxdial.data.vocabulary import Codec
from jaxdial.envs.negotiation.env import Negotiation
from jaxdial.envs.sequences.corpus import Corpus, Pairs
from jaxdial.errors import UsageError
from jaxdial.learners import adoption, sequence_defaults
from jaxdial.learners.descent import CorpusLearner, State, Weights
from jaxdial.nets.critic import TokenValues
from jaxdial.nets.rnn import AttentionRNN
from jaxdial.ops import draws
from jaxdial.ops.modes import in_default_modes
from jaxdial.settings import fixed, setting


class SequenceLearner(CorpusLearner):
    env: Corpus
    net: AttentionRNN = struct.field(pytree_node=False, default=None)
    smoothing: float = setting(None, "of the labels in the likelihood loss", low=0, high=1)

    # Validation and decoding
    validation_size: int = setting(2_000, "most pairs in such a try", low=1, static=True)
    beam: int = setting(None, "hypotheses in the final evaluation", low=1, high=1024, static=True)
    bonus: float = setting(None, "added to a hypothesis's log-probability for each token")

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
        if not isinstance(policy, Writer):
            kind = type(policy).__name__
            raise UsageError(f"the weights of start do not fit: a {kind} is no sequence model")
        adoption.require_same_units(policy.codec, self.env.codec)
        adoption.require_same_network("net", policy.net, self.actor)
        if policy.critic and self.critic_net:
            adoption.require_same_network("critic", policy.critic, self.critic_net)

        def shapes(codec: Codec) -> PyTree:
            learner = self.replace(env=self.env.replace(codec=codec))
            own = jax.eval_shape(lambda: learner.first_weights(draws.key_of(0)))
            return {part: own[part] for part in own if part in policy.weights}

        weights = {part: policy.weights[part] for part in shapes(self.env.codec)}
        return adoption.by_token(weights, policy.codec, self.env.codec, shapes)

    def after(self, policies: Sequence[Any]) -> Self:
        """This learner going on from those policies, whose training inputs count as its own."""
        record = self.env.trained_on
        for earlier in {policy.trained_on for policy in policies if isinstance(policy, Writer)}:
            record |= self.env.met_by(earlier).trained_on
        learner = self.replace(env=self.env.replace(trained_on=record))
        learner.check()
        return learner

    def policy(self, state: State) -> Any:
        """A `Writer` with the best weights so far; before any validation, the latest."""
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
        examples = self.env.examples(draws.key_of(0), self._split, len(outcomes["output"]))
        outputs = list(map(self.env.codec.text, outcomes["output"], examples.inputs))
        return self.env.score(examples, outputs)

    @property
    def _split(self) -> str:
        return self.env.split if self.is_final else "validation"

    def _tuned(self) -> dict[str, Any]:
        if not isinstance(self.env, Corpus):
            raise UsageError(f"expected a corpus such as make('spelling'), not {self.env!r:.40}")
        return sequence_defaults.tuned(self.method, self.env.kind)

    def _writer(self, weights: Weights) -> Writer:
        limits = self.env.input_limit, self.env.output_limit
        nets = self.actor, self.critic_net
        bonus: Any = jnp.float32(self.bonus)  # an array, as a checkpoint needs
        return Writer(
            weights, *nets, self.env.codec, *limits, self.beam, bonus, self.env.trained_on
        )

    def _batch(self, key: Key, bucket: Bucket, rows: Array) -> Pairs:
        batch = self.env.batch(key, "train", rows)
        return Pairs(batch.source[:, : bucket.source_width], batch.target[:, : bucket.target_width])

    def _validate(self, weights: Weights) -> Array:
        pairs = self.env.batch(draws.key_of(0), "validation", slice(self.validation_size))
        return self.merit(weights, pairs)
