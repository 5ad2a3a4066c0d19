"""The compiled side of a sweep: start, advance and evaluate a batch of runs.

Keys derive from seed, purpose and step alone, so neither chunking, evaluating, resuming nor
its neighbours change a run.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdial.core import Array, Key, Learner, Metrics, PolicyDefaults, PyTree, T, with_defaults
from jaxdial.workarounds import gpu, jit, random
from jaxdial.workarounds.jit import Structure, jit_by_class

INIT, UPDATE, VALIDATION, TEST = range(4)  # the purposes of keys
# XLA keeps to 256 bits unless told. With 512, DQN's gradient step is 1.06 times as fast.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_BY_RUN, _WHOLE = PartitionSpec("runs"), PartitionSpec()


class Seed(struct.PyTreeNode):
    number: Array | np.uint32
    offset: Array | np.uint32  # of the purposes: 0 for the last stage

    @classmethod
    def of(cls, number: int, stage: str | None) -> Self:
        offset = 0 if stage is None else 4 * (1 + zlib.crc32(stage.encode()) % 2**28)
        return cls(np.uint32(number), np.uint32(offset))


def _key(seed: Seed, purpose: Array | int, step: Array | int = 0) -> Key:
    # The high bit keeps these apart from the dialogues of `evaluate` with the same seed.
    stream = jnp.uint32(2**31) + seed.offset + jnp.uint32(purpose)
    return random.fold_in(random.fold_in(random.key_from(seed.number), stream), step)


def program_of(learner: PyTree) -> Any:
    """Equal for learners that share a compiled program."""
    leaves = map(_strong, jax.tree.leaves(learner))
    return Structure.of(learner), tuple((x.shape, jnp.result_type(x)) for x in leaves)


def as_arrays(learner: T) -> T:
    """A learner as compiled programs get it."""
    return jax.tree.map(_strong, learner)


def swept_leaves(learners: Sequence[Learner]) -> set[int]:
    """The positions of the leaves in which learners of one program differ."""
    columns = enumerate(zip(*map(jax.tree.leaves, learners), strict=True))
    return {i for i, xs in columns if not all(x is xs[0] or np.array_equal(x, xs[0]) for x in xs)}


def nbytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def mesh_of(devices: int) -> Mesh | None:
    """This process's first devices. A single one needs no mesh."""
    own = np.array(jax.local_devices()[:devices])
    return Mesh(own, ("runs",), axis_types=(AxisType.Auto,)) if devices > 1 else None


def policy_shapes(learner: Learner) -> Any:
    """The learner's policy with shapes for leaves, found without compiling."""
    return jax.eval_shape(lambda: _first_policy(as_arrays(learner)))


@jit_by_class  # so that learners of one program share one trace
def _first_policy(learner: Learner) -> PyTree:
    return learner.policy(init(learner, Seed.of(0, None), None))


class Carry(struct.PyTreeNode):
    state: PyTree  # the learner's
    totals: Metrics  # of its updates since the last evaluation


class RunBatch(struct.PyTreeNode):
    """Runs that advance together: by `shard_map` over devices, and by `vmap` within each.

    A batch of width one has no batch axis.
    """

    width: int = struct.field(pytree_node=False)
    mesh: Mesh | None = struct.field(pytree_node=False)
    structure: Structure = struct.field(pytree_node=False)  # of the learners
    shared: dict[int, Array]  # their common leaves by position, passed once
    swept: dict[int, Array]  # the others, [R, ...]
    seeds: Seed  # [R]

    @classmethod
    def of(
        cls,
        learners: Sequence[Learner],
        seeds: Sequence[int],
        width: int,
        swept: set[int],
        stage: str | None = None,
        mesh: Mesh | None = None,
        structure: Structure | None = None,
    ) -> Self:
        """`swept` holds the positions of the leaves that may differ between its runs."""
        structure = structure or Structure.of(learners[0])
        batch = cls(width, mesh, structure, {}, {}, Seed.of(0, stage))
        leaves = [list(map(_strong, jax.tree.leaves(learner))) for learner in learners]
        return batch.replace(
            shared=batch.place({i: x for i, x in enumerate(leaves[0]) if i not in swept}, _WHOLE),
            swept=batch.stack([{i: run[i] for i in swept} for run in leaves]),
            seeds=batch.stack([Seed.of(seed, stage) for seed in seeds]),
        )

    def stack(self, trees: Sequence[PyTree]) -> PyTree:
        """One tree on the devices from a tree per run. A short batch repeats its last run."""
        padded = [*trees, *[trees[-1]] * (self.width - len(trees))]
        return self.place(trees[0] if self.width == 1 else jax.tree.map(_stack, *padded))

    def pick(self, tree: PyTree, run: int) -> PyTree:
        return tree if self.width == 1 else jax.tree.map(lambda x: x[run], tree)

    def place(self, tree: PyTree, spec: PartitionSpec = _BY_RUN) -> PyTree:
        return jax.device_put(tree, self.mesh and NamedSharding(self.mesh, spec))

    def placed_shapes(self, shapes: PyTree) -> PyTree:
        sharding = self.mesh and NamedSharding(self.mesh, _BY_RUN)
        return jax.tree.map(lambda x: x.update(sharding=sharding), shapes)

    def _map(self, function: Callable[..., PyTree], *per_run: PyTree) -> PyTree:
        def one(shared: dict[int, Array], own: PyTree) -> PyTree:
            swept, *arguments = own
            leaves = [leaf for _, leaf in sorted((shared | swept).items())]
            return function(self.structure.treedef.unflatten(leaves), *arguments)

        def alone(shared: dict[int, Array], own: PyTree) -> PyTree:
            # A vmap of one would round otherwise than a run on a single device.
            return jax.tree.map(lambda x: x[None], one(shared, jax.tree.map(lambda x: x[0], own)))

        jit.make_room()
        mapped: Callable[..., PyTree] = one if self.width == 1 else jax.vmap(one, (None, 0))
        if self.mesh is not None:
            mapped = jax.shard_map(
                alone if self.width == self.mesh.size else mapped,
                mesh=self.mesh,
                in_specs=(_WHOLE, _BY_RUN),
                out_specs=_BY_RUN,
                check_vma=False,  # Runs are independent, and their scans start from constants.
            )
        return mapped(self.shared, (self.swept, self.seeds, *per_run))

    @jax.jit
    def start(self, weights: PyTree) -> Carry:
        def start(learner: Learner, seed: Seed, weights: PyTree) -> Carry:
            state = init(learner, seed, weights)
            _, metrics = jax.eval_shape(lambda: update(learner, seed, state, jnp.int32(0)))
            return Carry(state, {name: jnp.float32(0) for name in metrics})

        return self._map(start, weights)

    @functools.partial(
        jax.jit, donate_argnames="carry", compiler_options=WIDE_VECTORS | gpu.SMALL_GRAPHS
    )
    def advance(self, carry: Carry, first: int, last: int) -> Carry:
        """Makes the updates from `first` up to `last`. Any count uses the same program."""

        def advance(learner: Learner, seed: Seed, carry: Carry) -> Carry:
            def add_update(step: Array, carry: Carry) -> Carry:
                state, metrics = update(learner, seed, carry.state, step)
                totals = jax.tree.map(lambda a, b: a + jnp.float32(b), carry.totals, metrics)
                return Carry(state, totals)

            return jax.lax.fori_loop(jnp.int32(first), jnp.int32(last), add_update, carry)

        return self._map(advance, carry)

    @functools.partial(jax.jit, static_argnames="size")
    def trial(self, carry: Carry, purpose: int, number: int, size: int) -> PyTree:
        keyed = {"purpose": jnp.int32(purpose), "number": jnp.int32(number)}
        return self._map(functools.partial(trial, **keyed, size=size), carry.state)

    @functools.partial(jax.jit, donate_argnames="carry")
    def take_totals(self, carry: Carry) -> tuple[Carry, Metrics, Array]:
        """Starts the totals again. Also gives them, and whether they and the weights are finite."""

        def take_totals(learner: Learner, _: Seed, carry: Carry) -> tuple[Carry, Metrics, Array]:
            weights = with_defaults(learner.policy(carry.state), PolicyDefaults).weights
            leaves = [jnp.ravel(x) for x in jax.tree.leaves((carry.totals, weights))]
            floats = [x for x in leaves if jnp.issubdtype(x.dtype, jnp.inexact)]
            is_finite = jnp.isfinite(jnp.concatenate([jnp.zeros(0), *floats])).all()
            zeros = jax.tree.map(jnp.zeros_like, carry.totals)
            return carry.replace(totals=zeros), carry.totals, is_finite

        return self._map(take_totals, carry)

    @jax.jit
    def policies(self, carry: Carry) -> PyTree:
        return self._map(lambda learner, _, state: learner.policy(state), carry.state)


# Jitted, so that the programs above and the fingerprint of a run share one trace of each.
@jit_by_class
def init(learner: Learner, seed: Seed, weights: PyTree) -> PyTree:
    return learner.init(_key(seed, INIT), weights)


@jit_by_class
def update(learner: Learner, seed: Seed, state: PyTree, step: Array) -> tuple[PyTree, Metrics]:
    return learner.update(_key(seed, UPDATE, step), state, step)


@functools.partial(jit_by_class, static=["size"])
def trial(
    learner: Learner, seed: Seed, state: PyTree, purpose: Array, number: Array, size: int
) -> PyTree:
    return learner.trial(_key(seed, purpose, number), learner.policy(state), size)


def _strong(leaf: Any) -> Array | np.ndarray:
    """A Python number as the array that it becomes in a batch, so that both compute alike."""
    if type(leaf) in (int, float):  # 32 bits, even if JAX is set to 64
        return np.asarray(leaf, np.int32 if type(leaf) is int else np.float32)
    return leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)


def _stack(*leaves: Any) -> Any:
    """On the host, where NumPy can, since the whole may not fit on one device."""
    is_key = jax.dtypes.issubdtype(jnp.result_type(leaves[0]), jax.dtypes.prng_key)
    return jnp.stack(leaves) if is_key else np.stack(leaves)
