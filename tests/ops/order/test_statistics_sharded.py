"""What crosses between devices for the quantiles, mad_std and sigma_clip."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES, HISTOGRAMS
from checks import assert_clips_alike, assert_matches, assert_never_gathered, collective_count
from jax_gpuops import mad_std, median, nanquantile, quantile, sigma_clip
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes, kernel_inputs
from meshes import line, put, shard_size

pytestmark = pytest.mark.sharded
Q = [0, 0.3, 0.5, 1]
# On a GPU, XLA joins the all-reduces of ops that run side by side.
OF_THREE_OPS = 3 * HISTOGRAMS


def compile_and_check(data, x, axis, **rule):
    def everything(x):
        spread = mad_std(x, axis, ignore_nan=True)
        return nanquantile(x, Q, axis), spread, sigma_clip(x, axis=axis, **rule)

    compiled = jax.jit(everything).lower(x).compile()
    *exact, clipped = compiled(x)
    expected = oracles.nanquantile(data, Q, axis), oracles.mad_std(data, axis, ignore_nan=True)
    assert_matches(exact, expected)
    assert_clips_alike(clipped, oracles.sigma_clip(data, axis=axis, **rule))
    return compiled, clipped


@pytest.mark.parametrize("name", ["heavy tails", "two values", "far from zero", "mostly NaN"])
def test_a_long_sharded_axis_exchanges_only_histograms(name):
    data = samples.distributed(name, 2**18)
    x = put(data, line("explicit"), P("a"))
    compiled, clipped = compile_and_check(data, x, None, maxiters=None)
    assert_never_gathered(compiled, shard_size(x), OF_THREE_OPS)
    assert clipped.mask.sharding.is_equivalent_to(x.sharding, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "few values", "sorted", "skewed"])
def test_shards_agree_on_a_sampled_bracket(name):
    data = samples.distributed(name, 2**22)
    x = put(data, line("explicit"), P("a"))
    compiled, _ = compile_and_check(data, x, None, stdfunc="mad_std")
    assert_never_gathered(compiled, shard_size(x), OF_THREE_OPS)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int32])
@pytest.mark.parametrize("length", [2**16, 2**22])
def test_a_median_never_makes_the_host_wait(dtype, length):
    """The middle ranks lie far apart, each among too many close keys to gather."""
    kind = np.dtype(f"i{np.dtype(dtype).itemsize}")
    near = (np.array(100, dtype).view(kind) + np.arange(length // 2) % 7).astype(kind).view(dtype)
    data = np.random.default_rng(0).permutation(np.concatenate([-near, near + near // 50]))
    x = put(data, line("explicit"), P("a"))
    compiled = jax.jit(median).lower(x).compile()
    assert_matches(compiled(x), oracles.median(data))
    assert " while(" not in compiled.as_text()


def test_many_quantiles_exchange_only_histograms():
    data, q = samples.normal(2**20), np.linspace(0, 1, 1000)
    x = put(data, line("explicit"), P("a"))
    compiled = jax.jit(lambda x: quantile(x, q)).lower(x).compile()
    assert_matches(compiled(x), oracles.quantile(data, q))
    assert_never_gathered(compiled, shard_size(x), HISTOGRAMS)


@pytest.mark.parametrize("length", [2**17, 5 * DEVICES])
def test_weights_give_the_same_bits_on_any_sharding(length):
    """Each q lies within rounding of a step of the cumulative weights."""
    data, weights = np.arange(length, dtype=np.float32), np.exp(9 * samples.normal(length))
    q = (weights.cumsum(dtype=float) / weights.sum(dtype=float))[:: length // 20].clip(0, 1)
    weighted = jax.jit(lambda a, w: quantile(a, q, method="inverted_cdf", weights=w))
    order = np.random.default_rng(0).permutation(length)
    shuffled = (put(each[order], line("explicit"), P("a")) for each in (data, weights))
    assert_matches(weighted(*shuffled), jax.device_get(weighted(data, weights)))


@pytest.mark.parametrize("spec", [P("a"), P(None, "a")], ids=["frames", "rows"])
@pytest.mark.parametrize("axis", [None, 0])
def test_one_bad_pixel_map_for_a_sharded_stack(axis, spec):
    data = (1000 + 9 * samples.normal((2 * DEVICES, 8 * DEVICES, 600)) ** 3).astype(np.uint16)
    good, mesh = samples.normal(data.shape[1:], seed=1) > -2, line("explicit")
    x = put(data, mesh, spec)
    clip = jax.jit(lambda x, good: sigma_clip(x, axis=axis, where=good))
    compiled = clip.lower(x, put(good, mesh, P())).compile()
    pixels = np.s_[..., :3] if axis == 0 else ...
    expected = oracles.sigma_clip(data[pixels], axis=axis, where=good[pixels])
    assert_clips_alike([each[pixels] for each in compiled(x, put(good, mesh, P()))], expected)
    assert max(collective_sizes(compiled), default=0) <= 1.1 * shard_size(x)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.uint32, np.float64])
def test_long_slices_that_finish_in_different_rounds(dtype):
    # Shorter ones would be cheaper to trade.
    length = 2**20 // min(np.dtype(dtype).itemsize, 4)
    data = abs(samples.normal((length, 4), scale=5)) ** np.array([0, 0.5, 1, 1.5])
    data = data.astype(dtype)
    x = put(data, plane("auto"), P("b", "a"))
    compiled, _ = compile_and_check(data, x, 0, sigma=2.2, stdfunc="mad_std")
    assert_never_gathered(compiled, shard_size(x), 2 * len(Q) * HISTOGRAMS)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("length", [16, 1000, 70_000])
@pytest.mark.parametrize("axis", [0, 1])
def test_no_data_crosses_when_another_axis_is_sharded(kind, length, axis):
    data = np.moveaxis(samples.normal((length, 2 * DEVICES)) ** 3, 0, axis)
    x = put(data, line(kind), P(None, "a") if axis == 0 else P("a"))
    compiled, _ = compile_and_check(data, x, axis)
    assert kernel_inputs(compiled) == [shard_size(x)] * 4
    assert collective_count(compiled) == 0


@pytest.mark.parametrize(
    ("shape", "spec"),
    [((16, 64, 24), P(("a", "b"))), ((16, 64, 24), P("b", "a")), ((16, 101), P("b"))],
)
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_short_slices_are_exchanged(shape, spec, kind):
    data = samples.normal(shape) ** 3
    x = put(data, plane(kind), spec)
    compiled, clipped = compile_and_check(data, x, 0)
    assert clipped.mask.sharding.is_equivalent_to(x.sharding, x.ndim)
    assert collective_count(compiled, ["all-to-all"]) > 0
    assert max(kernel_inputs(compiled)) <= 1.1 * shard_size(x)
    assert max(collective_sizes(compiled)) <= max(1.1 * shard_size(x), 1.1 * len(Q) * data[0].size)


def test_flags_that_all_traded_slices_share():
    data, good = samples.normal((4 * DEVICES, 50)), samples.normal((4 * DEVICES, 1), seed=1) > -1
    x, where = (put(each, line("explicit"), P("a")) for each in (data, good))
    compiled = jax.jit(lambda x, where: median(x, 0, where=where)).lower(x, where).compile()
    assert_matches(compiled(x, where), oracles.median(data[good[:, 0]], 0))
    assert_never_gathered(compiled, 1.2 * shard_size(x), 2 * data.shape[1], trades=True)


def test_short_slices_that_are_split_in_two_dimensions():
    data = samples.normal((10 * DEVICES, 16, 16)) ** 3
    x = put(data, plane("explicit"), P(None, "a", "b"))
    compiled, _ = compile_and_check(data, x, (1, 2))
    assert_never_gathered(compiled, shard_size(x), len(Q) * len(data), trades=True)


def test_one_short_slice_is_gathered():
    data = samples.normal(5 * DEVICES) ** 3
    x = put(data, line("explicit"), P("a"))
    compiled, clipped = compile_and_check(data, x, 0)
    # The clip's mask is written where the data lies.
    assert sorted(kernel_inputs(compiled)) == [shard_size(x), *[data.size] * 3]
    assert clipped.mask.sharding.is_equivalent_to(x.sharding, 1)


def test_traded_slices_keep_every_bit():
    data = np.resize(samples.any_bits(np.dtype(np.float32), 99), (DEVICES, 37))
    lowest = jax.jit(lambda x: nanquantile(x, Q, 0, method="lower"))
    actual = lowest(put(data, line("explicit"), P("a")))
    assert_matches(actual.view(np.uint32), np.asarray(lowest(data)).view(np.uint32))


def test_a_round_that_rejects_everything_on_all_shards():
    data = np.tile(np.float32([100, 100, 100, 101, 60000]), 2**13 * DEVICES)
    x = put(data, line("explicit"), P("a"))
    _, clipped = compile_and_check(data, x, None, cenfunc="mean", stdfunc="mad_std")
    assert clipped.count == 0


def test_a_long_sharded_axis_with_no_slices():
    data = samples.normal((2**16, 0))
    compile_and_check(data, put(data, line("explicit"), P("a")), 0)


def test_vmap_exchanges_along_the_mapped_dimension():
    data = samples.normal((5 * DEVICES, 4 * DEVICES))
    x = put(data, line("explicit"), P(None, "a"))
    compiled = jax.jit(jax.vmap(median)).lower(x).compile()
    assert_matches(compiled(x), oracles.median(data, 1))
    assert_never_gathered(compiled, shard_size(x), len(data), trades=True)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("count", [1, 9])
def test_the_gradient_gathers_nothing(kind, count):
    data = samples.normal(2**16)
    mesh = line(kind)
    x = put(data, mesh, P("a"))
    expected = np.zeros_like(data)
    expected[np.argsort(data)[2**15 - 1 : 2**15 + 1]] = count / 2
    with jax.set_mesh(mesh):
        compiled = jax.jit(jax.grad(lambda x: quantile(x, [0.5] * count).sum())).lower(x).compile()
        assert_matches(compiled(x), expected)
    assert_never_gathered(compiled, shard_size(x), HISTOGRAMS)
