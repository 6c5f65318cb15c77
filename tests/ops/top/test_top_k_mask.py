"""The values that top_k_mask and tree_top_k_mask give."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracles
import samples
from checks import assert_matches, temporary_bytes
from jax_gpuops import notnear_count, top_k, top_k_mask, tree_top_k_mask
from jax_gpuops._ops.top.amount import as_amount, k_operand, read_amount

any_dtype = st.sampled_from(samples.DTYPES + samples.FLOAT8)
any_ranking = st.fixed_dictionaries({"largest": st.booleans(), "absolute": st.booleans()})


def check(x, k, axis=None, **options):
    """An array k is traced, since it may be out of range."""
    mask = functools.partial(top_k_mask, axis=axis, **options)
    actual = (mask if isinstance(k, int) else jax.jit(mask))(x, k)
    assert_matches(actual, oracles.top_k_mask(x, k, axis, **options))


def check_tree(leaves, k, **options):
    expected = oracles.tree_top_k_mask(leaves, k, **options)
    assert_matches(tree_top_k_mask(leaves, k, **options), expected)


@given(st.data(), any_dtype, samples.shapes(), any_ranking)
def test_any_array(data, dtype, shape, ranking):
    x, axis = data.draw(samples.arrays(dtype, shape)), data.draw(samples.axes(len(shape)))
    k = np.random.default_rng(0).integers(-1, 9, np.zeros(shape).sum(axis).shape)
    with jax.enable_x64(True):
        check(x, jnp.asarray(k), axis=axis, **ranking)


@pytest.mark.parametrize("axis", [(0, 1), (1, 0), (-1, 0)], ids=str)
def test_ties_go_by_row_major_order_however_the_axes_are_listed(axis):
    x = np.zeros((2, 2), np.float32)
    assert top_k_mask(x, 2, axis=axis).tolist() == [[True, True], [False, False]]
    check(x, 2, axis)


@pytest.mark.parametrize("length", [4, 17, 256, 513, 4099, 16384, 16385, 2**16 + 4, 2**18 - 1])
def test_every_size_on_hard_data(length):
    x = samples.distributed_columns(length)
    for turn, share in enumerate([0, 0.001, 0.1, 0.55, 1]):
        k = (share * length + np.arange(x.shape[1]) - 2).astype(np.int32)
        check(x.T.copy(), k, axis=1, largest=turn != 1)
        check(x, k, axis=0, largest=turn == 1)


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "dtype", [*samples.ONE_PER_WIDTH, np.dtype(np.int64), samples.FLOAT8[0]], ids=str
)
def test_every_width_and_several_axes(dtype):
    x = np.random.default_rng(0).choice(samples.any_bits(dtype, 500), (150, 3, 131))
    check(x, 9000, axis=(0, 2), absolute=True)
    check(x, 9000, largest=False)
    check(x[:9], 99, axis=(0, 2))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize("length", [2, 3, 8, 13, 47, 300, 1100])
def test_many_interleaved_slices(length, dtype):
    rng = np.random.default_rng(length)
    for outer, inner in (270, 1), (99, 3), (2, 141):
        x = rng.choice(samples.any_bits(dtype, 2 * length), (outer, length, inner))
        k = rng.integers(0, length + 1, (outer, inner))
        check(x, k, axis=1, largest=inner != 3, absolute=inner == 1)


@pytest.mark.parametrize(("length", "inner"), [(9001, 141), (40_000, 19), (70_001, 3)])
def test_ties_in_long_interleaved_slices(length, inner):
    x = samples.normal((length, inner), scale=3).round()
    check(x, np.linspace(0, length, inner).astype(int), axis=0)


@pytest.mark.parametrize(("length", "k"), [(9001, 5), (2**17 + 3, 50), (2**17, 900)])
def test_a_k_that_is_known_in_a_trace(length, k):
    x = samples.distributed_columns(length)
    ks = np.arange(x.shape[1]) % 3 * k // 2
    for own, axis in (x, 0), (x.T.copy(), 1):
        mask = functools.partial(top_k_mask, k=ks, axis=axis, largest=axis == 0)
        assert_matches(jax.jit(mask)(own), oracles.top_k_mask(own, ks, axis, largest=axis == 0))


@pytest.mark.parametrize(
    ("length", "most", "dtype"),
    [
        (17, 3, "float32"),
        (32, 8, "bfloat16"),
        (31, 9, "int8"),
        (33, 32, "float16"),
        (70, 64, "uint32"),
    ],
)
def test_a_known_k_in_very_many_interleaved_slices(length, most, dtype):
    x = samples.tricky((2**15 // 11 + 1, length, 11), dtype)
    x[0], x[1] = 0, x[1, :1]
    ks = np.arange(x[:, 0].size).reshape(-1, 11) % (most + 1)
    for options in {}, {"largest": False, "absolute": length % 2 == 1}:
        mask = functools.partial(top_k_mask, k=ks, axis=1, **options)
        assert_matches(jax.jit(mask)(x), oracles.top_k_mask(x, ks, 1, **options))


def test_many_long_slices():
    x = samples.normal((17, 20_011), scale=9).round()
    check(x, np.arange(17) ** 4 // 3, axis=1)


def test_exactly_k_among_thousands_of_ties_and_the_same_as_top_k():
    x = samples.normal(2**21, jnp.bfloat16)
    values, indices = top_k(x, 200_001)
    assert (x == values[-1]).sum() > 2000
    assert np.flatnonzero(top_k_mask(x, 200_001)).tolist() == sorted(indices.tolist())


@pytest.mark.parametrize("length", [9, 20_000])
def test_a_traced_k_is_clamped(length):
    x, count = samples.normal(length), jax.jit(lambda x, k: top_k_mask(x, k).sum())
    ks = np.int8(-3), 0, np.uint8(7), 2**31 - 1, np.uint32(2**32 - 1)
    assert [count(x, k) for k in ks] == [0, 0, 7, length, length]
    with jax.enable_x64(True):
        assert [count(x, k) for k in (-(2**63), 2**32 + 1, np.uint64(2**64 - 1))] == [
            0,
            length,
            length,
        ]


def test_the_shapes_that_k_may_have():
    x, k = samples.normal((2, 5, 3)), np.array([1, 2, 4])
    for given_k in k, [1, 2, 4], np.tile(k, (2, 1)), k[None, None]:
        assert top_k_mask(x, given_k, axis=1).sum(1).tolist() == [[1, 2, 4]] * 2
    assert top_k_mask(x > 0, 2, axis=1).sum() == 12


def test_a_new_k_compiles_nothing(caplog):
    x = jnp.arange(7.0)
    top_k_mask(x, 2), tree_top_k_mask([x], 2)
    with jax.log_compiles():
        masks = top_k_mask(x, 3), tree_top_k_mask([x], 4)
    assert "Compiling" not in caplog.text
    assert_matches(masks, (np.arange(7) > 3, np.arange(7) > 2))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_temporaries_are_small(axis):
    x = jax.ShapeDtypeStruct((2**15, 2**12), jnp.bfloat16)
    assert temporary_bytes(lambda x: top_k_mask(x, 99, axis=axis), x) < 0.05 * 2 * x.size
    assert temporary_bytes(lambda *own: tree_top_k_mask(own, 99), x, x) < 0.05 * 4 * x.size


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [
        (7, ValueError, "k must lie between 0 and 6, the length of"),
        (-1, ValueError, "k must lie between 0 and 6"),
        (0.5, TypeError, "k must be an integer"),
        (True, TypeError, "k must have an integer dtype"),
        (None, TypeError, "give either k or fraction"),
        (np.int8(7), ValueError, "k must lie between 0 and 6"),
        (np.ones(2), TypeError, "k must have an integer dtype"),
        (np.ones(2, int), ValueError, r"k must be a scalar.* has shape \(2,\)"),
    ],
)
def test_errors(k, error, message):
    for mask in functools.partial(top_k_mask, axis=None), tree_top_k_mask:
        with pytest.raises(error, match=message):
            mask(np.ones((2, 3)), k)


def test_axis_is_required_above_one_dimension():
    with pytest.raises(ValueError, match=r"axis must be given.* axis=-1 .* axis=None"):
        top_k_mask([[9, 8, 1], [3, 2, 0]], 2)
    assert top_k_mask([9, 1, 8], 2).tolist() == [True, False, True]


@pytest.mark.parametrize("holder", [list, np.int8, jnp.int32])
def test_a_known_k_for_each_slice_is_checked(holder):
    mask = jax.jit(lambda x, k: top_k_mask(x, k(), axis=1), static_argnums=1)
    for k in map(holder, ([1, -1], [4, 1])):
        with pytest.raises(ValueError, match="k must lie between 0 and 3, the length of a slice"):
            mask(np.ones((2, 3)), lambda k=k: k)
    with pytest.raises(ValueError, match=r"in the shape \(2,\) or \(2, 1\), but has shape \(3,\)"):
        top_k_mask(np.ones((2, 3)), holder([1, 1, 1]), axis=1)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["known", "traced"])
def test_a_fraction_gives_the_nearest_k(wrap):
    x = samples.normal((3, 50))
    by_rows = wrap(lambda share: top_k_mask(x, fraction=share, axis=1))
    in_tree = wrap(lambda share: tree_top_k_mask(list(x), fraction=share))
    # As float32, 0.07 lies above its half and 0.11 below.
    for share in 0.0, 0.05, 0.07, 0.11, 0.333, 1:
        assert_matches(by_rows(share), oracles.top_k_mask(x, round(share * 50), 1))
        assert_matches(in_tree(share), oracles.tree_top_k_mask(list(x), round(share * 150)))
    assert by_rows(np.float32([0.1, 0.5, 0.9])).sum(1).tolist() == [5, 25, 45]


def test_a_bad_fraction_raises_or_is_clamped():
    count = jax.jit(lambda share: top_k_mask(np.arange(4), fraction=share).sum())
    for share, clamped in (-0.1, 0), (1.5, 4), (np.nan, 0):
        assert count(share) == clamped
        with pytest.raises(ValueError, match="fraction must lie between 0 and 1"):
            top_k_mask(np.arange(4), fraction=share)
    with pytest.raises(TypeError, match="give either k or fraction"):
        top_k_mask(np.arange(4), 2, fraction=0.5)


def test_a_traced_fraction_of_billions_is_exact():
    def halves(share):
        return k_operand(as_amount(*read_amount(None, share), 7_000_000_001, "x"), 0)

    assert np.asarray(jax.jit(halves)(0.9)).view(np.uint64) == round(0.9 * 7_000_000_001)


@given(st.data(), st.lists(any_dtype, min_size=1, max_size=3), any_ranking)
def test_any_leaves(data, dtypes, ranking):
    leaves = [
        data.draw(samples.arrays(dtype, samples.shapes())) for dtype in 2 * dtypes[1:] + dtypes
    ]
    with jax.enable_x64(True):
        check_tree(leaves, data.draw(st.integers(0, sum(leaf.size for leaf in leaves))), **ranking)


@pytest.mark.parametrize("other", [np.float32, jnp.bfloat16, np.int32])
def test_ties_go_to_the_earlier_leaf(other):
    sizes = 40_001, 1, 0, 2**18, 513, 16_384
    leaves = [
        samples.normal(size, seed=i, scale=2).round().astype(other if i % 2 else np.float32)
        for i, size in enumerate(sizes)
    ]
    for k in 0, 1, 30_000, 170_000, sum(sizes):
        check_tree(leaves, k, absolute=True)


def test_int32_beside_float32_is_exact_with_x64_off():
    masks = tree_top_k_mask([np.float32([2**24]), np.int32([2**24 + 1]), np.float32([2**24])], 2)
    assert [bool(mask[0]) for mask in masks] == [True, True, False]


def test_the_masks_have_the_structure_of_any_training_state():
    state = {"key": jax.random.split(jax.random.key(0)), "name": "adam", "on": np.ones(3, bool)}
    masks = tree_top_k_mask(state | {"w": (jnp.arange(3.0), None, np.ones((0, 2)))}, 2)
    assert jax.tree.map(lambda mask: mask.tolist(), masks) == {
        "key": [False] * 2,
        "name": False,
        "on": [False] * 3,
        "w": ([False, True, True], None, []),
    }
    assert tree_top_k_mask({}, 0) == {}


def test_hundreds_of_leaves_under_vmap():
    leaves = [samples.normal((2, i % 5), seed=i).round() for i in range(300)]
    actual = jax.vmap(tree_top_k_mask, ([0] * 299 + [None], 0))(leaves, np.array([77, 300]))
    for row, k in enumerate([77, 300]):
        expected = oracles.tree_top_k_mask([*(leaf[row] for leaf in leaves[:-1]), leaves[-1]], k)
        assert all(
            (a[row] == b).all() for a, b in zip(jax.device_get(actual), expected, strict=True)
        )


@pytest.mark.large
def test_more_than_2_to_the_32_elements_with_x64_off():
    x = jnp.zeros((3, 2**29), np.int8)
    masks = tree_top_k_mask([x, x, x, np.int8(1)], 2**32 + 6)
    assert [bool(mask.all()) for mask in masks] == [True, True, False, True]
    assert masks[2].sum(1).tolist() == [2**29, 2**29, 5]
    del masks
    masks = jax.jit(lambda x, share: tree_top_k_mask([x, x], fraction=share))(x, 0.9)
    assert sum(int(notnear_count(m.view(np.int8), 0, 0)) for m in masks) == round(0.9 * 2 * x.size)
