"""Random layouts that are large enough to fill several tiles."""

import jax
import numpy as np
import pytest

import jax_gpuops
import oracles
import samples
from checks import assert_matches

far = jax_gpuops.kernels.elementwise(
    "far", "T x, U c, U r -> bool y", "y = x < c - r || x > c + r;"
)
DTYPES = "uint8", "int16", "bfloat16", "float16", "float32", "int32", "float64"


def random_call(seed):
    rng = np.random.default_rng(seed)
    shape = samples.random_shape(rng, rng.uniform(13, 18))

    def array(dtype, low, high, is_broadcast):
        own = [1 if is_broadcast and rng.random() < 0.5 else n for n in shape]
        return (rng.integers(4 * low, 4 * high, own) / 4).astype(dtype)

    dtype = DTYPES[seed % len(DTYPES)]
    x = array(dtype, 0, 30, False)
    center = array(rng.choice([dtype, "float32"]), 10, 20, True)
    radius = [3, 2.1, array(center.dtype, 0, 9, True)][rng.integers(3)]
    axes = tuple(int(axis) for axis in np.flatnonzero(rng.random(len(shape)) < 0.5))
    return x, 15 if rng.random() < 0.2 else center, radius, axes


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("seed", range(70))
def test_masks_counts_and_lists(seed):
    x, center, radius, axes = random_call(seed)
    expected = oracles.notnear_center(x, center, radius)
    assert_matches(jax_gpuops.notnear_center(x, center, radius), expected)
    assert_matches(jax_gpuops.notnear_count(x, center, radius, axis=axes), expected.sum(axes))
    found = jax_gpuops.notnear_select(x, center, radius, size=expected.size)
    assert_matches(found.values[: found.count], x[expected])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "bits", "length", "inner"),
    [
        ("uint8", 27, 600, 11),
        ("uint8", 26, 213, 100),
        ("int16", 26, 1829, 3),
        ("float32", 25, 15, 700),
        ("float32", 26, 301, 50),
        ("float32", 22, 2049, 3),
        ("uint8", 24, 401, 77),
    ],
)
def test_many_panels_of_about_a_tile(dtype, bits, length, inner):
    """Only a large array's tiles have several batches."""
    shape = 2**bits // length // inner + 1, length, inner
    x = np.resize(np.random.default_rng(0).integers(0, 99, 2**20 + 7).astype(dtype), shape)
    center = 50 + x[:, :1] // 50
    assert_matches(jax_gpuops.notnear_count(x, 0, 9, axis=1), (x > 9).sum(1, np.int32))
    assert_matches(jax_gpuops.notnear_center(x, center, 9), (x < center - 9) | (x > center + 9))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64"])
def test_strips_that_threads_go_down(dtype):
    """With few rows, with panels that start within a pack, and with slices in several columns."""
    for shape in (3, 9, 4112), (2, 300, 1040), (3, 701, 37), (2, 9001, 3):
        x = np.random.default_rng(0).integers(0, 30, shape).astype(dtype)
        for center in 15, x[:, :1]:
            expected = oracles.notnear_center(x, center, 4)
            assert_matches(jax_gpuops.notnear_center(x, center, 4), expected)
            assert_matches(jax_gpuops.notnear_count(x, center, 4, axis=1), expected.sum(1))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.DTYPES + samples.FLOAT8, ids=str)
def test_bounds_that_serve_few_elements(dtype):
    """Packs straddle slices and panels, the last is cut, and the widest panels fall into strips."""
    shapes = (9001, 1, 1), (3001, 3, 1), (999, 2, 3), (9, 5, 215), (2, 3, 16411), (1, 2, 1)
    for turn, shape in enumerate(shapes):
        x, other = (samples.tricky(shape, dtype, seed) for seed in range(2))
        center, options = np.roll(x[:, :1], turn % 2, 0), {"flag_nan": turn // 2 == 1}
        for radius in 0.1, other[:, :1]:
            expected = oracles.notnear_center(x, center, radius, **options)
            assert_matches(jax_gpuops.notnear_center(x, center, radius, **options), expected)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(("length", "inner"), [(2, 1), (7, 3), (13, 1), (5, 230), (3, 2**18 + 1)])
def test_counts_of_very_many_short_slices(length, inner, dtype):
    x = samples.tricky((2**18 // inner + 1, length, inner), dtype)
    for flag_nan in False, True:
        expected = oracles.notnear_center(x, 1, 2**30, flag_nan=flag_nan).sum(1, np.int32)
        assert_matches(jax_gpuops.notnear_count(x, 1, 2**30, axis=1, flag_nan=flag_nan), expected)


@pytest.mark.slow
@pytest.mark.parametrize("length", [255, 256])
def test_counts_beyond_a_byte(length):
    x = jax.numpy.full((length, 2**18), 9, np.float32)
    assert_matches(jax_gpuops.notnear_count(x, 0, 1, axis=0), np.full(2**18, length, np.int32))


@pytest.mark.parametrize("shape", [(3, 2**21 + 5), (4099, 2051), (2, 2**20 + 1, 3)], ids=str)
def test_counts_start_from_zero_in_used_memory(shape):
    """These have more tiles than a GPU runs at once."""
    x = np.resize(np.random.default_rng(0).integers(0, 99, 2**20 + 7).astype(np.float32), shape)
    for axis in 0, 1, None:
        count = jax.jit(
            lambda x, radius, axis=axis: jax_gpuops.notnear_count(x, 0, radius, axis=axis)
        )
        for radius in 9, 50:
            assert_matches(count(x, radius), (x > radius).sum(axis, np.int32))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
def test_a_kernel_of_ones_own(dtype):
    for seed in range(20):
        x, center, radius, _ = random_call(seed)
        x = x.astype(dtype)
        center, radius = (np.asarray(bound).astype("int16") for bound in (center, radius))
        assert_matches(far(x, center, radius), oracles.notnear_center(x, center, radius))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", ["uint8", "complex128"])
def test_elements_and_cores_arrive_from_any_broadcast(dtype):
    both = jax_gpuops.kernels.elementwise(
        "both", "T x, T b, T v[n] -> T y, T z[n]", "y = x + b; z[0] = v[1]; z[1] = v[0];"
    )
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shape = (2, *samples.random_shape(rng, rng.uniform(4, 15)))
        x = rng.integers(0, 99, shape).astype(dtype)
        b, v = (
            rng.integers(0, 99, [2, *(rng.choice([1, n]) for n in shape[1:]), *core]).astype(dtype)
            for core in ((), (2,))
        )
        assert_matches(both(x, b, v), (x + b, np.broadcast_to(v[..., ::-1], (*shape, 2))))


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32", "int64"])
def test_integer_bounds_of_the_elements_dtype_do_not_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, low // 2, 0, 1, 2, high // 2, high - 1, high], dtype)
    x, center, radius = np.meshgrid(values, values, values)
    exact = abs(x.astype(object) - center.astype(object))
    expected = exact > radius.astype(object)
    for rows in 1, 400:
        stack = np.tile(x, (rows, 1, 1, 1))
        mask = jax_gpuops.notnear_center(stack, center, radius)
        assert_matches(mask, np.broadcast_to(expected, stack.shape))
    for each in -1, 0, high, min(2 * high + 1, 2**63 - 1):
        assert_matches(jax_gpuops.notnear_center(x, center, each), exact > each)


@pytest.mark.parametrize("radius", [0.1, 1e-30, 1e-50, 1e30, 1e300, 2**60 + 1, 2.5, -0.0, np.inf])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32", "uint32", "int8"])
@pytest.mark.parametrize("copies", [1, 2], ids=["directly", "by a table"])
def test_elements_beside_the_bounds_of_many_centers(copies, dtype, radius):
    values = samples.any_bits(np.dtype(dtype), 3000)[:3000]
    with np.errstate(all="ignore"):
        for center in values, np.linspace(-9, 9, len(values), dtype="float32"):
            edges = center.astype(float)[:, None] + [-float(radius), float(radius)]
            bits = edges.astype(dtype).view(f"i{values.itemsize}")
            x = np.hstack([bits - 1, bits, bits + 1] * copies).view(dtype)
            for bounds in (center[:, None], radius), (radius, center[:, None]):
                expected = oracles.notnear_center(x, *bounds, flag_nan=True)
                assert_matches(jax_gpuops.notnear_center(x, *bounds, flag_nan=True), expected)
