"""The policy of a sequence task: a trained model that turns strings into strings."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxdial.core import Array, PyTree
from jaxdial.data.provenance import Provenance
from jaxdial.data.vocabulary import Codec
from jaxdial.errors import UsageError
from jaxdial.nets.critic import TokenValues
from jaxdial.nets.rnn import AttentionRNN, Carry, Memory
from jaxdial.ops import decoding, tokens
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import fixed, setting, validated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIDE_BY_SIDE = 128  # hypotheses, which bounds the memory of decoding


class Writer(struct.PyTreeNode):
    """Call it with a string or a list of them. `replace(beam=1)` gives greedy decoding."""

    weights: dict[str, PyTree] = fixed()  # "actor", and "critic" or "baseline" if it had one
    net: AttentionRNN = fixed(static=True)
    critic: TokenValues | None = fixed(static=True)
    codec: Codec = fixed(static=True)
    input_limit: int = fixed(static=True)
    output_limit: int = fixed(static=True)
    beam: int = setting(1, "hypotheses kept", low=1, high=1024, static=True)
    bonus: float = setting(0.0, "added to a hypothesis's log-probability for each token")
    trained_on: Provenance = fixed(default=Provenance(), static=True, compare=False)

    @overload
    def __call__(self, text: str) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, text: Iterable[str]) -> list[str]: ...
    def __call__(self, text: Any) -> Any:
        if isinstance(text, str) or not isinstance(text, Iterable):
            return self([text])[0]
        outputs = self.outputs(texts := list(text))
        self.codec.source.warn_of_unknown(*texts)
        return outputs

    def outputs(self, texts: list[str]) -> list[str]:
        """As a call, but with no warning of unknown words, which any test split has."""
        if not texts:
            return []
        outputs = jax.device_get(_write(validated(self), self._encoded(texts)))
        return list(map(self.codec.text, outputs, texts))

    @in_default_modes
    def write(self, sources: Array) -> Array:
        """The outputs [N, output_limit] for sources [N, S], on the device."""
        apply: Any = functools.partial(self.net.apply, self.weights["actor"])
        # A person is better served by the next best word than by a mark for an unknown one.
        banned = [
            tokens.START,
            *([tokens.UNKNOWN] if self.codec.target.unit != "characters" else []),
        ]

        def one(memory: Memory) -> Array:
            def step(carry: Carry, token: Array) -> tuple[Carry, Array]:
                carry, logits = apply(memory, carry, token, method="step")
                return carry, logits.at[jnp.array(banned)].set(-jnp.inf)

            start = apply(memory, method="begin")
            return decoding.beam(step, start, self.output_limit, self.beam, bonus=self.bonus)

        count = len(sources)
        groups = -(-count * self.beam // max(SIDE_BY_SIDE, self.beam))
        padded = jnp.pad(sources, ((0, -count % groups), (0, 0)), constant_values=tokens.END)
        outputs = jax.lax.map(
            lambda group: jax.vmap(one)(apply(group, method="encode")),
            padded.reshape(groups, -1, sources.shape[1]),
        )
        return jax.lax.collapse(outputs, 0, 2)[:count]

    def values(self, source: str, reference: str) -> tuple[np.ndarray, np.ndarray]:
        """The output [T] for `source` up to its end, and the critic's values [T, V] along it."""
        if self.critic is None:
            raise UsageError("this policy has no critic; train it with actor-critic")
        row = self._encoded([source])
        self.codec.source.warn_of_unknown(source)
        output = _write(self, row)
        values = _values(self, row, jnp.int32(self.codec.targets([(source, reference)])), output)
        live = np.asarray(tokens.live(output[0]))
        return np.asarray(output[0])[live], np.asarray(values[0])[live]

    def plot_values(
        self, source: str, reference: str, top: int = 3, ax: "Axes | None" = None
    ) -> "Axes":
        """The tokens that the critic values most at each step of the output for `source`."""
        from jaxdial.agents import value_plot

        ax = value_plot.draw(*self.values(source, reference), self.codec.target.tokens, top, ax)
        ax.set_title(f"input: {source}\nreference: {reference}", loc="left", parse_math=False)
        return ax

    def _encoded(self, texts: list[str]) -> Array:
        for text in texts:
            if not isinstance(text, str):
                raise UsageError(f"a sequence model takes strings, not {text!r:.40}")
            if (size := len(self.codec.source.split(text))) > self.input_limit:
                raise UsageError(
                    f"{text[:30]!r} starts an input of {size:,} {self.codec.source.unit}; "
                    f"this model takes at most {self.input_limit}"
                )
            if not size and self.codec.source.unit == "slots":
                raise UsageError(f"expected slots such as name[Aromi], not {text[:30]!r}")
        rows = self.codec.source.encode(texts)
        # Rounding the width up lets most lines of a chat share a compiled program.
        width = min(-(-rows.shape[1] // 32) * 32, self.input_limit + 1)
        return jnp.asarray(np.pad(rows, ((0, 0), (0, width - rows.shape[1]))), jnp.int32)


_write = jit_by_class(Writer.write)


@jit_by_class
@in_default_modes
def _values(writer: Writer, source: Array, reference: Array, output: Array) -> Array:
    assert writer.critic
    actor: Any = writer.net.apply(writer.weights["actor"], source, output)
    return jnp.asarray(
        writer.critic.apply(writer.weights["critic"], reference, output, actor.carries)
    )
