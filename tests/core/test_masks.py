"""Masked arrays, and masks as files keep them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import jax_gpuops as ops
import oracles
import samples
from checks import assert_matches
from user_kernels import between, count_above

X = np.float32([[1, 2], [3, 4]])
DATA = np.uint16([1, 2, 3, 900, 900, 900, 900])
MASK = DATA == 900
# Each passes a row like X's, or a scalar, as an argument that has no use for a mask.
ARGUMENTS = {
    "x": lambda v: ops.notnear_center(v, 0, 1),
    "center": lambda v: ops.notnear_count(X, v, 1),
    "radius": lambda v: ops.notnear_select(X, 0, v),
    "b": lambda v: ops.add_vectors([0, 0], v),
    "q": lambda v: ops.quantile(X, v),
    "sigma": lambda v: ops.sigma_clip(X, v),
    "k": lambda v: ops.top_k_mask(X, v, axis=0),
    "fill_value": lambda v: ops.nonzero(X, size=9, fill_value=v),
    "input": lambda v: ops.map_coordinates(v, [0] * np.ndim(v), 1),
    "coordinates": lambda v: ops.map_coordinates(X, [[v], 0], 1),
    "cval": lambda v: ops.map_coordinates(X, [0, 0], 1, cval=v),
    "array": lambda v: ops.host.to_device([v]),
    "low": lambda v: between(X.astype(int), v, 2),
}


def astropys_kinds(data, mask):
    from astropy import nddata, table
    from astropy.utils.masked import Masked

    return [
        Masked(data, mask),
        table.MaskedColumn(data, mask=mask),
        nddata.NDData(data, mask=mask.astype(np.uint8)),
        nddata.NDDataArray(data, mask=mask),
    ]


def assert_refused(name, value):
    with pytest.raises(TypeError, match=f"{name} has masked or missing elements.* Fill them first"):
        ARGUMENTS[name](value)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_argument_may_be_a_masked_array_only_if_nothing_is_masked(name):
    for value in np.ma.masked_equal([1, 0], 0), np.ma.array(1, mask=True):
        assert_refused(name, value)
    plain = np.array(1) if name in ("sigma", "fill_value", "cval") else np.array([1, 0])
    expected = jax.device_get(ARGUMENTS[name](plain))
    assert_matches(ARGUMENTS[name](np.ma.array(plain, mask=False)), expected)


@pytest.mark.astropy
@pytest.mark.parametrize("name", ARGUMENTS)
def test_astropys_masks_are_refused_there_too(name):
    for value in astropys_kinds(np.array([1, 0]), np.array([False, True])):
        assert_refused(name, value)


def test_a_masked_option_is_refused():
    with pytest.raises(TypeError, match="maxiters must be None or an integer, but is masked"):
        ops.sigma_clip(X, maxiters=np.ma.array(1, mask=True))


def assert_every_reduction_leaves_out_the_masked(a):
    assert ops.median(a) == ops.sigma_clipped_stats(a)[0] == ops.tree_quantile([a], 0.5) == 2
    assert ops.quantile(a, 0, where=DATA > 1) == 2
    assert ops.mad_std(a) == np.float32(1.482602218505602)
    assert_matches(ops.sigma_clip(a).mask, MASK)
    assert ops.notnear_count(a, 2, 0) == ops.tree_notnear_count([a], 2, 0)[0] == 2
    assert ops.notnear_count(a, np.nan, 0, flag_nan=True) == count_above(a, 0) == 3
    assert_matches(
        ops.notnear_select(a, 2, 0, size=3), (np.array([0, 2, 7]), np.uint16([1, 3, 0]), 2)
    )
    assert ops.flatnonzero(a).tolist() == ops.nonzero(a)[0].tolist() == [0, 1, 2]
    assert ops.histogram(a, 2)[0].tolist() == [1, 2]
    assert ops.bincount(a).tolist() == [0, 1, 1, 1]
    assert [own.tolist() for own in ops.top_k(a, 2)] == [[3, 2], [2, 1]]
    for mask in ops.top_k_mask(a, 2), ops.tree_top_k_mask([a], fraction=0.6)[0]:
        assert np.flatnonzero(mask).tolist() == [1, 2]


def test_every_reduction_honours_numpys_masks():
    assert_every_reduction_leaves_out_the_masked(np.ma.array(DATA, mask=MASK))
    assert np.isnan([ops.median(np.ma.masked), ops.tree_quantile([np.ma.masked], 0.5)]).all()


@pytest.mark.astropy
def test_every_reduction_honours_astropys_masks():
    from astropy.utils.masked import Masked

    for a in astropys_kinds(DATA, MASK):
        assert_every_reduction_leaves_out_the_masked(a)
    assert np.isnan(ops.median(Masked(DATA, MASK)[3]))


@given(st.data(), st.sampled_from([np.dtype(bool), *samples.DTYPES]), st.booleans(), st.booleans())
def test_masked_elements_lose_even_to_the_worst(data, dtype, largest, absolute):
    ranking = {"largest": largest, "absolute": absolute}
    x = data.draw(
        hnp.arrays(bool, (5, 3)) if np.dtype(dtype).kind == "b" else samples.arrays(dtype, (5, 3))
    )
    hidden = data.draw(hnp.arrays(bool, (5, 3), fill=st.nothing()))
    a, counts = np.ma.array(x, mask=hidden), (~hidden).sum(0)
    values, indices = jax.device_get(ops.top_k(a, int(counts.min()), axis=0, **ranking))
    mask = np.asarray(jax.jit(lambda k: ops.top_k_mask(a, k, axis=0, **ranking))(4))
    for column in range(3):
        places = np.flatnonzero(~hidden[:, column])
        best, order = oracles.top_k(x[places, column], len(places), **ranking)
        assert indices[:, column].tolist() == places[order][: counts.min()].tolist()
        assert values[:, column].tobytes() == best[: counts.min()].tobytes()
        assert np.flatnonzero(mask[:, column]).tolist() == sorted(places[order][:4])


def test_k_must_not_exceed_what_is_left():
    a = np.ma.array(X, mask=X == 4)
    for call in ops.top_k, ops.top_k_mask:
        with pytest.raises(ValueError, match="that are not masked, as few as 1, but is 2"):
            call(a, 2, axis=1)
    assert ops.top_k_mask(a, fraction=1, axis=1).tolist() == [[True, True], [True, False]]
    assert ops.top_k(a, 1, axis=None)[1].tolist() == [2]


@pytest.mark.parametrize(
    "holder", [list, np.uint8, lambda m: np.array(m, ">i2"), jnp.int32, np.ma.array]
)
def test_a_mask_or_where_of_integers(holder):
    flags = holder([0, 0, 0, 1, 4, 64, 1])
    assert ops.sigma_clipped_stats(DATA, flags)[0] == 2
    assert ops.median(DATA, where=flags) == ops.sigma_clip(DATA, where=flags).mean == 900


def test_an_element_whose_flag_is_masked_is_left_out():
    flags = np.ma.array([True, True, False, False], mask=[0, 1, 1, 0])
    assert ops.median([1, 2, 4, 8], where=flags) == 1
    assert ops.sigma_clipped_stats([1, 2, 4, 8], mask=flags)[0] == 8


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["known", "traced"])
@pytest.mark.parametrize("holder", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    ("dtype", "marker"),
    [(np.float16, -9999), (jnp.bfloat16, -999.0), (jnp.float8_e4m3fn, -99), (np.int32, 2**24 + 1)],
)
def test_a_mask_value_is_rounded_as_the_data_was(dtype, marker, holder, wrap):
    data = holder(np.array([marker, 1, 2]).astype(dtype))
    stats = wrap(lambda marker: ops.sigma_clipped_stats(data, mask_value=marker))(marker)
    assert list(map(float, stats)) == [1.5, 1.5, 0.5]
