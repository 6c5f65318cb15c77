"""The `out=` argument."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import oracles
import samples
from checks import assert_matches, assert_never_gathered
from jax_gpuops import notnear_center
from jax_gpuops._testing.meshes import plane
from meshes import put, shard_size

X = samples.normal((256, 512))
EXPECTED = oracles.notnear_center(X, 0, 1)


def write(out, x):
    return notnear_center(x, 0, 1, out=out)


def assert_no_temporary(out, x):
    compiled = jax.jit(write).lower(out, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1024
    return compiled


@pytest.mark.parametrize(
    "function", [write, jax.jit(write), jax.vmap(write), jax.disable_jit()(write)], ids=range(4)
)
def test_writes_the_ref_and_returns_none(function):
    out = jax.new_ref(jnp.asarray(~EXPECTED))
    assert function(out, X) is None
    assert_matches(out[...], EXPECTED)


def test_writes_in_place():
    out = jax.new_ref(jnp.zeros(X.shape, bool))
    address = out.unsafe_buffer_pointer()
    write(out, X)
    assert out.unsafe_buffer_pointer() == address
    assert_no_temporary(out, X)


def test_a_ref_from_the_enclosing_scope_in_a_loop():
    out = jax.new_ref(jnp.zeros(X.shape, bool))

    def step(_, radius):
        notnear_center(X, 0, radius, out=out)
        return None, out[...].sum()

    _, counts = jax.lax.scan(step, None, np.float32([1, 2]))
    assert counts.tolist() == [oracles.notnear_center(X, 0, radius).sum() for radius in (1, 2)]


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_a_sharded_ref(kind):
    mesh, spec = plane(kind), P("a", "b")
    x, out = put(X, mesh, spec), jax.new_ref(put(~EXPECTED, mesh, spec))
    write(out, x)
    assert_matches(jax.jit(lambda: out[...])(), EXPECTED)
    assert_never_gathered(assert_no_temporary(out, x), shard_size(x))


@pytest.mark.sharded
def test_inside_shard_map():
    mesh, spec = plane("explicit"), P("a", "b")
    out = jax.new_ref(put(~EXPECTED, mesh, spec))
    jax.jit(jax.shard_map(write, mesh=mesh, in_specs=spec, out_specs=None))(out, put(X, mesh, spec))
    assert_matches(jax.jit(lambda: out[...])(), EXPECTED)


def test_a_wrong_out_is_refused_and_left_alone():
    with pytest.raises(TypeError, match=r"out must be a jax\.Ref"):
        write(np.zeros(X.shape, bool), X)
    with pytest.raises(TypeError, match="out must have dtype bool, not uint8"):
        write(jax.new_ref(jnp.zeros(X.shape, np.uint8)), X)
    row = jax.new_ref(jnp.ones(X.shape[1], bool))
    with pytest.raises(ValueError, match=r"out must have x's shape \(256, 512\)"):
        write(row, X)
    with pytest.raises(Exception, match="unbatched array reference"):
        jax.vmap(lambda x: write(row, x))(X)
    assert row[...].all()
