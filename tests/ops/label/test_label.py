"""`label` gives SciPy's numbers, on one device and on many."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import ndimage

import oracles
from cases import DEVICES
from checks import assert_matches, collective_count, temporary_bytes
from jax_gpuops import label
from jax_gpuops._ops.label.label import _labelled
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes, kernel_inputs
from meshes import cube, line, put, shard_size


def noise(shape, share, seed=0):
    return np.random.default_rng(seed).random(shape) < share


def structure_of(flags):
    """From the steps before its center."""
    return np.array([*flags, True, *flags[::-1]]).reshape((3,) * {1: 1, 4: 2, 13: 3}[len(flags)])


def spiral(side):
    """One path, a pixel wide, from a corner to the middle."""
    image, place, step = np.zeros((side, side), bool), 0j, 1j
    for length in [side - 1, *np.repeat(np.arange(side - 1, 0, -2), 2)]:
        path = place + step * np.arange(length + 1)
        image[path.real.astype(int), path.imag.astype(int)] = True
        place, step = path[-1], step * -1j
    return image


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)), ids=str)
def test_every_structure_of_a_plane(flags):
    x = np.stack([noise((37, 45), share) for share in (0.1, 0.4, 0.6, 0.9, 1)])
    structure = structure_of(flags)
    assert_matches(label(x, structure, axes=(1, 2)), oracles.label(x, structure, (1, 2)))


@pytest.mark.parametrize("seed", range(12))
def test_structures_of_a_volume(seed):
    structure = structure_of(noise(13, 0.3, seed).tolist())
    if seed < 3:
        structure = ndimage.generate_binary_structure(3, seed + 1)
    x = np.stack([noise((9, 7, 35), share, seed) for share in (0.1, 0.3, 0.6, 1)])
    assert_matches(label(x, structure, axes=(1, 2, 3)), oracles.label(x, structure, (1, 2, 3)))


SHAPES = [(1,), (64,), (70_001,), (1, 1), (1, 99), (99, 1), (4000, 2), (2, 4000), (32, 32)]
SHAPES += [(700, 513), (5, 1, 7), (300, 3, 3), (2, 2, 2), (40, 64, 65), (0,), (3, 0)]


@pytest.mark.vectorized
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(shape):
    for share, structure in itertools.product((0, 0.3, 0.6, 1), (None, np.ones((3,) * len(shape)))):
        x = noise(shape, share)
        assert_matches(label(x, structure), oracles.label(x, structure))


@pytest.mark.parametrize("axes", [0, -1, (0, 2), (2, 0), (1, 2, 3), (3, 0, 1)], ids=str)
def test_the_other_axes_are_a_stack(axes):
    x = noise((5, 3, 6, 2), 0.5)
    structure = structure_of(noise({1: 1, 2: 4, 3: 13}[np.size(axes)], 0.5, 3).tolist())
    assert_matches(label(x, structure, axes=axes), oracles.label(x, structure, axes))


def test_a_scalar_is_an_image():
    assert [own.tolist() for own in label(5)] == list(ndimage.label(5)) == [1, 1]


def test_long_paths():
    for x in spiral(601), np.ones((200_000, 2), bool):
        labels, count = label(x)
        assert count == 1
        np.testing.assert_array_equal(labels, x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.uint64])
def test_what_is_not_zero_counts(dtype):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}").type
    top = ~(~bits(0) >> bits(1))
    x = np.array([1, 0, top, 0, ~bits(0), 0, 1], bits).view(dtype)
    assert_matches(label(x), oracles.label(x))


def test_masked_pixels_are_background():
    assert label(np.ma.array([1, 1, 1], mask=[0, 1, 0]))[0].tolist() == [1, 0, 2]


def test_ids_of_64_bits(x64):
    x = noise((3, 200, 301), 0.55)
    found = _labelled(x, np.ones((3, 3)), np.int64)
    labels, counts = oracles.label(x, np.ones((3, 3)), (1, 2))
    assert_matches(
        [found["labels"], found["count"].ravel()], [labels.astype(int), counts.astype(int)]
    )


@pytest.mark.large
@pytest.mark.gpu
def test_a_stack_of_more_than_2_to_the_31_pixels():
    image = noise((1024, 1024), 0.5)
    labels, counts = label(jnp.broadcast_to(image, (2049, 1024, 1024)), axes=(1, 2))
    expected, count = oracles.label(image)
    assert jax.jit(lambda labels: (labels == expected).all())(labels)
    assert (counts == count).all()


def test_its_workspace_is_under_three_bytes_a_pixel():
    assert temporary_bytes(label, jax.ShapeDtypeStruct((999, 1001), bool)) < 3e6


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones((2,) * 4),), ValueError, "up to 3 axes"),
        ((np.ones((2, 2)), np.ones(3)), ValueError, r"must have shape \(3, 3\)"),
        ((np.ones(2), [1, 1, 0]), ValueError, "symmetric"),
        ((np.ones(2, np.complex64),), TypeError, "input must have dtype"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        label(*arguments)


def test_a_traced_structure_is_an_error():
    with pytest.raises(TypeError, match="known while tracing"):
        jax.jit(label)(np.ones(3), np.ones(3))


def on_uneven_shards(x, mesh, spec, *arguments, **options):
    """The padding is set, and would join the objects along the edge."""
    longer = np.pad(x, [(0, -n % DEVICES) for n in x.shape], constant_values=True)

    def cut_and_call(longer):
        own = longer[tuple(map(slice, x.shape))]
        own = jax.lax.with_sharding_constraint(own, NamedSharding(mesh, spec))
        return label(own, *arguments, **options)

    return jax.jit(cut_and_call, out_shardings=NamedSharding(mesh, P()))(put(longer, mesh, spec))


@pytest.mark.sharded
def test_rows_that_meet_on_another_device():
    x = np.array([[1, 0, 1], [1, 0, 1], [1, 1, 1]], bool)
    assert_matches(on_uneven_shards(x, line("auto"), P("a")), [x.astype(np.int32), np.int32(1)])


@pytest.mark.sharded
@pytest.mark.parametrize("spec", [P(("a", "b")), P(None, ("b", "a")), P("a", "b")], ids=str)
def test_a_spiral_through_every_shard(spec):
    x = put(spiral(32 * DEVICES), plane("explicit"), spec)
    compiled = jax.jit(label).lower(x).compile()
    labels, count = compiled(x)
    assert_matches([labels, count], [spiral(32 * DEVICES).astype(np.int32), np.int32(1)])
    assert labels.sharding.is_equivalent_to(x.sharding, 2)
    assert " while(" not in compiled.as_text()
    assert collective_count(compiled) <= 10
    assert max(collective_sizes(compiled)) <= DEVICES * max(x.sharding.shard_shape(x.shape))
    assert max(kernel_inputs(compiled)) == shard_size(x)


@pytest.mark.sharded
@pytest.mark.parametrize(
    ("shape", "spec", "axes"),
    [
        ((101,), P(("a", "b", "c")), None),
        ((DEVICES + 1, 23), P(("c", "a"), "b"), None),
        ((11, 9, 13), P("a", "b", "c"), None),
        ((11, 9, 13), P("c", None, ("b", "a")), None),
        ((7, 1, 13), P("b", None, "a"), None),
        ((11, 3, 13), P("a", "b", "c"), (0, 2)),
    ],
    ids=str,
)
def test_any_split(shape, spec, axes):
    rank = len(axes or shape)
    slanted = structure_of(noise({1: 1, 2: 4, 3: 13}[rank], 0.4, 5).tolist())
    for structure, share in (None, 0.55), (np.ones((3,) * rank), 0.2), (slanted, 0.4):
        x = noise(shape, share)
        found = on_uneven_shards(x, cube("auto"), spec, structure, axes=axes)
        assert_matches(found, oracles.label(x, structure, axes))


@pytest.mark.sharded
def test_a_stack_exchanges_nothing():
    data = noise((DEVICES, 9, 11), 0.5)
    x = put(data, line("explicit"), P("a"))
    compiled = jax.jit(lambda x: label(x, axes=(1, 2))).lower(x).compile()
    assert_matches(compiled(x), oracles.label(data, axes=(1, 2)))
    assert collective_count(compiled) == 0
