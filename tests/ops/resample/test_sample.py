"""The values that map_coordinates gives."""

import concurrent.futures
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import ndimage
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES
from checks import assert_matches, comparable, kernels_in_and_beside_graphs
from jax_gpuops import _native, map_coordinates
from jax_gpuops._core.boundary import MODES
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes, kernel_inputs
from meshes import put
from samples import scattered

NAN, INF = float("nan"), float("inf")
PIXELS = samples.DTYPES
each_mode = pytest.mark.parametrize("mode", MODES)
each_order = pytest.mark.parametrize("order", [0, 1])


def along_a_row(row, columns, order=1, **options):
    image = np.float32([row, row])
    return map_coordinates(image, [0.0, np.float32(columns)], order, **options).tolist()


def test_edges():
    assert along_a_row([10, 20, 40], [-0.5, 2.5]) == [5, 20]
    assert along_a_row([10, 20, 40], [-0.5, 2.5], mode="wrap") == [25, 25]
    assert along_a_row([0, 1024], [1 / 1024]) == [1]
    assert along_a_row([10, 20, 30, 40], [3.0], cval=NAN) == [40]
    assert along_a_row([10, INF, 30], [0, 2]) == [10, 30]
    assert along_a_row([10, 20, 40], [-0.5, 0.5, 1.5], order=0, cval=7) == [7, 20, 40]


@pytest.mark.exhaustive
@pytest.mark.usefixtures("x64")
@each_order
@each_mode
@pytest.mark.parametrize("dtype", PIXELS, ids=str)
def test_jax_agrees(dtype, mode, order):
    image = abs(samples.normal((5, 7), scale=30)).astype(np.int8).astype(dtype)
    coordinates = scattered(image.shape, (37, 131))
    expected = ndimage.map_coordinates(image, list(coordinates), order, mode, 3)
    assert_matches(map_coordinates(image, coordinates, order, mode, 3), expected)
    assert_matches(
        oracles.map_coordinates(image, coordinates, order, mode, 3) + jnp.zeros((), dtype), expected
    )


@each_order
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int32, np.uint32])
@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 3, 4), (9, 8, 7)], ids=str)
def test_jax_agrees_at_every_rank(shape, dtype, order):
    image, coordinates = np.arange(math.prod(shape)).reshape(shape), scattered(shape, (40, 150))
    for mode in MODES[image.size % 2 :: 2]:
        arguments = (image % 99).astype(dtype), list(coordinates), order, mode, 1
        assert_matches(map_coordinates(*arguments), ndimage.map_coordinates(*arguments))


@pytest.mark.parametrize("dtype", samples.FLOAT8, ids=str)
def test_float8(dtype):
    image, coordinates = samples.normal((5, 7), dtype, scale=9), scattered((5, 7), 99).astype(dtype)
    for order in 0, 1:
        expected = oracles.map_coordinates(image, coordinates, order, cval=3)
        assert_matches(map_coordinates(image, coordinates, order, cval=3), expected)


def test_long_integers_keep_their_bits():
    image = np.int32([2**31 - 1, 2**31 - 5])
    assert map_coordinates(image, [[0, 0.25, 1]], 1).tolist() == [2**31 - n for n in (1, 2, 5)]
    with jax.enable_x64(True):
        assert map_coordinates(np.uint64([1, 2**64 - 3]), [0.9], 0) == np.uint64(2**64 - 3)


@pytest.mark.exhaustive
@given(st.data(), st.sampled_from(PIXELS), st.sampled_from(MODES), st.integers(0, 1))
def test_any_coordinates_stay_in_bounds(data, dtype, mode, order):
    shape = data.draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    image = abs(samples.normal(shape, scale=30)).astype(dtype)
    y, x = (data.draw(samples.arrays(np.dtype(np.float32), own)) for own in ((5, 1), (7,)))
    # XLA flushes subnormals, which rounding would hide anyway.
    y, x = (np.where(abs(each) < 1e-30, 0, each) for each in (y, x))
    with jax.enable_x64(True):
        expected = comparable(oracles.map_coordinates(image, [y, x], order, mode, 3)).astype(float)
        actual = map_coordinates(image, [y, x], order, mode, 3)
    integer = dtype.kind in "iu"
    tolerance = 0 if integer else max(float(jnp.finfo(dtype).eps), 1e-5)
    np.testing.assert_allclose(
        comparable(actual).astype(float), expected, tolerance, 1 if integer else 1e-4
    )


@each_order
def test_coordinates_that_name_no_place(order):
    places = [NAN, INF, -INF, 3e38, 2.0**40 + 2.0**20]
    results = {mode: along_a_row([10, 20, 40], places, order, mode=mode, cval=7) for mode in MODES}
    np.testing.assert_array_equal(results["constant"], [NAN, 7, 7, 7, 7])
    np.testing.assert_array_equal(results["nearest"], [NAN, 40, 10, 40, 40])
    np.testing.assert_array_equal(results["wrap"][:3] + results["wrap"][4:], [NAN, NAN, NAN, 40])


@pytest.mark.vectorized
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (70_001,), (33, 129), (5, 9, 200)], ids=str)
def test_any_shape_of_coordinates(shape):
    image = samples.normal((9, 11), np.int16, scale=99)
    coordinates = scattered(image.shape, shape)
    expected = oracles.map_coordinates(image, coordinates, 1, "reflect")
    assert_matches(map_coordinates(image, coordinates, 1, "reflect"), expected)
    assert_matches(map_coordinates(image, tuple(coordinates), 1, "reflect"), expected)


def test_stacked_coordinates_are_not_copied():
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((99, 99), (2, 512, 512))]
    compiled = jax.jit(lambda *a: map_coordinates(*a, 1)).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**12


@pytest.mark.parametrize(
    ("dtype", "cval", "saturated"),
    [
        (np.uint8, 300, 255),
        (np.uint8, -1, 0),
        (np.uint8, 256.0, 255),
        (np.uint16, NAN, 0),
        (np.uint16, INF, 65535),
        (np.int16, -(2**31), -32768),
        (np.float16, 1e5, 65504),
        (np.float16, -70_000, -65504),
        (jnp.bfloat16, 3.4e38, jnp.finfo(jnp.bfloat16).max),
    ],
)
def test_a_cval_that_the_image_cannot_hold(dtype, cval, saturated):
    def beyond(cval, mode="constant"):
        return map_coordinates(np.ones((2, 2), dtype), [-5, 0], 0, mode, cval)

    for concrete in cval, np.asarray(cval), jnp.asarray(cval):
        with pytest.raises(ValueError, match=f"cval is .* an image of {np.dtype(dtype)} holds"):
            beyond(concrete)
    assert_matches(jax.jit(beyond)(cval), np.array(saturated, dtype))
    assert beyond(cval, "nearest") == 1


@pytest.mark.parametrize(
    ("dtype", "cval"),
    [(np.uint8, 255.9), (np.int16, -2.7), (np.float16, -INF), (np.float16, NAN), (np.float16, 0.1)],
)
def test_any_other_cval_is_converted_as_in_jax(dtype, cval):
    def beyond(cval, op=map_coordinates):
        return op(np.ones((2, 2), dtype), [-5, 0], 0, cval=cval)

    expected = beyond(cval, ndimage.map_coordinates)
    assert_matches([beyond(cval), jax.jit(beyond)(cval)], [expected] * 2)


@each_order
@each_mode
def test_integer_coordinates_are_exact(mode, order):
    image = samples.normal((7, 11))
    far = np.int32([2**24 + 1, -(2**24) - 3, 2**29 + 5, -1, 3, 7])
    rows, columns = np.meshgrid(far, far)

    def with_gradient(op, coordinates):
        result, pull = jax.vjp(lambda image: op(image, coordinates, order, mode, 3), image)
        return result, pull(np.ones(rows.shape, np.float32))

    expected = with_gradient(ndimage.map_coordinates, [rows, columns])
    for coordinates in [rows, columns], np.stack([rows, columns]), [far, far[:, None]]:
        assert_matches(with_gradient(map_coordinates, coordinates), expected)
    mixed = [rows, np.float32(2.5)]
    assert_matches(
        *(op(image, mixed, order, mode) for op in (map_coordinates, ndimage.map_coordinates))
    )


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_the_extremes_of_each_integer_coordinate(dtype):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    image, coordinates = np.arange(11.0)[None], [0.0, np.array(ends, dtype)]
    assert map_coordinates(image, coordinates, 1, "wrap").tolist() == [end % 11 for end in ends]
    assert map_coordinates(image, coordinates, 1, "nearest").tolist() == [0, 10]


def test_a_side_that_float32_cannot_index():
    width = 2**25 + 1
    image = (np.arange(width) % 251).astype(np.uint8)[None]
    assert map_coordinates(image, [0, 2**24 + 1], 1) == (2**24 + 1) % 251
    far = np.float32(2**26)
    assert map_coordinates(image, [0.0, far], 1, "wrap") == 2**26 % width % 251
    assert map_coordinates(image, [0, far], 1, "wrap") == 2**26 % width % 251


def assert_filtered(actual, images, exact):
    """The documented bound: 1/256 of the largest step along each axis."""
    steps = sum(abs(np.diff(images, axis=axis)).max(initial=0) for axis in (-1, -2))
    bound = steps / 256 if jax.default_backend() == "gpu" else 0
    assert abs(np.asarray(actual) - exact).max() <= bound


@pytest.mark.parametrize("mode", ["constant", "mirror"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 2, 3), (1, 64, 128), (3, 33, 77), (7, 3001, 8)], ids=str
)
def test_hardware_filter_at_any_width_and_alignment(shape, mode):
    images = samples.normal(shape)
    coordinates = scattered(shape[1:], (40, 130)) + abs(samples.normal((2, 40, 130), scale=0.1))

    def sample(filtered):
        return lambda image: map_coordinates(image, coordinates, 1, mode, hardware_filter=filtered)

    exact = np.asarray(jax.vmap(sample(False))(images))
    compiled = jax.jit(jax.vmap(sample(True))).lower(images).compile()
    assert len(kernel_inputs(compiled)) == 1
    assert_filtered(compiled(images), images, exact)
    in_place = {"xla_gpu_enable_dynamic_slice_fusion": True, "xla_gpu_graph_min_graph_size": 1}
    looped = (
        jax.jit(lambda images: jax.lax.map(sample(True), images)).lower(images).compile(in_place)
    )
    assert_filtered(looped(images), images, exact)


@pytest.mark.gpu
def test_hardware_filter_does_use_the_hardware():
    assert along_a_row([0, 1024], [1 / 1024], hardware_filter=True) == [0]


def test_threads_filter_different_images_at_once():
    coordinates = scattered((50, 64), 1000)

    def drive(thread):
        image = np.full((50, 64), thread, np.float32)
        image = jax.device_put(image, jax.devices()[thread % jax.device_count()])
        results = [
            map_coordinates(image, coordinates, 1, "wrap", hardware_filter=True) for _ in range(100)
        ]
        np.testing.assert_allclose(results, thread, 1e-6)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))


def test_ten_thousand_calls_leave_nothing_behind():
    arguments = jax.device_put([samples.normal((9, 11)), scattered((9, 11), 50)])
    sample = jax.jit(lambda *a: map_coordinates(*a, 1, hardware_filter=True))

    def held_after(calls):
        for _ in range(calls):
            sample(*arguments)
        # The second of these finds every earlier texture unused.
        for _ in range(2):
            sample(*arguments).block_until_ready()
        memory = jax.devices()[0].memory_stats() or {}
        return _native.live_texture_count(), len(jax.live_arrays()), memory.get("bytes_in_use", 0)

    before, after = held_after(10), held_after(10_000)
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] <= before[2] + 2**16


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_sharded_stack_and_sharded_coordinates_exchange_nothing(kind, filtered):
    mesh, images = plane(kind), samples.normal((4, 20, 30), scale=9).round()
    coordinates = np.stack([scattered((20, 30), (DEVICES, 50), seed) for seed in range(4)]).round()
    sample = jax.vmap(lambda *a: map_coordinates(*a, 1, "wrap", hardware_filter=filtered))
    arguments = put(images, mesh, P("a")), put(coordinates, mesh, P("a", None, "b"))
    compiled = jax.jit(sample).lower(*arguments).compile()
    expected = [
        oracles.map_coordinates(*pair, 1, "wrap") for pair in zip(images, coordinates, strict=True)
    ]
    assert_matches(compiled(*arguments), np.stack(expected))
    assert collective_sizes(compiled) == []
    assert kernel_inputs(compiled) == [coordinates.size // DEVICES]


@pytest.mark.gpu
def test_the_hardware_filter_stays_out_of_cuda_graphs(tmp_path):
    def sample(image, coordinates):
        return map_coordinates(image, coordinates, 1, hardware_filter=True)

    arguments = samples.normal((20, 30)), scattered((20, 30), 50)
    assert kernels_in_and_beside_graphs(sample, arguments, tmp_path) == (0, 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": np.ones((2,) * 4)}, ValueError, "1 to 3 dimensions, not 4. Use jax.vmap"),
        ({"input": np.ones((2, 2), "c8")}, TypeError, "input must have dtype"),
        ({"input": np.ones((2, 0))}, ValueError, "pixels on each side"),
        ({"coordinates": np.ones((3, 5))}, ValueError, "must be a sequence of length 2"),
        ({"coordinates": [[1, 2], [1, 2, 3]]}, ValueError, "must broadcast together"),
        ({"order": 2}, ValueError, "order must be 0, 1 or 3, not 2; scipy"),
        ({"order": 3, "hardware_filter": True}, ValueError, "a 2-D image and order 0 or 1"),
        ({"prefilter": 1}, TypeError, "prefilter must be True or False"),
        ({"mode": "edge"}, ValueError, "mode must be one of"),
        ({"cval": np.ones(2)}, ValueError, "cval must be a scalar"),
        ({"input": np.ones((2, 2), "u1"), "hardware_filter": True}, TypeError, "needs float32"),
        ({"input": np.ones((65_001, 1)), "hardware_filter": True}, ValueError, "up to 65000 ×"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        map_coordinates(**({"input": np.ones((2, 2)), "coordinates": [0, 0], "order": 1} | change))
