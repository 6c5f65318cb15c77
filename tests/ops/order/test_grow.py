"""`grow` also rejects the neighbours of outliers, as in astropy."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_clips_alike
from jax_gpuops import sigma_clip, sigma_clipped_stats
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes
from meshes import put, shard_size


def with_outliers(shape):
    x = samples.normal(shape, float)
    x.flat[::211], x.flat[5::307] = 9, np.nan
    return x


def test_known_results():
    x = np.float32([np.nan, 1, 2, 1, 99, 2, 1, 2])
    clip = sigma_clip(x, 2, grow=1)
    assert clip.mask.tolist() == [True, False, False, True, True, True, False, False]
    assert (clip.mean, clip.count, clip.upper) == (1.5, 4, 2.5)
    assert jax.grad(lambda x: sigma_clip(x, 2, grow=1).mean)(x).tolist() == [0] * 8


@pytest.mark.astropy
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("shape", "axis", "grow"),
    [
        ((900,), None, 3),
        ((40, 50), None, 1.5),
        ((40, 50), None, 0.5),
        ((9, 300), 1, True),
        ((20, 3, 30), (0, 2), 2.9),
        ((9, 10, 11), None, 1.8),
        ((5, 6, 7, 8), None, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"maxiters": 1},
        {"maxiters": None, "sigma": 2.8, "cenfunc": "mean", "stdfunc": "mad_std"},
    ],
    ids=str,
)
def test_astropy_agrees(shape, axis, grow, options):
    from astropy import stats

    x = np.ma.array(with_outliers(shape), mask=samples.normal(shape, seed=1) > 2)
    options = options | {"axis": axis, "grow": grow}
    clip = sigma_clip(x, **options)
    masked, *bounds = stats.sigma_clip(x, return_bounds=True, **options)
    np.testing.assert_array_equal(clip.mask, masked.mask)
    np.testing.assert_allclose([clip.lower, clip.upper], np.squeeze(bounds), 1e-12)
    expected = stats.sigma_clipped_stats(x, **options)
    np.testing.assert_allclose(sigma_clipped_stats(x, **options), expected, 1e-12, 1e-14)


def test_a_radius_beyond_the_largest_window():
    x = np.zeros((190, 190), np.float32)
    x[0, 0] = 1
    expected = np.hypot(*np.indices(x.shape)) <= 91
    np.testing.assert_array_equal(sigma_clip(x, grow=91, maxiters=1).mask, expected)
    assert sigma_clip(x.ravel(), grow=20_001, maxiters=1).count == x.size - 20_002


def test_each_member_of_a_map_takes_its_own_rounds():
    x = np.stack([with_outliers((20, 30)), np.zeros((20, 30))]).astype(np.float32)
    mapped = jax.vmap(lambda x: sigma_clip(x, grow=1.5))(x)
    assert_clips_alike(mapped, sigma_clip(x, grow=1.5, axis=(1, 2)))


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_a_sharded_image_is_not_gathered(kind):
    data = with_outliers((32 * DEVICES, 384)).astype(np.float32)
    x, clip = put(data, plane(kind), P("a", "b")), jax.jit(lambda x: sigma_clip(x, grow=1.5))
    compiled = clip.lower(x).compile()
    assert_clips_alike(compiled(x), clip(data))
    assert max(collective_sizes(compiled)) < shard_size(x) / 2


@pytest.mark.sharded
def test_each_shard_of_a_shard_map_grows_its_own():
    data, mesh = with_outliers((DEVICES, 500)).astype(np.float32), plane("explicit")
    mapped = jax.shard_map(
        lambda x: sigma_clip(x, grow=2).mask,
        mesh=mesh,
        in_specs=P(("a", "b")),
        out_specs=P(("a", "b")),
    )
    assert_clips_alike(
        mapped(put(data, mesh, P(("a", "b")))), sigma_clip(data, axis=1, grow=2).mask
    )
