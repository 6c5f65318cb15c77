"""The values that top_k gives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracles
import samples
from checks import assert_matches, assert_same_bits, temporary_bytes
from jax_gpuops import export_disabled_checks, top_k
from jax_gpuops._ops.top import by_sorting


def check(x, k, **options):
    assert_same_bits(top_k(x, k, **options), oracles.top_k(x, k, **options))


def test_ties_nans_and_zeros():
    assert top_k(np.int8([5, 7, 7, 5, 7]), 4)[1].tolist() == [1, 2, 4, 0]
    x = np.float32([1, -np.nan, np.inf, -0.0, 0])
    assert top_k(x, 5)[1].tolist() == [1, 2, 0, 3, 4]
    assert top_k(x, 5, largest=False)[1].tolist() == [3, 4, 0, 2, 1]
    assert top_k(np.int8([3, -128, 127, -3]), 3, absolute=True)[0].tolist() == [-128, 127, 3]


@given(st.data(), st.sampled_from(samples.DTYPES + samples.FLOAT8), samples.shapes())
def test_any_array(data, dtype, shape):
    x = data.draw(samples.arrays(dtype, shape))
    axis = data.draw(st.sampled_from([None, *range(-x.ndim, x.ndim)]))
    k = data.draw(st.integers(0, x.size if axis is None else shape[axis]))
    with jax.enable_x64(True):
        check(x, k, axis=axis, largest=data.draw(st.booleans()), absolute=data.draw(st.booleans()))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32, np.uint8, bool])
def test_it_is_a_drop_in(dtype):
    x = (abs(samples.normal((3, 700, 4), scale=9)).round() + (dtype is not bool)).astype(dtype)
    for x64 in False, True:
        with jax.enable_x64(x64):
            for k, axis in (0, -1), (3, -1), (50, 1), (700, 1), (2, 0):
                assert_matches(top_k(x, k, axis=axis), jax.lax.top_k(x, k, axis=axis))


# Both sides of each switch: lanes of a warp, blocks, levels of maxima, and XLA's sort.
SIZES = [(2, 1), (4, 2), (16, 16), (17, 5), (100, 17), (256, 8), (512, 512), (513, 33), (1024, 32)]
SIZES += [(31, 1), (64, 33), (65, 40), (700, 1)]
SIZES += [(2049, 129), (4099, 4096), (8192, 1), (16384, 2049), (16385, 50), (20_000, 4097)]
SIZES += [(50_257, 1000), (2**17, 2048), (2**17 + 5, 3), (2**15, 2**14 + 1)]


@pytest.mark.parametrize(("length", "k"), SIZES)
def test_every_size_on_hard_data(length, k):
    x = samples.distributed_columns(length)
    check(x.T.copy(), k)
    check(x, k, axis=0, largest=False)


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "dtype", [*samples.ONE_PER_WIDTH, np.dtype(np.int64), samples.FLOAT8[0]], ids=str
)
def test_every_width_through_each_kernel(dtype):
    pool = samples.any_bits(dtype, 5000)
    for length, k in (61, 9), (3001, 300), (70_004, 130), (70_004, 9000):
        x = np.random.default_rng(length).choice(pool, (3, length))
        check(x, k, absolute=k % 100 == 0, largest=k != 130)


@pytest.mark.parametrize("k", [1, 700, 5000])
def test_one_long_slice(k):
    x = samples.normal(2**22 + 77, scale=300).round()
    x[-1] = 1e4
    check(x.reshape(-1, 3), k, axis=None)


@pytest.mark.parametrize(("length", "k"), [(7, 7), (32, 31), (250, 100), (1000, 999), (9001, 20)])
def test_many_slices_take_smaller_teams_and_more_levels(length, k):
    check(samples.normal((701, length), jnp.bfloat16), k)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("length", [2, 3, 8, 13, 47, 300, 1100])
def test_many_interleaved_slices(length, dtype):
    rng = np.random.default_rng(length)
    for outer, inner, k in (270, 1, length), (99, 3, 2), (2, 141, length // 2):
        x = rng.choice(samples.any_bits(dtype, 2 * length), (outer, length, inner))
        check(x, k, axis=1, largest=inner != 3, absolute=inner == 1)


@pytest.mark.parametrize(("length", "k"), [(2999, 2), (9001, 40), (70_001, 3), (17_000, 5000)])
def test_long_interleaved_slices(length, k):
    check(samples.normal((length, 37), jnp.bfloat16), k, axis=0)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "dtype", [np.dtype(np.float32), np.dtype(np.int8), samples.FLOAT8[0]], ids=str
)
@pytest.mark.parametrize("k", [700, 30_000])
def test_the_program_for_a_large_k(dtype, k):
    """Only a GPU chooses it, but the CPU can run it."""
    x = np.random.default_rng(0).choice(samples.any_bits(dtype, 99), (40_000, 2))
    for largest, absolute in (True, False), (False, False), (True, True):
        options = {"largest": largest, "absolute": absolute}
        program = functools.partial(
            by_sorting.top_k, k=k, axes=(-2,), index_dtype=np.int32, **options
        )
        results = jax.jit(program)(x)
        actual = [results[name][0].T for name in ("values", "indices")]
        assert_same_bits(actual, oracles.top_k(x, k, 0, **options))


@pytest.mark.parametrize("options", [{"axis": 0}, {"axis": None, "absolute": True}])
def test_the_gradient_goes_to_the_chosen(options):
    x, weights = samples.normal((6, 5)).round(), np.float32([1, 2, 4])
    indices = oracles.top_k(x, 3, **options)[1]
    expected = np.zeros_like(x)
    if options["axis"] is None:
        expected.flat[indices] = weights
    else:
        np.put_along_axis(expected, indices, weights[:, None], 0)
    assert_matches(jax.grad(lambda x: (top_k(x, 3, **options)[0].T * weights).sum())(x), expected)
    assert_matches(jax.grad(lambda x: top_k(x, 0, **options)[0].sum())(x), 0 * expected)


@pytest.mark.parametrize(
    ("shape", "k", "axis"),
    [((2**28,), 100, 0), ((2**28,), 2**16, 0), ((1024, 2**17), 2048, 1), ((2**17, 1024), 50, 0)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_temporaries_are_small(shape, k, axis, dtype):
    x = jax.ShapeDtypeStruct(shape, dtype)
    allowed = 0.05 * x.size * x.dtype.itemsize + 48 * k * x.size // shape[axis]
    assert temporary_bytes(lambda x: top_k(x, k, axis=axis), x) < allowed


def test_a_symbolic_length_and_k():
    rows, k = jax.export.symbolic_shape("rows, k")
    types = jax.ShapeDtypeStruct((rows, k + 7), np.float32)
    function = jax.jit(lambda x: top_k(x, x.shape[1] - 7))
    exported = jax.export.export(function, disabled_checks=export_disabled_checks())(types)
    x = samples.normal((3, 40)).round()
    assert_same_bits(exported.call(x), oracles.top_k(x, 33))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 4}, ValueError, "k must lie between 0 and 3, the length of axis -1, but is 4"),
        ({"k": 7, "axis": None}, ValueError, "between 0 and 6, the length of x"),
        ({"k": -1}, ValueError, "k must lie between 0 and 3"),
        ({"k": 1.0}, TypeError, "k must be an integer, known while tracing, not float"),
        ({"k": 1, "axis": 2}, ValueError, "axis 2 is out of range"),
        ({"k": 1, "axis": (0, 1)}, TypeError, "axis must be None or an integer"),
        ({"k": 1, "largest": 1}, TypeError, "largest must be True or False"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        top_k(np.ones((2, 3)), **arguments)


def test_errors_while_tracing():
    with pytest.raises(TypeError, match="k must be an integer, known while tracing, not a traced"):
        jax.jit(top_k)(np.ones(3), 2)
    with pytest.raises(ValueError, match="turn on jax_enable_x64"):
        jax.eval_shape(lambda x: top_k(x, 1), jax.ShapeDtypeStruct((2**32 + 1,), np.int8))


@pytest.mark.large
@pytest.mark.usefixtures("x64")
def test_indices_beyond_2_to_the_32():
    x = np.zeros(2**32 + 9, np.int8)
    x[[5, -2]] = 1, 2
    assert top_k(x, 3)[1].tolist() == [2**32 + 7, 5, 0]
