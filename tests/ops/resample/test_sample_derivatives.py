"""The derivatives of map_coordinates."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import ndimage
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import samples
from cases import DEVICES
from checks import assert_close, assert_matches, temporary_bytes
from jax_gpuops import map_coordinates
from jax_gpuops._core.boundary import MODES
from jax_gpuops._testing.meshes import plane
from meshes import put
from samples import scattered

NAN, INF = float("nan"), float("inf")


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("shape", "order", "mode"),
    [
        *(((4, 5), order, mode) for order in (1, 3) for mode in MODES),
        ((70,), 3, "constant"),
        ((5, 4, 6), 3, "mirror"),
        ((5, 4, 6), 1, "constant"),
        ((4, 5), 0, "constant"),
    ],
    ids=str,
)
def test_beside_differences(shape, order, mode):
    image, coordinates = samples.normal(shape, float), scattered(shape, 200) / 2 + np.float64(0.03)
    sample = jax.jit(lambda i, c, v: map_coordinates(i, c, order, mode, v))
    check_grads(sample, (image, coordinates, 2.0), 2, eps=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(9,), (40, 50), (5, 6, 7)], ids=str)
def test_jax_agrees_even_on_the_pixels(shape, mode):
    image, coordinates = samples.normal(shape, scale=9).round(), scattered(shape, (40, 130)) / 2

    def gradient(op):
        return jax.jit(jax.grad(lambda *a: op(a[0], list(a[1]), 1, mode, 2).sum(), (0, 1)))

    actual, expected = (
        gradient(op)(image, coordinates) for op in (map_coordinates, ndimage.map_coordinates)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("mode", MODES)
def test_the_transpose_of_a_large_cubic_image(mode):
    image, coordinates = samples.normal((150, 300)), scattered((150, 300), (90, 200)) / 2
    weights = samples.normal((90, 200), seed=1)
    result, pull = jax.vjp(lambda image: map_coordinates(image, coordinates, 3, mode), image)
    np.testing.assert_allclose(
        np.vdot(np.float64(pull(weights)[0]), image), np.vdot(np.float64(result), weights), 0, 2e-3
    )


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("shape", [(3000,), (90, 110), (14, 60, 70)], ids=str)
def test_the_transpose_of_smooth_warps(shape, order, dtype):
    """From all points in one pixel to so few that a block's taps outgrow its shared memory."""
    zooms = np.array([0, 0.02, 0.3, 0.7, 1, 1.35, 1.45, 3])
    turn = np.array([[0.02, 0.05], [0.8, -0.6], [0.6, 0.8]])[-len(shape) :]
    grid = np.tensordot(turn, np.indices((45, 150)) - np.array([22, 75])[:, None, None], 1)
    points = (np.multiply.outer(zooms, grid) + np.reshape(shape, (-1, 1, 1)) / 2.3).astype(dtype)
    images = samples.normal((len(zooms), *shape), dtype)
    weights = samples.normal((len(zooms), 45, 150), dtype, seed=1)
    weights[:, ::3, ::5] = 0

    @jax.jit
    def both_ways(images, points, weights):
        sample = jax.vmap(lambda i, c: map_coordinates(i, c, order, prefilter=False))
        result, pull = jax.vjp(lambda images: sample(images, points), images)
        return result, *pull(weights)

    result, pulled = map(np.float64, both_ways(images, points, weights))
    for own in range(len(zooms)):
        products = np.vdot(pulled[own], images[own]), np.vdot(result[own], weights[own])
        np.testing.assert_allclose(*products, 0, 2e4 * np.finfo(dtype).eps)


def test_an_infinite_cotangent_reaches_only_the_taps_with_weight():
    weights = np.ones((40, 130), np.float32)
    weights[7, 9], weights[20, 70] = INF, NAN
    points = np.indices(weights.shape, np.float32)
    pull = jax.vjp(lambda image: map_coordinates(image, points, 1), weights)[1]
    assert_matches(pull(weights)[0], weights)


@pytest.mark.usefixtures("x64")
def test_a_cubic_has_three_derivatives():
    def derivative(x):
        return map_coordinates(np.arange(-99.0, 99) ** 3, [x + 99], 3, "mirror")

    for expected in 3 * 2.25**2, 6 * 2.25, 6, 0, 0:
        derivative = jax.grad(derivative)
        np.testing.assert_allclose(derivative(2.25), expected, 0, 1e-10)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_derivatives_run_on_our_kernels(order):
    def loss(image, coordinates):
        return (map_coordinates(image, coordinates, order) ** 2).sum()

    arguments = samples.normal((4, 5)), scattered((4, 5), 3)
    program = jax.jit(jax.hessian(loss, (0, 1))).lower(*arguments).as_text()
    assert "spread_samples" in program
    assert not re.search(r"stablehlo\.(gather|scatter)", program)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_a_narrow_images_gradient_is_summed_in_float32(dtype):
    points = np.zeros((1, 4096), np.float32)
    gradient = jax.grad(lambda i: map_coordinates(i, points, 1).astype(np.float32).sum())
    assert_matches(gradient(np.ones(2, dtype)), np.array([4096, 0], dtype))


def test_mapped_points_share_their_images_gradient():
    def loss(image, batch):
        return jax.vmap(lambda points: map_coordinates(image, points, 1))(batch).sum()

    image, batch = np.ones((256, 256), np.float32), np.ones((99, 2, 5), np.float32)
    assert jax.grad(loss)(image, batch)[1, 1] == 99 * 5
    # One image of sums and scales, which is three times as large.
    assert temporary_bytes(jax.grad(loss), image, batch) < 4 * image.nbytes


def test_no_slope_is_invented_beside_a_pixel_that_is_not_finite():
    rows = np.float32([[1000], [1001], [1002], [1003]]).repeat(3, 1)
    y, x = np.indices(rows.shape, np.float32)

    def mean(shift, cval):
        return map_coordinates(rows, [y + shift[0], x + shift[1]], 1, cval=cval).mean()

    for derive, cval in itertools.product([jax.jacfwd, jax.jacrev], [NAN, INF]):
        np.testing.assert_allclose(derive(mean)(np.zeros(2, np.float32), cval), [0.75, 0], 0, 1e-4)

    def at_origin(pixels, derive):
        sample = derive(lambda place: map_coordinates(np.float32(pixels), place, 1))
        return sample(np.zeros(2, np.float32)).tolist()

    assert at_origin([[10, 12], [NAN, 19]], jax.grad) == [0, 2]
    assert at_origin([[10, 12], [15, NAN]], jax.grad) == [5, 2]
    assert at_origin([[10, 12], [15, NAN]], jax.hessian) == [[0, 0], [0, 0]]
    assert at_origin([[10, 12], [15, 19]], jax.hessian) == [[0, 2], [2, 0]]


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_the_gradient_of_a_pair_that_is_itself_sharded(kind):
    mesh, image = plane(kind), samples.normal((5, 8), scale=9).round()
    coordinates = scattered(image.shape, 2 * DEVICES)
    expected = jax.grad(lambda c: ndimage.map_coordinates(image, list(c), 1).sum())(coordinates)
    with jax.set_mesh(mesh):
        gradient = jax.jit(jax.grad(lambda c: map_coordinates(image, c, 1).sum()))
        assert_matches(gradient(put(coordinates, mesh, P("a", "b"))), expected)


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_a_sharded_image_and_its_gradient(kind):
    mesh, image = plane(kind), samples.normal((DEVICES, 8), scale=9).round()
    coordinates = scattered(image.shape, 2 * DEVICES)

    def loss(op):
        return jax.value_and_grad(lambda i, c: op(i, [c[0], c[1]], 1).sum(), (0, 1))

    expected = loss(ndimage.map_coordinates)(image, coordinates)
    with jax.set_mesh(mesh):
        arguments = put(image, mesh, P("a")), put(coordinates, mesh, P(None, "b"))
        assert_matches(jax.jit(loss(map_coordinates))(*arguments), expected)


@pytest.mark.sharded
def test_the_padding_of_uneven_shards_adds_nothing_to_the_gradient():
    mesh, image, count = plane("auto"), samples.normal((5, 6, 7)), 2 * DEVICES - 1
    longer = abs(scattered((2,) * 4, count + 1)) / 2

    def loss(image, points):
        return (map_coordinates(image, points, 3) + 1).prod()

    def cut_and_call(longer):
        sharding = NamedSharding(mesh, P("a", "b"))
        return jax.grad(loss)(image, jax.lax.with_sharding_constraint(longer[:3, :count], sharding))

    run = jax.jit(cut_and_call, out_shardings=NamedSharding(mesh, P()))
    assert_close(run(put(longer, mesh, P("a", "b"))), jax.grad(loss)(image, longer[:3, :count]))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [1, 3])
def test_the_images_gradient_has_the_same_bits_on_every_run(order, dtype):
    points, values = (
        samples.normal((2, 300, 300), dtype, scale=9),
        samples.normal((300, 300), dtype),
    )
    gradient = jax.jit(
        jax.grad(lambda i: (map_coordinates(i, points, order, "wrap") * values).sum())
    )
    runs = {np.asarray(gradient(np.zeros((20, 30), dtype))).tobytes() for _ in range(5)}
    assert len(runs) == 1


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_pixels_gradient_has_its_own_scale(dtype):
    info, inf = np.finfo(dtype), np.inf
    terms = [[info.max / 4, 1], [4 * info.tiny, info.tiny], [1, info.eps], [0, 0]]
    terms = np.array([*terms, [inf, 1], [-inf, -inf], [inf, -inf], [np.nan, inf]], dtype)
    pixels = np.repeat(np.arange(len(terms), dtype=dtype), 2)
    _, pull = jax.vjp(
        lambda image: map_coordinates(image, [pixels], 1), np.zeros(len(terms), dtype)
    )
    with np.errstate(invalid="ignore"):
        assert_matches(pull(terms.ravel())[0], terms.sum(1))
