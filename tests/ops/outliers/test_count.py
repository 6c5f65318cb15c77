"""The values that notnear_count gives."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P

import oracles
import samples
from checks import assert_matches, temporary_bytes
from jax_gpuops import export_disabled_checks, notnear_count
from jax_gpuops._testing.programs import collective_sizes
from meshes import line, put

X16 = np.arange(16, dtype=np.float32)


def above_five(x):
    return notnear_count(x, 0, 5)


def test_vmap_over_rows_and_columns():
    assert jax.vmap(above_five)(X16.reshape(4, 4)).tolist() == [0, 2, 4, 4]
    assert jax.vmap(above_five, 1)(X16.reshape(4, 4)).tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize(
    "options", [{"xla_gpu_enable_command_buffer": ""}, {"xla_gpu_graph_min_graph_size": 1}], ids=str
)
def test_each_step_of_a_scan_starts_from_zero(options):
    def scan(x):
        return jax.lax.scan(lambda i, _: (i + 1, above_five(x + i)), 0, length=3)[1]

    assert jax.jit(scan).lower(X16).compile(options)(X16).tolist() == [10, 11, 12]


@pytest.mark.parametrize(
    ("shape", "axis", "expected"), [((0,), None, 0), ((3, 0), 1, [0, 0, 0]), ((3, 0), 0, [])]
)
def test_empty(shape, axis, expected):
    assert notnear_count(np.zeros(shape), 9, 1, axis=axis).tolist() == expected
    assert above_five(X16) == 10


@given(samples.predicates(), st.data(), st.booleans())
def test_any_dtypes_shapes_and_axes(arguments, data, keepdims):
    *operands, flag_nan = arguments
    options = {"axis": data.draw(samples.axes(operands[0].ndim)), "keepdims": keepdims}
    with jax.enable_x64(True):
        actual = notnear_count(*operands, **options, flag_nan=flag_nan)
        assert_matches(actual, oracles.notnear_count(*operands, **options, flag_nan=flag_nan))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_broadcast_bounds_along_each_axis(layout, dtype):
    arguments = samples.layout_arguments(layout, dtype)
    mask = oracles.notnear_center(*arguments)
    axes = [None, *range(min(mask.ndim, 3)), tuple(range(0, mask.ndim, 2))]
    counts = jax.jit(lambda *a: [notnear_count(*a, axis=axis) for axis in axes])(*arguments)
    assert_matches(counts, [mask.sum(axis) for axis in axes])


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH[:3], ids=str)
@pytest.mark.parametrize(
    "shape", [(70_001, 3), (3, 70_001), (9001, 21), (1031, 517), (7, 601, 40), (3, 4, 4112)]
)
def test_few_and_all_hits_along_any_axes(shape, dtype):
    x = samples.normal(shape, dtype, scale=20)
    axes = [a for n in range(x.ndim + 1) for a in itertools.combinations(range(x.ndim), n)]
    count = jax.jit(lambda x, radius: [notnear_count(x, 0, radius, axis=axis) for axis in axes])
    for radius in (60, -1):
        mask = abs(x.astype(np.float32)) > radius
        assert_matches(count(x, radius), [mask.sum(axis) for axis in axes])


@pytest.mark.parametrize("axis", [0, (0, 2)])
def test_partial_sums_do_not_wrap(axis):
    """So large that each of 32 threads gets whole columns."""
    x = jax.numpy.ones((260, 2048, 512), np.uint8)
    assert np.all(notnear_count(x, 0, 0, axis=axis) == 260 * (512 if axis else 1))


def test_no_mask_is_written():
    x = jax.ShapeDtypeStruct((4096, 4096), np.float32)
    for axis in (None, 0, 1):
        assert temporary_bytes(lambda x, axis=axis: notnear_count(x, 0, 1, axis=axis), x) < 2**16


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_nothing_crosses_when_a_kept_axis_is_sharded(kind):
    data = samples.normal((4 * jax.device_count(), 50))
    x = put(data, line(kind), P("a"))
    compiled = jax.jit(lambda x: notnear_count(x, 0, 1, axis=1)).lower(x).compile()
    assert_matches(compiled(x), oracles.notnear_count(data, 0, 1, axis=1))
    assert compiled(x).sharding.spec == P("a")
    assert collective_sizes(compiled) == []


def test_export_with_symbolic_shapes():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
    export = jax.export.export(jax.jit(above_five), disabled_checks=export_disabled_checks())
    assert export(shape).call(X16.reshape(4, 4)) == 10


@pytest.mark.parametrize(
    ("axis", "error", "message"),
    [
        (2, ValueError, "axis 2 is out of range for an array with 2 dimensions"),
        ((0, -2), ValueError, "names a dimension twice"),
        (1.0, TypeError, "axis must be None, an integer or a tuple of integers.*not float"),
        (True, TypeError, "not bool"),
    ],
)
def test_bad_axis(axis, error, message):
    with pytest.raises(error, match=message):
        notnear_count(np.zeros((2, 2)), 0, 1, axis=axis)


@pytest.mark.large
@pytest.mark.usefixtures("x64")
def test_more_than_2_to_the_32_elements():
    side = 2**16 + 1
    x = np.full((side, side), 9, np.int8)
    x[-1, -1] = 0
    x = jax.device_put(x)
    assert above_five(x) == side**2 - 1
    for axis in (0, 1):
        assert notnear_count(x, 0, 5, axis=axis).tolist() == [side] * (side - 1) + [side - 1]
