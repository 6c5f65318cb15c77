"""The values that notnear_center gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import oracles
import samples
from checks import assert_matches
from jax_gpuops import export_disabled_checks, notnear_center
from jax_gpuops._testing.programs import kernel_inputs

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("dtype", "x", "center", "radius", "expected"),
    [
        (jnp.bfloat16, [260, 258], 256.0, 3.0, [1, 0]),
        (np.float16, [INF, 65504], 0.0, 1e5, [1, 0]),
        (np.float32, [16777220, 16777218], 16777216.0, 3.0, [1, 0]),
        (np.float32, [0.1], 0.0, 0.1, [1]),
        (np.float32, [0.1], 0.0, np.float32(0.1), [0]),
        (np.float32, [1e-40, -1e-40, 0.0, -0.0], 0.0, 0.0, [1, 1, 0, 0]),
        (np.float32, [0.0, -0.0], -0.0, -0.0, [0, 0]),
        (np.float32, [0.0, -0.0, 1e-45], 5e-324, 0.0, [1, 1, 1]),
        (np.int32, [2147483647, 2147483499], 2147483600, 100, [0, 1]),
        (np.uint8, [0, 5, 30, 31], 10, 20, [0, 0, 0, 1]),
        (np.int8, [-128, 0, 127], 1000, 5, [1, 1, 1]),
        (np.int8, [-128, 127], 0, 2**64 - 1, [0, 0]),
        (np.int32, [4, 5], 2**60 + 5, 2**60, [1, 0]),
        (np.int32, [1, 2, 3], 2.5, 0.25, [1, 1, 1]),
        (np.float32, [-1, 0, 1, NAN], 0, -1, [1, 1, 1, 0]),
        (np.float32, [-INF, 0, INF], NAN, 1, [0, 0, 0]),
        (np.int16, [-5, 5], 0, NAN, [0, 0]),
        (np.float32, [-INF, 0, INF], INF, INF, [0, 0, 0]),
        (np.float32, [-INF, 0, INF], INF, 1, [1, 1, 0]),
        (np.float32, [-INF, 0, INF], INF, -INF, [1, 1, 0]),
    ],
)
def test_thresholds_with_x64_off(dtype, x, center, radius, expected):
    assert_matches(notnear_center(np.array(x, dtype), center, radius), np.array(expected, bool))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_a_model_and_tolerances_of_the_same_dtype(dtype):
    x, center, radius = (
        np.random.default_rng(i).permutation(samples.any_bits(dtype, 9001)) for i in range(3)
    )
    for bounds in ((center, radius), (center, 2**63), (-(2**63), radius), (center, 2.5)):
        mask = notnear_center(x, *bounds, flag_nan=True)
        assert_matches(mask, oracles.notnear_center(x, *bounds, flag_nan=True))


@pytest.mark.usefixtures("x64")
def test_int64_timestamps_are_exact():
    noon = 1_798_200_000_000_000_001
    x = noon + np.arange(-2, 3)
    expected = np.array([1, 0, 0, 0, 1], bool)
    assert_matches(notnear_center(x, noon, 1), expected)
    assert_matches(jax.jit(notnear_center)(x, noon, 1), expected)
    assert_matches(notnear_center(x, np.full(5, noon), np.ones(5, np.uint8)), expected)


@pytest.mark.parametrize("flag_nan", [False, True])
@pytest.mark.parametrize("radius", [1.0, -1.0, NAN, INF])
def test_nan_elements_of_either_sign(flag_nan, radius):
    mask = notnear_center(np.float32([NAN, -NAN]), 0, radius, flag_nan=flag_nan)
    assert mask.tolist() == [flag_nan] * 2


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_bounds_on_and_beside_each_element(dtype):
    x = samples.any_bits(dtype, 20_000)
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64)
        centers = [x, exact, np.nextafter(exact, INF), np.nextafter(exact, -INF)]
        radii = [0, np.abs(exact - np.nextafter(exact, 0))]
    for center in centers:
        for radius in radii:
            expected = oracles.notnear_center(x, center, radius)
            assert_matches(notnear_center(x, center, radius), expected)
            # Bounds that serve several elements each take other paths.
            rows = [np.reshape(bound, (-1, 1)) for bound in (center, radius)]
            for copies in (2, 13 if dtype.itemsize <= 2 else 33):
                mask = notnear_center(np.stack([x] * copies, 1), *rows)
                assert_matches(mask, np.stack([expected] * copies, 1))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", samples.NARROW, ids=str)
def test_every_narrow_value_as_an_element_and_as_a_bound(dtype):
    values = samples.any_bits(dtype, 0)
    exact = values.astype(np.float32)
    for x, center in ((values, exact), (exact, values)):
        assert not notnear_center(x, center, 0).any()
        assert_matches(notnear_center(x, center, -1), oracles.notnear_center(x, center, -1))
        assert_matches(notnear_center(x, center, 0, flag_nan=True), np.isnan(exact))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_narrow_integers_do_not_wrap_beside_large_scalars(dtype):
    x = samples.any_bits(np.dtype(dtype), 0)
    for size in (100, 2**30 - 1, 2**30, 2**31 - 1, 2**32):
        for bounds in ((x[::-1], size), (x[::-1], -size), (size, x[::-1]), (-size, x[::-1])):
            assert_matches(notnear_center(x, *bounds), oracles.notnear_center(x, *bounds))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("length", [4, 5, 8, 9, 12, 13, 16, 17, 32, 33, 63, 64])
def test_bounds_that_serve_a_short_row_or_column(length, dtype):
    x = samples.normal((4201, length), dtype, scale=20)
    center = samples.normal((4201, 1), dtype, seed=1, scale=10)
    expected = oracles.notnear_center(x, center, 20)
    assert_matches(notnear_center(x, center, 20), expected)
    assert_matches(notnear_center(x.T, center.T, 20), expected.T)


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("flag_nan", [False, True])
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_any_bits_against_special_bounds(dtype, flag_nan):
    x = samples.any_bits(dtype, 2000)
    for center in samples.special_values(dtype)[::3]:
        for radius in (0, 1, 3e-8, 100.5, 1e30):
            mask = notnear_center(x, center, radius, flag_nan=flag_nan)
            assert_matches(mask, oracles.notnear_center(x, center, radius, flag_nan))


@settings(max_examples=200)
@given(samples.predicates())
def test_any_dtypes_shapes_and_bits(arguments):
    *operands, flag_nan = arguments
    with jax.enable_x64(True):
        mask = notnear_center(*operands, flag_nan=flag_nan)
        assert_matches(mask, oracles.notnear_center(*arguments))


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_broadcast_bounds(layout, dtype):
    arguments = samples.layout_arguments(layout, dtype)
    assert_matches(notnear_center(*arguments), oracles.notnear_center(*arguments))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("shape", [(), (8192,), (5001,), (1201, 5)], ids=str)
def test_vmap_over_bounds_does_not_copy_x(shape, dtype):
    x, radii = (
        samples.normal(shape, dtype, scale=20),
        np.abs(samples.normal((7, *shape[1:]), scale=20)),
    )
    compiled = jax.jit(jax.vmap(notnear_center, (None, None, 0))).lower(x, 1.0, radii).compile()
    assert_matches(
        compiled(x, 1.0, radii), np.stack([oracles.notnear_center(x, 1.0, r) for r in radii])
    )
    assert kernel_inputs(compiled) == [x.size]


@pytest.mark.parametrize("shapes", [((), ()), ((4096, 1), (4096,)), ((4096, 4096), ())], ids=str)
def test_bounds_are_not_expanded(shapes):
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((4096, 4096), *shapes)]
    compiled = jax.jit(notnear_center).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**16


def test_high_rank():
    x, center = (
        samples.normal((2,) * 14 + (1,) * 12),
        samples.normal((2, 1) * 7 + (1,) * 12, seed=1),
    )
    assert_matches(notnear_center(x, center, 1), oracles.notnear_center(x, center, 1))


def test_export_with_symbolic_shapes():
    shapes = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32),
        np.zeros(3, "f4"),
    ]
    function = jax.jit(lambda x, center: notnear_center(x, center, 1))
    exported = jax.export.export(function, disabled_checks=export_disabled_checks())(*shapes)
    for rows in (1, 5):
        x, center = samples.normal((rows, 3)), samples.normal(3, seed=1)
        assert_matches(exported.call(x, center), oracles.notnear_center(x, center, 1))


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "bounds_shape"),
    [
        ((2**32 + 8,), ()),
        ((2**16 + 1, 2**16 + 1), (2**16 + 1, 1)),
        ((2**16 + 1, 2**16 + 1), (2**16 + 1,)),
    ],
    ids=["scalars", "rows", "columns"],
)
def test_more_than_2_to_the_32_elements(shape, bounds_shape):
    center = samples.normal(bounds_shape, np.int8, scale=20)
    x = np.broadcast_to(center, shape).copy()
    hits = [0, 2**31, 2**32 + 1, x.size - 1]
    x.reshape(-1)[hits] += 2
    mask = np.asarray(notnear_center(x, center, 1))
    assert np.flatnonzero(mask).tolist() == hits
