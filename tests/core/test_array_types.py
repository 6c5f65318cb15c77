"""Arrays that carry more than numbers: masks, units, and files."""

import jax
import numpy as np
import pytest

import jax_gpuops as ops
import ranks
from checks import assert_matches

X = np.float32([[1, 2], [3, 4]])
# Each passes a value of X's first row's shape, or a scalar, as one argument.
ARGUMENTS = {
    "x": lambda v: ops.notnear_center(v, 0, 1),
    "center": lambda v: ops.notnear_count(X, v, 1),
    "radius": lambda v: ops.notnear_select(X, 0, v),
    "where": lambda v: ops.median(X, where=v),
    "weights": lambda v: ops.quantile(X, 0, 0, method="inverted_cdf", weights=v),
    "b": lambda v: ops.add_vectors(np.zeros(v.shape), v),
    "q": lambda v: ops.quantile(X, v),
    "sigma": lambda v: ops.sigma_clip(X, v),
    "maxiters": lambda v: ops.sigma_clip(X, maxiters=v),
    "fill_value": lambda v: ops.nonzero(X, size=9, fill_value=v),
    "input": lambda v: ops.map_coordinates(v, [0, 0], 1),
    "coordinates": lambda v: ops.map_coordinates(X, [[v], 0], 1),
    "cval": lambda v: ops.map_coordinates(X, [0, 0], 1, cval=v),
    r"tree\['w'\]": lambda v: ops.tree_notnear_count({"w": v}, 0, 1),
    "array": lambda v: ops.host.to_device([v]),
}


@pytest.fixture
def u():
    from astropy import units

    return units


def masked_kinds():
    from astropy import nddata, table, units
    from astropy.utils.masked import Masked

    data, mask = np.array([1, 0]), np.array([False, True])
    return [
        Masked(data, mask),
        Masked(data, mask)[1],
        Masked(data * units.Jy, mask),
        table.MaskedColumn(data, mask=mask),
        nddata.CCDData(data, mask=mask, unit="adu"),
    ]


def assert_refused(name, value):
    with pytest.raises(TypeError, match=f"{name} must not be a masked array"):
        ARGUMENTS[name](value)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_numpys_masks_are_refused(name):
    for value in np.ma.masked_equal([1, 0], 0), np.ma.array(1, mask=True), np.ma.masked:
        assert_refused(name, value)


@pytest.mark.astropy
@pytest.mark.parametrize("name", ARGUMENTS)
def test_astropys_masks_are_refused(name):
    for value in masked_kinds():
        assert_refused(name, value)


@pytest.mark.astropy
def test_the_advice_for_a_mask_works_on_uint16():
    from astropy.utils.masked import Masked

    data = np.uint16([1, 2, 3, 900, 900, 900, 900])
    for a in Masked(data, data == 900), np.ma.masked_equal(data, 900):
        with pytest.raises(TypeError, match=r"Pass x\.astype\(float\)\.filled\(np\.nan\)"):
            ops.notnear_count(a, 2, 0)
        assert ops.notnear_count(a.astype(float).filled(np.nan), 2, 0) == 2


@pytest.mark.astropy
def test_the_statistics_honour_masks():
    from astropy import nddata, table, units
    from astropy.utils.masked import Masked

    data = np.uint16([1, 2, 3, 900, 900, 900, 900])
    mask = data == 900
    kinds = [np.ma.array(data, mask=mask), table.MaskedColumn(data, mask=mask)]
    for a in *kinds, Masked(data, mask), Masked(data * units.Jy, mask):
        assert ops.median(a) == ops.sigma_clipped_stats(a)[0] == 2
        assert ops.quantile(a, 0, where=data > 1) == 2
        assert ops.mad_std(a) == np.float32(1.482602218505602)
        assert_matches(ops.sigma_clip(a).mask, mask)
    assert ops.median(np.ma.array(data)) == 900
    assert np.isnan([ops.median(np.ma.masked), ops.median(Masked(data, mask)[3])]).all()
    with pytest.raises(TypeError, match="a must not be a masked array"):
        ops.median(nddata.CCDData(data, mask=mask, unit="adu"))


@pytest.mark.astropy
def test_a_bound_is_converted_to_the_unit_of_x(u):
    x, expected = [500, 1000, 2500] * u.mJy, np.array([False, False, True])
    for bound in 1 * u.Jy, np.ones(3) * u.Jy, np.float32(1000) * u.mJy, 1000:
        assert_matches(ops.notnear_center(x, bound, bound), expected)
    assert ops.notnear_count(x, 1 * u.Jy, 1 * u.Jy) == 1
    assert ops.notnear_select(x, 1 * u.Jy, 1 * u.Jy).values.tolist() == [2500]
    assert ops.tree_notnear_count([x, 2 * x], 1 * u.Jy, 1 * u.Jy).tolist() == [1, 1]
    assert ops.notnear_center(np.float32([0.4, 0.6]), 0, 50 * u.percent).tolist() == [False, True]


@pytest.mark.astropy
def test_other_arguments_with_units(u):
    assert ops.add_vectors([1.0] * u.m, [50.0] * u.cm).tolist() == [1.5]
    assert ops.map_coordinates(X * u.mJy, [-5, 0], 0, cval=2 * u.Jy) == 2000
    assert ops.map_coordinates(X, [1, 0] * u.pix, 0) == 3
    assert ops.quantile(X, 50 * u.percent) == ops.percentile(X, 50 * u.percent) == 2.5
    assert ops.quantile(X, [0, 100 * u.percent]).tolist() == [1, 4]


@pytest.mark.astropy
def test_units_that_do_not_match_are_refused(u):
    for call, message in [
        (lambda: ops.notnear_center(X * u.Jy, 1 * u.m, 1), "center has the unit 'm'.* to 'Jy'"),
        (lambda: ops.notnear_center(X, 0, X * u.Jy), "radius has the unit 'Jy'.* to no unit"),
        (lambda: ops.notnear_center(X * u.Jy, 0, 1 * u.ABmag), "radius has the unit 'mag"),
        (lambda: ops.tree_notnear_count([X * u.m, X * u.cm], 0, 1 * u.m), "all the leaves"),
        (lambda: ops.tree_notnear_count([X * u.m, X], 0, 1 * u.m), "all the leaves"),
        (lambda: ops.sigma_clip(X * u.Jy, 3 * u.Jy), "sigma has the unit 'Jy'"),
        (lambda: ops.map_coordinates(X, X * u.deg, 1), "coordinates has the unit 'deg'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    # A difference of 1 °C is not 274.15 K.
    with u.set_enabled_equivalencies(u.temperature()), pytest.raises(ValueError, match="not scale"):
        ops.notnear_center(X * u.K, 0, 1 * u.deg_C)


@pytest.mark.astropy
def test_a_quantity_or_a_column_as_the_data(u):
    from astropy.table import Column

    for x in X * u.Jy, Column(X), Column(X, unit="Jy"):
        assert_matches(ops.sigma_clip(x), jax.device_get(ops.sigma_clip(X)))
    assert ops.notnear_count(Column(X, unit="Jy"), 0, Column([2500, 2500], unit="mJy")) == 2


def test_a_unit_of_another_library():
    class WithUnits(np.ndarray):
        units = "m"

    x, other = X.view(WithUnits), X.view(WithUnits)
    assert ops.notnear_count(x, other, 0) == 0
    other.units = "km"
    with pytest.raises(ValueError, match="center has the unit 'km', which does not scale to 'm'"):
        ops.notnear_count(x, other, 0)


def test_a_memory_map(tmp_path):
    X.astype(">f4").tofile(tmp_path / "x")
    x = np.memmap(tmp_path / "x", ">f4", "r", shape=X.shape)
    assert ops.median(x) == 2.5
    assert ops.notnear_count(x, x[0], x[0, 0, ...]) == 2


def test_astropy_is_not_imported():
    script = """
import sys, numpy, jax_gpuops
jax_gpuops.notnear_center(numpy.ones(2), numpy.ones(2), 1)
print("astropy" in sys.modules)
"""
    assert ranks.run_python("-c", script).stdout.split() == ["False"]
