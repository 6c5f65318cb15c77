"""Operands that are marked inout."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_matches
from jax_gpuops import kernels, testing
from jax_gpuops._testing.meshes import placed, plane
from user_kernels import run

step = kernels.elementwise(
    "step", "inout T p, T g, inout T m -> bool moved", "m += g; p -= m; moved = m != 0;"
)
SOURCE = """
__global__ void add_reversed(float* x, const float* z, int rows, int n) {
  x += blockIdx.x * n, z += blockIdx.x * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] += z[n - 1 - i];
}"""
ROWS = "inout float32 x[n], float32 z[n]"
ON_ROWS = {
    "cuda": kernels.cuda(
        "add_reversed", ROWS, SOURCE, cpu="for (int i = 0; i < n; ++i) x[i] += z[n - 1 - i];"
    ),
    "rowwise": kernels.rowwise("add_reversed", ROWS, "row_for(i, n, x[i] += z[n - 1 - i]);"),
}
P0, G, M = (samples.normal((16 * DEVICES, 1000), seed=i, scale=9).round() for i in range(3))


def stepped(p, g, m):
    return p - (m + g), m + g, m + g != 0


def copies(compiled):
    return re.findall(r"= f32\[\d+,\d+\]\S* (?:copy|fusion)\(", compiled.as_text())


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8], ids=str)
def test_the_callers_arrays_stay_as_they_are(dtype):
    data = [own[:5, :333].astype(dtype) for own in (P0, G, M)]
    arrays = list(map(jnp.array, data))
    for function in step, jax.jit(step):
        assert_matches(run(function, *arrays), stepped(*data))
        assert_matches(arrays, data)


@pytest.mark.parametrize("name", ON_ROWS)
def test_one_array_as_both_operands(name):
    twice = jax.jit(lambda x: ON_ROWS[name](x, x), donate_argnums=0)
    assert_matches(run(ON_ROWS[name], P0, G), P0 + G[:, ::-1])
    assert_matches(twice(jnp.array(P0)), P0 + P0[:, ::-1])
    assert_matches(
        jax.jit(lambda x: step(x, x, x), donate_argnums=0)(jnp.array(G)), stepped(G, G, G)
    )


def test_slices_of_larger_arrays_in_a_loop():
    arrays = [own[:16, :64] for own in (P0, G, M)]
    assert testing.check_op(step, stepped, *arrays, contexts=["scan", "sliced", "graph"])


def test_a_donated_array_keeps_its_buffer():
    arrays = list(map(jnp.array, (P0, G, M)))
    addresses = [own.unsafe_buffer_pointer() for own in arrays[::2]]
    compiled = jax.jit(step, donate_argnums=(0, 2)).lower(*arrays).compile()
    results = compiled(*arrays)
    assert [own.unsafe_buffer_pointer() for own in results[:2]] == addresses
    assert not copies(compiled)
    assert copies(jax.jit(step).lower(P0, G, M).compile())
    assert_matches(results, stepped(P0, G, M))


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
@pytest.mark.parametrize("spec", [P("a", "b"), P(None, ("a", "b")), P("b"), P()], ids=str)
def test_no_copy_on_any_sharding(kind, spec):
    mesh = plane(kind)
    mapped = jax.shard_map(step, mesh=mesh, in_specs=spec, out_specs=spec)
    for function in step, mapped:
        arrays = [placed(own, mesh, spec) for own in (P0, G, M)]
        compiled = jax.jit(function, donate_argnums=(0, 2)).lower(*arrays).compile()
        assert not copies(compiled)
        assert compiled.memory_analysis().temp_size_in_bytes < 1024
        assert_matches(compiled(*arrays), stepped(P0, G, M))


@pytest.mark.sharded
@pytest.mark.parametrize("name", ON_ROWS)
def test_sharded_rows(name):
    arrays = [placed(own, plane("auto"), P(("a", "b"))) for own in (P0, G)]
    assert not copies(jax.jit(ON_ROWS[name], donate_argnums=0).lower(*arrays).compile())
    contexts = ["vmap", "scan", "Explicit mesh", "uneven shards"]
    x, z = P0[:16, :24], G[:16, :24]
    assert testing.check_op(ON_ROWS[name], lambda x, z: x + z[:, ::-1], x, z, contexts=contexts)


def test_a_ref_takes_its_result():
    p, m = (jax.new_ref(jnp.array(own)) for own in (P0, M))
    expected, address = stepped(P0, G, M), p.unsafe_buffer_pointer()
    assert_matches([step(p, G, m), p[...], m[...]], [expected[2], *expected[:2]])
    assert p.unsafe_buffer_pointer() == address

    jitted = jax.jit(lambda p, g, m: step(p, g, m)[0])
    assert_matches(jitted(p, G, M), M + G)
    assert_matches(p[...], expected[0] - (M + G))
    assert not copies(jax.jit(step).lower(p, G, m).compile())
    assert ON_ROWS["rowwise"](p, m) is None


@pytest.mark.sharded
def test_a_sharded_ref_in_a_loop():
    mesh, spec = plane("explicit"), P("a", "b")
    with jax.set_mesh(mesh):
        p, m = (jax.new_ref(placed(own, mesh, spec)) for own in (P0, M))
        steps = jax.jit(
            lambda p, g, m: jax.lax.fori_loop(0, 2, lambda *_: step(p, g, m).any(), False)
        )
        steps(p, placed(G, mesh, spec), m)
        assert_matches([p[...], m[...]], [P0 - 2 * M - 3 * G, M + 2 * G])


def test_a_ref_beside_a_scalar_of_64_bits():
    scale = kernels.elementwise("scale", "inout float32 x, float64 factor", "x *= factor;")
    x = jax.new_ref(jnp.ones(3))
    scale(x, 2.0)
    jax.jit(lambda x: scale(x, 3.0))(x)
    assert x[...].tolist() == [6] * 3


def test_what_cannot_be_updated():
    with pytest.raises(
        ValueError, match=r"p is inout, so it must have all .* \(2, 3\), not \(3,\)"
    ):
        step(np.ones(3), np.ones((2, 3)), np.ones((2, 3)))
    with pytest.raises(TypeError, match="x is inout, so it must have dtype float32, not float16"):
        ON_ROWS["rowwise"](np.ones(3, "f2"), np.ones(3, "f4"))
