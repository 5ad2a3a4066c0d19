import chex
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdial.gym.stepper import Packing

SHAPES = st.sampled_from([(), (0,), (3,), (2, 3), (20, 10)])
TYPES = st.sampled_from([np.bool_, np.uint32, np.float32])


@settings(max_examples=10)
@given(st.lists(st.tuples(SHAPES, TYPES), max_size=8))
def test_unpacking_undoes_packing(leaves):
    random = np.random.default_rng(0)
    tree = {n: np.asarray(random.integers(9, size=s), t) for n, (s, t) in enumerate(leaves)}
    packing = Packing.of(tree)
    packed = packing.pack(tree)
    assert len(packed) <= 3 + sum(leaf.size == 200 for leaf in tree.values())
    chex.assert_trees_all_equal(packing.unpack(packed), tree)
