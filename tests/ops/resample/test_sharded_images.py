"""Few points sample a sharded image where it lies."""

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_close, assert_matches
from jax_gpuops import map_coordinates
from jax_gpuops._core.boundary import MODES
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes, kernel_inputs
from meshes import cube, put
from samples import scattered

pytestmark = pytest.mark.sharded


def with_gradients(image, points, cval, **options):
    result, pull = jax.vjp(
        lambda *a: map_coordinates(*a[:2], cval=a[2], **options), image, points, cval
    )
    return result, *pull(result + 1)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("options", [{"order": 1}, {}, {"mode": "nearest"}], ids=str)
@pytest.mark.parametrize("points_spec", [P(), P(None, ("a", "b"))], ids=str)
def test_neither_the_image_nor_its_gradient_is_gathered(kind, options, points_spec):
    mesh, data = plane(kind), samples.normal((64 * DEVICES, 64 * DEVICES))
    points, cval = abs(scattered(data.shape, 8 * DEVICES)) / 2, np.float32(2)
    run = jax.jit(lambda *a: with_gradients(*a, cval, **options))
    arguments = put(data, mesh, P("a", "b")), put(points, mesh, points_spec)
    with jax.set_mesh(mesh):
        compiled = run.lower(*arguments).compile()
    assert_close(compiled(*arguments), run(data, points))
    assert max(collective_sizes(compiled)) < data.size / DEVICES / 4
    assert max(kernel_inputs(compiled)) < 2 * data.size / DEVICES
    assert compiled(*arguments)[1].sharding.is_equivalent_to(arguments[0].sharding, 2)


def on_uneven_shards(function, image, spec, *others):
    mesh = cube("auto")
    longer = np.pad(image, [(0, -n % DEVICES) for n in image.shape], constant_values=99)

    def cut_and_call(longer):
        own = longer[tuple(map(slice, image.shape))]
        return function(jax.lax.with_sharding_constraint(own, NamedSharding(mesh, spec)), *others)

    return jax.jit(cut_and_call, out_shardings=NamedSharding(mesh, P()))(put(longer, mesh, spec))


@pytest.mark.slow
@pytest.mark.parametrize("mode", [*MODES, "grid-constant"])
@pytest.mark.parametrize(
    ("shape", "spec", "count"),
    [
        ((41 * DEVICES - 1,), P(("a", "b", "c")), 99),
        ((DEVICES + 1, 11), P(("a", "c"), "b"), 50),
        ((5, 3, 7), P("a", "b", "c"), 99),
        ((5, 3), P("a", "b"), 99),
    ],
    ids=["a line", "short shards", "a volume", "more points than pixels"],
)
def test_every_mode_on_uneven_shards(shape, spec, count, mode):
    image, points = samples.normal(shape), scattered(shape, count) / np.float32(1.5)

    def each_order(image):
        return [with_gradients(image, points, 0.5, order=own, mode=mode) for own in (0, 1, 3)]

    assert_close(on_uneven_shards(each_order, image, spec), jax.jit(each_order)(image))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32], ids=str)
def test_the_shares_are_rounded_once(dtype):
    image, points = (
        abs(samples.normal((9, 21), scale=60)).round().astype(dtype),
        scattered((9, 21), 99) / 2,
    )
    points[0, :3] = np.nan, np.inf, 1e20
    if image.dtype.kind == "f":
        image[::4, ::5], points[:, 3:9] = np.nan, [[3], [5]]

    def each_order(image):
        return [map_coordinates(image, points, order, cval=7) for order in (0, 1)]

    assert_matches(on_uneven_shards(each_order, image, P("a", ("b", "c"))), each_order(image))


def test_the_slope_towards_another_devices_nan_is_0():
    image = np.arange(2 * DEVICES, dtype=np.float32)
    image[2] = np.nan
    slope = jax.grad(lambda image, at: map_coordinates(image, [at], 1), 1)
    assert on_uneven_shards(slope, image, P(("a", "b", "c")), 1.0) == slope(image, 1.0) == 0
