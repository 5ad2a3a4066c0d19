import jax.numpy as jnp
import pytest

from jaxdial.workarounds import jit
from jaxdial.workarounds.jit import jit_by_class


@pytest.mark.medium  # It makes every later test of its process compile again.
@pytest.mark.skipif(not jit._MAPPINGS.exists(), reason="needs Linux")
def test_programs_are_let_go_only_for_a_new_one_near_the_limit(tmp_path, monkeypatch):
    taken = jit._taken
    function, limit = jit_by_class(lambda x: jnp.sum(x**2)), tmp_path / "limit"
    for size in range(1, 100):
        function(jnp.ones(size))
    before, new = taken(), jnp.ones(101)
    monkeypatch.setattr(jit, "_LIMIT", limit)
    monkeypatch.setattr(jit, "_kept", 0)
    limit.write_text(str(3 * before))
    assert function(jnp.ones(100)) == 100
    limit.write_text(str(before))
    assert function(jnp.ones(50)) == 50
    assert taken() > before - 50
    assert function(new) == 101
    assert taken() < before - 200
