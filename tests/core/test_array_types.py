"""Data as users hold it: in other libraries' types, with units, and in files."""

import array
import collections
import dataclasses
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops as ops
import ranks
from checks import assert_matches
from user_kernels import between

X = np.float32([[1, 2], [3, 4]])
# Beyond float32, and with an outlier.
TIMES = 1.7e9 + np.array([[0, 5, 2, 900], [1, 7, 3, 4]], float)
CALLS = {
    "add_vectors": lambda x: ops.add_vectors(x, x),
    "mask": lambda x: ops.notnear_center(x, x, 0),
    "count": lambda x: ops.notnear_count(x, 1.7e9, 4),
    "select": lambda x: ops.notnear_select(x, 1.7e9, 4),
    "nonzero": ops.nonzero,
    "quantile": lambda x: ops.quantile(x, 0.4, method="inverted_cdf", weights=x),
    "mad_std": ops.mad_std,
    "clip": lambda x: ops.sigma_clip(x, 2),
    "stats": ops.sigma_clipped_stats,
    "histogram": ops.histogram,
    "top_k": lambda x: ops.top_k(x, 2),
    "top_k_mask": lambda x: ops.top_k_mask(x, 2, axis=-1),
    "tree count": lambda x: ops.tree_notnear_count({"x": x}, 1.7e9, 4).sum(),
    "tree quantile": lambda x: ops.tree_quantile({"x": x}, 0.4),
    "filter": lambda x: ops.median_filter(x, 3),
    "sample": lambda x: ops.map_coordinates(x, [0.5] * ops.notnear_center(x, 0, 0).ndim, 1),
    "own kernel": lambda x: between(x, 1.7e9 + 1, 1.7e9 + 4),
}


def assert_like_the_plain_array(held, plain):
    for call in CALLS.values():
        assert_matches(call(held), jax.device_get(call(plain)))


def test_lists_and_buffers():
    for held in TIMES.tolist(), tuple(map(tuple, TIMES)), list(TIMES):
        assert_like_the_plain_array(held, TIMES)
    for held in array.array("d", TIMES[0]), collections.deque(TIMES[0].tolist()):
        assert_like_the_plain_array(held, TIMES[0])
    assert ops.median(range(5)) == ops.median([Decimal("1.5"), Fraction(5, 2)]) == 2
    assert ops.bincount([True, False, True]).tolist() == [1, 2]
    assert jax.jit(lambda x: ops.median([x, 1, 9.0]))(4.0) == 4


def test_pandas():
    import pandas as pd

    # These names are also those of attributes that other libraries give a meaning.
    names = ["mask", "unit", "units", "data"]
    assert_like_the_plain_array(pd.DataFrame(TIMES, columns=names), TIMES)
    assert_like_the_plain_array(pd.Series(TIMES[0], names), TIMES[0])
    assert_like_the_plain_array(pd.DataFrame(TIMES).astype("Float64"), TIMES)
    assert_missing_values_are_left_out(lambda values, kind: pd.Series(values, dtype=kind.title()))
    assert ops.nanmedian(pd.DataFrame({"a": [1, None], "b": [3, 8]}).convert_dtypes()) == 3
    assert ops.nanmedian([1, pd.NA, 3]) == 2
    assert ops.median([1, 2, 9], where=pd.array([True, None, True])) == 5
    with pytest.raises(TypeError, match="a must be an array or a scalar of numbers, not str"):
        ops.median(pd.DataFrame({"name": ["a"], "age": [1]}))


@pytest.mark.polars
def test_polars():
    import polars as pl

    assert_like_the_plain_array(pl.DataFrame(TIMES, orient="row"), TIMES)
    assert_like_the_plain_array(pl.Series(TIMES[0]), TIMES[0])
    assert_missing_values_are_left_out(
        lambda values, kind: pl.Series(values, dtype=getattr(pl, kind.title()))
    )
    assert ops.median([1, 2, 9], where=pl.Series([True, None, True])) == 5


def assert_missing_values_are_left_out(column):
    for kind in "int64", "float64":
        gappy = column([1, None, 3], kind)
        assert np.isnan(ops.median(gappy))
        assert ops.nanmedian(gappy) == ops.sigma_clipped_stats(gappy)[0] == 2
        assert ops.notnear_center(gappy, 1, 0).tolist() == [False, False, True]
    # Floats would not do for these.
    assert ops.bincount(column([1, None, 3], "int64")).tolist() == [0, 1, 0, 1]
    nanoseconds = column([2**60 + 1, None, 2**60 + 3], "int64")
    assert ops.top_k(nanoseconds, 2)[0].tolist() == [2**60 + 3, 2**60 + 1]


def test_missing_values_in_a_list():
    assert_missing_values_are_left_out(
        lambda values, kind: [own and np.dtype(kind).type(own).item() for own in values]
    )


def test_xarray():
    import xarray as xr

    coordinates = {"mask": ("x", [True] * 4)}
    held = xr.DataArray(TIMES, coordinates, ("y", "x"), attrs={"units": "s"})
    assert_like_the_plain_array(held, TIMES)
    with pytest.raises(TypeError, match=r"tree\[0\] is a Dataset"):
        ops.tree_quantile([held.to_dataset(name="times"), X], 0.5)


@pytest.mark.torch
def test_pytorch():
    import torch

    tensor = torch.tensor(TIMES)
    for held in tensor, torch.nn.Parameter(tensor), tensor.T.contiguous().T:
        assert_like_the_plain_array(held, TIMES)
    narrow = torch.nn.Parameter(torch.tensor(X, dtype=torch.bfloat16))
    for wrap in lambda f: f, jax.jit:
        assert_matches(wrap(lambda: ops.median(narrow, 0))(), np.array([2, 3], jnp.bfloat16))
    with pytest.raises(TypeError, match=r"tree\[0\] is a Linear that holds numbers"):
        ops.tree_notnear_count([torch.nn.Linear(2, 2)], 0, 1)


def test_an_array_that_only_dlpack_can_read():
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        def __array__(self, *arguments, **options):
            raise TypeError("unsupported")

    held = Tensor(jax.device_put(X.astype(jnp.bfloat16), jax.devices("cpu")[0]))
    assert_matches(ops.median(held), np.array(2.5, jnp.bfloat16))
    held.__dlpack_device__ = lambda: (2, 0)
    with pytest.raises(TypeError, match="a is a Tensor that NumPy cannot read: unsupported"):
        ops.median(held)


@pytest.mark.astropy
def test_nddata(u):
    from astropy.nddata import CCDData, NDData

    for held in NDData(TIMES), NDData(TIMES, mask=TIMES < 0):
        assert_like_the_plain_array(held, TIMES)
    frame = CCDData(X, mask=X == 4, unit="Jy")
    assert ops.median(frame) == ops.sigma_clipped_stats(frame)[0] == 2
    assert ops.notnear_count(frame, 0 * u.Jy, 1500 * u.mJy) == 2
    assert ops.tree_quantile([frame], 1) == 3
    stack = [frame, CCDData(1000 * X + 2000, unit="mJy")]
    assert ops.median(stack, 0).tolist() == [[2, 3], [4, 6]]


def test_a_tree_never_takes_numbers_for_empty():
    @dataclasses.dataclass(slots=True)
    class Layer:
        weights: object

    class Weights(dict):
        pass

    for leaf in Layer(X), Layer([Layer(jnp.ones(1))]), Weights(w=X), SimpleNamespace(w=X), {1.0}:
        with pytest.raises(TypeError, match=r"tree\[1\] is a \w+ that holds numbers, but is no"):
            ops.tree_notnear_count([X, leaf], 0, 1)
    with pytest.raises(TypeError, match=r"tree\[0\] must be an array, not a jax\.Ref"):
        ops.tree_quantile([jax.new_ref(jnp.ones(2))], 0.5)
    inert = [Layer(0.9), "name", jax.nn.relu, jnp.tanh, np.float32, np.dtype(int), object(), X > 0]
    assert ops.tree_notnear_count([*inert, X], 9, 0).tolist() == [0] * len(inert) + [4]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_python_scalars_beside_arrays_are_settings(wrap):
    model = {"heads": 8, "rate": 0.9, "scale": np.float32(0.3), "weights": np.float32([0.1, 0.5])}
    masks = wrap(lambda own: ops.tree_top_k_mask(own, 2))(model)
    assert [mask.tolist() for mask in masks.values()] == [False, False, True, [False, True]]
    assert wrap(lambda own: ops.tree_quantile(own, 1))(model) == 0.5
    # With no arrays beside them, they are the data.
    assert wrap(lambda own: ops.tree_quantile(own, 0.5))([1.0, 9.0, 2.0]) == 2


def test_a_count_skips_settings_but_no_traced_weight():
    assert ops.tree_notnear_count([0.9, X], 0, 0.5).tolist() == [0, 4]
    count = jax.jit(lambda own: ops.tree_notnear_count(own, 0, 9, flag_nan=True))
    assert count([jnp.asarray(np.nan), X]).tolist() == [1, 0]


@pytest.fixture
def u():
    from astropy import units

    return units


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


def test_no_such_library_is_imported():
    script = """
import sys, numpy, jax_gpuops
jax_gpuops.notnear_center(numpy.ones(2), numpy.ones(2), 1)
print(any(name in sys.modules for name in ("astropy", "pandas", "polars", "torch", "xarray")))
"""
    assert ranks.run_python("-c", script).stdout.split() == ["False"]
