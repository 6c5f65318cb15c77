"""The rows that `measure` gives for each label."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import ndimage

import oracles
import samples
from cases import DEVICES
from checks import assert_matches, assert_same_bits
from jax_gpuops import label, measure, segment_max, segment_sum
from jax_gpuops._testing.programs import collective_sizes
from meshes import cube, put


def blobs(shape, width=1.5):
    return ndimage.label(ndimage.gaussian_filter(samples.normal(shape, seed=3), width) > 0.05)


def scattered(shape, count):
    """Some are out of range."""
    return np.random.default_rng(0).integers(-1, count + 2, shape, np.int32)


@pytest.mark.parametrize("shape", [(5000,), (150, 210), (20, 30, 40)], ids=str)
def test_scipy_agrees(shape, x64):
    (labels, count), image = blobs(shape), samples.normal(shape).astype(float)
    found, each = measure(labels, count, image), np.arange(1, count + 1)
    assert [tuple(slice(*ends) for ends in box) for box in found.box.tolist()] == [
        *ndimage.find_objects(labels)
    ]
    np.testing.assert_array_equal(found.area, ndimage.sum_labels(labels > 0, labels, each))
    np.testing.assert_array_equal(found.centroid, ndimage.center_of_mass(labels > 0, labels, each))
    np.testing.assert_allclose(found.sum, ndimage.sum_labels(image, labels, each), 1e-12)
    np.testing.assert_array_equal(found.peak, ndimage.maximum(image, labels, each))
    np.testing.assert_array_equal(
        found.peak_position, ndimage.maximum_position(image, labels, each)
    )


@pytest.mark.vectorized
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *((shape, None) for shape in [(1,), (777,), (2, 900), (900, 3), (130, 257), (0, 4)]),
        *((shape, None) for shape in [(40, 3, 5), (3, 5, 40), (17, 33, 9)]),
        ((300, 5, 7), (1, 2)),
        ((3, 40, 2, 70), (3, 1)),
        ((2, 18, 3, 4), (1, 2, 3)),
    ],
    ids=str,
)
def test_shapes_and_stacks(shape, axes):
    image = samples.normal(shape, scale=2).round() + 0.5
    for labels in scattered(shape, 5), np.ones(shape, np.int32):
        for values in None, image:
            expected = oracles.measure(labels, 5, values, axes)
            assert_matches(measure(labels, 5, values, axes=axes), expected)


def test_more_objects_than_a_tile_has_slots():
    labels, image = scattered((90, 140), 3000), samples.normal((90, 140))
    assert_matches(measure(labels, 3000, image), oracles.measure(labels, 3000, image))


@pytest.mark.parametrize("dtype", [bool, *samples.INTEGERS], ids=str)
def test_sums_of_integers_never_wrap(dtype, x64):
    labels = scattered((40, 50), 3)
    ends = [False, True] if dtype is bool else [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
    image = np.random.default_rng(0).choice(np.array(ends, dtype), labels.shape)
    assert_matches(measure(labels, 4, image), oracles.measure(labels, 4, image))


@pytest.mark.parametrize(
    "dtype", [jnp.float8_e5m2, jnp.bfloat16, np.float16, np.float32, np.float64], ids=str
)
def test_sums_and_peaks_are_those_of_the_segment_ops(dtype, x64):
    labels, info = scattered((60, 70), 9), jnp.finfo(dtype)
    powers = np.random.default_rng(1).integers(info.minexp - 3, info.maxexp - 2, labels.shape)
    image = np.ldexp(samples.normal(labels.shape).clip(-1, 1).astype(float), powers).astype(dtype)
    for own, specials in enumerate([[np.inf], [-np.inf], [np.inf, -np.inf], [np.nan, np.inf]], 1):
        image.flat[np.flatnonzero(labels == own)[3 : 3 + len(specials)]] = specials
    found, real = (
        measure(labels, 9, image),
        np.promote_types(np.float32, f"f{max(info.bits // 8, 2)}"),
    )
    assert_same_bits(found.sum, np.asarray(segment_sum(image, labels - 1, 9, dtype=real)))
    assert_same_bits(found.peak, np.asarray(segment_max(image, labels - 1, 9)))
    assert_matches(found.peak_position, oracles.measure(labels, 9, image).peak_position)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint32, np.int64], ids=str)
def test_labels_of_any_dtype(dtype):
    labels = np.array([0, 1, 1, 2**32 + 1, -1]).astype(dtype)
    assert_matches(measure(labels, 1), oracles.measure(labels, 1))


def test_masked_pixels_belong_to_no_object():
    labels, image = np.ma.array([1, 1, 1, 1], mask=[1, 0, 0, 0]), np.float32([1, 2, 3, 4])
    found = measure(labels, 1, np.ma.array(image, mask=[0, 0, 0, 1]))
    assert [np.ravel(own).tolist() for own in found] == [[2], [1, 3], [1.5], [5], [3], [2]]


def test_it_takes_the_count_of_label_or_a_bound():
    x = blobs((30, 40))[0] > 0
    found = measure(*label(x))
    bounded = jax.jit(lambda x: measure(label(x)[0], 99))(x)
    assert found.area.sum() == bounded.area.sum() == x.sum()
    assert measure(*label([[1, 0, 1], [1, 1, 1]], axes=1), axes=1).area.tolist() == [[1, 1], [3, 0]]
    assert measure(x, 0).box.shape == (0, 2, 2)
    assert_matches(pickle.loads(pickle.dumps(found)), found)
    with pytest.raises(TypeError, match="a count or a bound on it, known while tracing"):
        jax.jit(lambda x: measure(*label(x)))(x)


def test_gradients():
    labels, image = np.int32([1, 1, 0, 2, 2, 2]), np.float32([1, 3, 9, 4, 2, 4])

    def gradient(field):
        return jax.grad(lambda x: getattr(measure(labels, 3, x), field)[:2] @ np.float32([1, 10]))

    assert gradient("sum")(image).tolist() == [1, 1, 0, 10, 10, 10]
    assert gradient("peak")(image).tolist() == [0, 1, 0, 5, 0, 5]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones(3), 1), TypeError, "labels must have"),
        ((np.ones(3, int), -1), ValueError, "num_labels must be from 0"),
        ((np.ones(3, int), 1, np.ones(4)), ValueError, "the labels' shape"),
        ((np.ones((1,) * 4, int), 1), ValueError, "up to 3 axes"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        measure(*arguments)


@pytest.mark.sharded
def test_only_the_tables_cross():
    mesh, spec, own = cube("auto"), P("a", "b", "c"), np.s_[:-1, :-1, :-1]
    shape = (2 * DEVICES,) * 3
    labels, image = scattered(shape, 4), samples.normal(shape).round(1)

    def cut_and_call(*longer):
        cut = (jax.lax.with_sharding_constraint(a[own], NamedSharding(mesh, spec)) for a in longer)
        return measure(next(cut), 4, next(cut))

    arguments = put(labels, mesh, spec), put(image, mesh, spec)
    compiled = jax.jit(cut_and_call).lower(*arguments).compile()
    assert_matches(compiled(*arguments), oracles.measure(labels[own], 4, image[own]))
    assert max(collective_sizes(compiled)) == 4 * 8
