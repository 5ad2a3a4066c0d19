import jax
import jax.numpy as jnp
import pytest

from jaxdial.run import mappings


@pytest.mark.slow  # It makes every later test of its process compile again.
@pytest.mark.skipif(not mappings._MAPPINGS.exists(), reason="needs Linux")
def test_programs_are_let_go_only_near_the_limit(tmp_path, monkeypatch):
    def taken():
        return mappings._MAPPINGS.read_bytes().count(b"\n")

    function = jax.jit(lambda x: jnp.sin(x).sum())
    for size in range(1, 100):
        function(jnp.ones(size))
    before, limit = taken(), tmp_path / "limit"
    monkeypatch.setattr(mappings, "_LIMIT", limit)
    limit.write_text(str(3 * before))
    mappings.make_room()
    assert taken() > before - 50
    limit.write_text(str(before))
    mappings.make_room()
    assert taken() < before - 200
