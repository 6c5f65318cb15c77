"""The values that histogram and bincount give."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracles
import samples
from checks import assert_matches, comparable, temporary_bytes
from jax_gpuops import bincount, histogram
from jax_gpuops._testing.programs import kernel_inputs
from order_oracles import magnitudes
from top_oracles import counts_between

DTYPES = samples.DTYPES + samples.FLOAT8


def check(a, *arguments, absolute=False):
    """The counts must be right for whichever edges come with them."""
    counts, edges = histogram(a, *arguments, absolute=absolute)
    edges = np.asarray(edges)
    assert (edges[:-1] <= edges[1:]).all()
    assert_matches(counts, counts_between(magnitudes(a) if absolute else a, edges))
    return counts


def test_the_ends():
    assert histogram(np.arange(5.0), 4, (0, 4))[0].tolist() == [1, 1, 1, 2]
    assert [own.tolist() for own in histogram(np.array([7, 7]), 2)] == [[0, 2], [6.5, 7, 7.5]]
    assert [own.tolist() for own in histogram(np.zeros(0), 2)] == [[0, 0], [0, 0.5, 1]]
    odd = np.float32([np.nan, -np.inf, 1, 3, np.inf])
    assert [own.tolist() for own in histogram(odd, 2)] == [[1, 1], [1, 2, 3]]
    assert histogram(odd, [-np.inf, 2, np.inf])[0].tolist() == [2, 2]
    assert histogram(odd, [0, np.inf])[0].tolist() == [3]


def test_counts_do_not_stop_at_2_to_the_24():
    assert histogram(jnp.zeros(2**25), 1, (0, 1))[0].tolist() == [2**25]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, np.int64])
def test_it_matches_numpy(dtype):
    a = abs(samples.normal((50, 101), scale=30)).round(1).astype(dtype)
    for bins, ends in itertools.product([1, 7, 256], [None, (0.1, 47.3), (5, 5)]):
        assert_matches(histogram(a, bins, ends), np.histogram(a, bins, ends))
    for edges in [0, 1, 1, 5, 60], np.geomspace(0.1, 90, 33), range(0, 99, 3):
        expected = np.histogram(a, edges)
        assert_matches(histogram(a, edges)[0], expected[0])
        np.testing.assert_array_equal(histogram(a, edges)[1], expected[1])


@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_equal_bins_are_numpys_own_with_x64_off(dtype):
    a = abs(samples.normal(5000, scale=30)).round(1).astype(dtype)
    typed = (tuple(np.array([0.1, 47.3]).astype(own)) for own in (dtype, np.float32, np.float64))
    for bins, ends in itertools.product(
        [1, 7, 30], [None, (0.1, 47.3), (5, 5), (0, 50), (1, 999), *typed]
    ):
        try:
            counts, edges = np.histogram(a, bins, ends)
        except ValueError:
            assert dtype.itemsize == 2
            check(a, bins, ends)
            continue
        ours = histogram(a, bins, ends)
        assert_matches(ours[0], counts)
        np.testing.assert_array_equal(ours[1], edges.astype(np.float64))
        if dtype.itemsize < 8:
            assert_matches(histogram(jnp.asarray(a), bins, ends)[0], counts)


@pytest.mark.parametrize(("dtype", "most"), [(np.float16, 3000), (jnp.bfloat16, 300)])
def test_narrow_floats_keep_numpys_edges_exactly_as_long_as_those_rise(dtype, most):
    rng, refused = np.random.default_rng(0), 0
    for bins in np.linspace(most / 10, most, 8, dtype=int):
        for a in (rng.normal(size=(25, 2)) * 2.0 ** rng.integers(-12, 12, (25, 1))).astype(dtype):
            try:
                edges = np.histogram_bin_edges(a, bins)
            except ValueError:
                edges, refused = np.linspace(*sorted(a.tolist()), bins + 1), refused + 1
            assert_matches(histogram(a, bins)[1], edges.astype(np.float32))
    assert 20 < refused < 180


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_bins_that_are_too_fine_for_the_data_get_float32_edges(dtype):
    a = samples.normal(5000, dtype)
    for ends in None, (-3, 3), (0, 1e6 if dtype == np.float16 else 200):
        edges = np.linspace(*(ends or (float(a.min()), float(a.max()))), 4097).astype(np.float32)
        assert_matches(histogram(a, 4096, ends), (counts_between(a, edges), edges))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("holder", [np.asarray, jnp.asarray])
def test_integers_that_float32_skips(holder, wrap):
    times = holder(np.int32(1700000000 + np.arange(600)))
    assert wrap(lambda a: histogram(a, 10)[0])(times).tolist() == [60] * 10
    a = holder(np.int32([20000001, 20000003, 20000005]))
    assert wrap(lambda a: histogram(a, 2, (a[0], a[-1]))[0])(a).tolist() == [1, 2]


@given(st.data(), st.sampled_from(DTYPES), st.sampled_from(DTYPES), st.booleans())
def test_any_values_between_any_edges(data, dtype, edge_dtype, absolute):
    a = data.draw(samples.arrays(dtype, 30))
    edges = np.append(data.draw(samples.arrays(edge_dtype, 5)), np.ones(1, edge_dtype))
    with np.errstate(invalid="ignore"):
        edges[np.isnan(comparable(edges))] = 0
    with jax.enable_x64(True):
        check(a, edges[np.argsort(comparable(edges))], absolute=absolute)


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_finite_element_lies_in_the_default_range(dtype):
    a = samples.any_bits(dtype, 5000)
    with jax.enable_x64(dtype.itemsize == 8), np.errstate(invalid="ignore"):
        for part, absolute in (a, False), (a, True), (np.resize(a[-2:], len(a)), False):
            finite = np.isfinite(comparable(part)).sum()
            assert check(part, 100, absolute=absolute).sum() == finite


@pytest.mark.parametrize("bins", [3, 256, 4096, 20_000, 100_000, 400_000])
def test_elements_on_and_beside_each_edge(bins):
    edges = np.linspace(-0.7, 3.1, bins + 1).astype(np.float32)
    a = np.concatenate(
        [edges, np.nextafter(edges, np.float32(-9)), np.nextafter(edges, np.float32(9))]
    )
    assert_matches(histogram(a, bins, (-0.7, 3.1)), np.histogram(a, bins, (-0.7, 3.1)))
    uneven = edges * abs(edges)
    assert_matches(histogram(a, uneven), np.histogram(a, uneven))


@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_long_arrays_of_hard_data(name):
    a = samples.distributed(name, 2**20 + 3)
    for bins in 256, 2**17:
        assert_matches(histogram(a, bins, (-4, 5)), np.histogram(a, bins, (-4, 5)))


def test_subnormals_and_more_bins_than_floats():
    assert check(np.arange(9, dtype=np.uint32).view(np.float32), 4).sum() == 9
    assert check(np.float32([1e30, 1e30]), 3).sum() == 2
    assert check(np.float32([1, 1.0000001, 1.0000002]), 50).sum() == 3


def test_where_and_masked_arrays():
    a, where = samples.normal((30, 40)), samples.normal(40, seed=1) > 0
    expected = np.histogram(a[:, where], 9)
    assert_matches(histogram(a, 9, where=where), expected)
    assert_matches(histogram(np.ma.array(a, mask=np.tile(~where, (30, 1))), 9), expected)
    assert_matches(histogram(a, 2, where=False), np.histogram(a[:0], 2))


def test_a_traced_range_or_edges():
    a = samples.normal(999).round(1)
    in_range = jax.jit(lambda *ends: histogram(a, 30, ends))
    assert_matches(in_range(-0.9, 2.1), histogram(a, 30, (-0.9, 2.1)))
    assert all(not in_range(*ends)[0].any() for ends in ((2.0, 1.0), (0.0, np.inf), (np.nan, 1.0)))
    between = jax.jit(lambda *edges: histogram(a, edges)[0])
    assert_matches(between(-1.0, 0.0, 3.0), np.histogram(a, np.float32([-1, 0, 3]))[0])
    assert not between(-1.0, 4.0, 3.0).any()


@pytest.mark.parametrize("length", [7, 50_001])
def test_vmap_is_one_call(length):
    a, tops = samples.normal((5, length)), np.float32([1, 2, 3, 4, 5])

    def counted(a, top):
        return histogram(a, 12, (-1, top)), bincount((3 * a).astype(int), length=4)

    compiled = jax.jit(jax.vmap(counted)).lower(a, tops).compile()
    assert len(kernel_inputs(compiled)) == 2
    (counts, _), occurrences = compiled(a, tops)
    for i, top in enumerate(tops.tolist()):
        assert_matches(counts[i], np.histogram(a[i], 12, (-1, top))[0])
        assert_matches(occurrences[i], oracles.bincount((3 * a[i]).astype(int), 4))


def test_temporaries_are_small():
    a = jax.ShapeDtypeStruct((2**26,), np.float32)
    assert temporary_bytes(lambda a: histogram(a, 4096, (0, 1), absolute=True), a) < 2**16
    assert temporary_bytes(lambda a: histogram(a, 4096), a) < 2**16


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.INTEGERS, ids=str)
def test_bincount_ignores_what_lies_outside(dtype):
    x = np.concatenate(
        [samples.any_bits(dtype, 99), samples.normal(70_000, int, scale=99).astype(dtype)]
    )
    for length in 0, 1, 200, 70_000, 700_000:
        assert_matches(bincount(x, length=length), oracles.bincount(x.astype(object), length))


def test_bincount_finds_its_length_outside_a_trace():
    x = np.array([[3, 0], [3, 5]])
    assert_matches(bincount(x), np.bincount(x.ravel()))
    assert bincount(x > 0).tolist() == [1, 3]
    assert bincount(x[:0]).tolist() == bincount([]).tolist() == []
    for negative in [0, -1], jnp.array([0, -1]):
        with pytest.raises(ValueError, match="x must not be negative, but holds -1"):
            jax.jit(lambda own=negative: bincount(own))()
    with pytest.raises(TypeError, match="length must be given under jit"):
        jax.jit(bincount)(x)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0,), ValueError, "bins must lie between 1 and 1073741824, but is 0"),
        ((2**30 + 1,), ValueError, "bins must lie between 1 and 1073741824"),
        ((2.5,), TypeError, "bins must be an integer or an array of edges"),
        (("auto",), TypeError, "bins must be an integer or an array of edges"),
        (([1],), ValueError, "at least two edges"),
        ((np.ones((2, 2)),), ValueError, "at least two edges"),
        (([0, 2, 1],), ValueError, "bins must be edges in rising order"),
        (([0, np.nan],), ValueError, "with no NaN"),
        ((3, (2, 1)), ValueError, "range must not start above its end"),
        ((3, (0, np.inf)), ValueError, "range must be finite"),
        ((3, (0, 1e39)), ValueError, "range must be finite in float32"),
        ((3, 5), ValueError, "range must be a lower and an upper end"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        histogram(np.ones(3, np.float32), *arguments)


def test_errors_of_bincount():
    with pytest.raises(TypeError, match="x must have dtype bool or an integer dtype"):
        bincount(np.ones(2))
    with pytest.raises(ValueError, match="length must lie between 0 and"):
        bincount(np.ones(2, int), length=-1)
    with pytest.raises(ValueError, match="one more than x's largest element must lie between"):
        bincount(np.array([2**31 - 1]))


@pytest.mark.large
@pytest.mark.usefixtures("x64")
def test_a_count_beyond_2_to_the_32():
    assert bincount(np.ones(2**32 + 8, np.int8), length=2).tolist() == [0, 2**32 + 8]
