"""Users' kernels on several devices: traded core dimensions, padding, and derivatives."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_close, assert_matches, collective_bytes, collective_count
from jax_gpuops import kernels, testing
from jax_gpuops._testing.meshes import placed, plane
from jax_gpuops._testing.programs import GATHERING, collective_sizes
from user_kernels import count_above

pytestmark = pytest.mark.sharded
each_kind = pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
BOTH = "a", "b"

product = kernels.elementwise(
    "product",
    "T a[m, k], T b[k, n] -> T c[m, n]",
    """
    for (int i = 0; i < m; ++i) for (int j = 0; j < n; ++j) {
      c[i][j] = 0;
      for (int l = 0; l < k; ++l) c[i][j] += a[i][l] * b[l][j];
    }""",
)


@each_kind
@pytest.mark.parametrize(
    "specs",
    [
        (P(None, None, BOTH), P(None, BOTH)),
        (P(None, "a", "b"), P(None, "b", "a")),
        (P(None, "a"), P(None, None, "b")),
        (P("a", "b"), P("a", None, "b")),
        (P(None, "b"), P()),
    ],
    ids=str,
)
def test_core_dimensions_move_by_all_to_all(kind, specs):
    a, b = (samples.normal((2 * DEVICES, *own), scale=3).round() for own in [(8, 16), (16, 24)])
    arrays = [placed(array, plane(kind), spec) for array, spec in zip((a, b), specs, strict=True)]
    compiled = jax.jit(product).lower(*arrays).compile()
    result = compiled(*arrays)
    assert_matches(result, a @ b)
    assert collective_count(compiled, ["all-to-all"])
    # Only a result that lacks a sharded dimension is put together.
    assert (
        max(collective_sizes(compiled, GATHERING), default=0)
        <= result.addressable_shards[0].data.size
    )


@each_kind
@pytest.mark.parametrize("core", ["n, n", "8, 8"])
def test_constant_and_repeated_core_dimensions_move_too(kind, core):
    flip = kernels.elementwise(
        "flip",
        f"T x[{core}] -> T y[{core}]",
        "for (int i = 0; i < 64; ++i) y[i % 8][i / 8] = x[i / 8][i % 8];",
    )
    data = samples.normal((2 * DEVICES, 8, 8))
    x = placed(data, plane(kind), P(None, "a", "b"))
    compiled = jax.jit(flip).lower(x).compile()
    assert_matches(compiled(x), data.swapaxes(1, 2))
    assert not collective_count(compiled, GATHERING)


look_up = kernels.elementwise(
    "look_up", "int32 i, uniform float32 table[n] -> float32 y", "y = table[600 / i - 1];"
)
total_of = kernels.reduction(
    "total_of",
    "int32 i[2], uniform float32 table[n] -> float32 y",
    "y = table[600 / i[0] - 1] - table[600 / i[1] - 1];",
    combine="sum",
)
TABLE = samples.normal(600, scale=9).round()


@pytest.mark.parametrize("rows", [2 * DEVICES - 1, 1 + DEVICES])
def test_no_kernel_reads_through_padding(rows):
    """Zeros would end the process with a division, and `check_op`'s padding with a wild read."""
    indices = np.random.default_rng(0).integers(1, 600, (rows, 5, 2))

    def differences(i, table, axis):
        return (table[600 // i[..., 0] - 1] - table[600 // i[..., 1] - 1]).sum(axis)

    options = {"contexts": ["uneven shards"], "rtol": 0}
    ran = testing.check_op(look_up, lambda i, table: table[600 // i - 1], indices, TABLE, **options)
    for axis in None, 1:
        ran += testing.check_op(total_of, differences, indices, TABLE, axis=axis, **options)
    assert len(ran) == 3


@each_kind
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_reduction_whose_core_dimension_is_sharded_too(kind, axis):
    i = np.random.default_rng(0).integers(1, 600, (2 * DEVICES, 15, 2), np.int32)
    sharded = placed(i, plane(kind), P("b", None, "a"))
    compiled = jax.jit(lambda i: total_of(i, TABLE, axis=axis)).lower(sharded).compile()
    values = TABLE[600 // i - 1]
    assert_matches(compiled(sharded), (values[..., 0] - values[..., 1]).sum(axis))
    assert max(collective_sizes(compiled)) <= i.size // DEVICES


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_uneven_shards_of_a_reduced_axis_beside_a_sharded_core(axis):
    i = np.random.default_rng(0).integers(1, 600, (DEVICES + 1, 3, 2), np.int32)
    uneven = NamedSharding(plane("auto"), P("b", None, "a"))
    total = jax.jit(
        lambda i: total_of(jax.lax.with_sharding_constraint(i, uneven), TABLE, axis=axis)
    )
    values = TABLE[600 // i - 1]
    assert_matches(total(placed(i, uneven.mesh, P())), (values[..., 0] - values[..., 1]).sum(axis))


@pytest.mark.parametrize("shape", [(DEVICES + 1, 7), (3, 2 * DEVICES - 1), (DEVICES, 0)], ids=str)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_padding_changes_no_minimum(shape, axis):
    lowest = kernels.reduction(
        "lowest",
        "T x -> T low, bool positive",
        "low = x; positive = x > 0;",
        combine=["min", "all"],
    )

    def reference(x, axis):
        return x.min(axis, initial=np.inf), (x > 0).all(axis)

    x = 1 + abs(samples.normal(shape))
    assert testing.check_op(lowest, reference, x, axis=axis, contexts=["uneven shards"], rtol=0)


def test_only_partial_results_cross():
    x = placed(samples.normal((64 * DEVICES, 4096)), plane("auto"), P(BOTH))
    for axis, most in (None, 4 * DEVICES), (0, 2 * 4 * 4096), (1, 0):
        compiled = jax.jit(lambda x, axis=axis: count_above(x, 0, axis=axis)).lower(x).compile()
        assert collective_bytes(compiled) <= most


SCALE = """
__global__ void scale(const float* x, const float* w, float* y, int rows, int n) {
  const int row = blockIdx.x * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row + i] = x[row + i] * w[i];
}"""
scale = kernels.cuda(
    "scale", "float32 x[n], uniform float32 w[n] -> float32 y[n]", SCALE, cpu=lambda x, w: x * w
)


@pytest.mark.parametrize("context", testing.SHARDED_CONTEXTS)
def test_a_jax_function_as_the_cpu_side_and_a_mapped_uniform_operand(context):
    x, *ws = (samples.normal(own, seed=i) for i, own in enumerate([(16, 24), 24, 24, 24]))
    more = [(x + 1, w) for w in ws[1:]]
    assert testing.check_op(scale, np.multiply, x, ws[0], contexts=[context], more_samples=more)


square = kernels.elementwise("square", "T x -> T y", "y = x * x;")


@jax.custom_jvp
def with_jvp(x):
    return square(x)


with_jvp.defjvps(lambda tangent, result, x: 2 * x * tangent)


@jax.custom_vjp
def with_vjp(x):
    return square(x)


with_vjp.defvjp(lambda x: (square(x), x), lambda x, dy: (dy * (square(x + 1) - square(x) - 1),))


@each_kind
@pytest.mark.parametrize("function", [with_jvp, with_vjp], ids=["jvp", "vjp"])
def test_a_custom_derivative(kind, function):
    data, mesh = samples.normal((16, 24)), plane(kind)
    x = placed(data, mesh, P("a", "b"))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("a", "b"), out_specs=P("a", "b"))
    for own in function, mapped:
        with jax.set_mesh(mesh):
            compiled = jax.jit(jax.grad(lambda x, own=own: own(x).sum())).lower(x).compile()
        assert_close(compiled(x), 2 * data)
        assert compiled(x).sharding.is_equivalent_to(NamedSharding(mesh, P("a", "b")), 2)
        assert not collective_count(compiled)


def test_a_result_that_is_no_float_needs_no_derivative():
    assert jax.grad(lambda x: x * count_above(x, 0))(2.0) == 1
