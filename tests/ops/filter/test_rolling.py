"""The rolling quantiles are pandas'."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import oracles
import samples
from cases import DEVICES
from checks import assert_close, assert_matches
from jax_gpuops import rolling_median, rolling_quantile
from jax_gpuops._testing.programs import collective_sizes
from meshes import line, put

NAN = float("nan")


def with_gaps(length, dtype=float):
    x = samples.normal(length, dtype, scale=9).round(1)
    x[length // 2 :: 7] = x[length // 4 : length // 3] = NAN
    x[5::97], x[6::89] = np.inf, -np.inf
    return x


def test_known_results():
    np.testing.assert_array_equal(
        rolling_median([1, NAN, 5, 3], 3, min_periods=2), [NAN, NAN, 3, 4]
    )
    masked = np.ma.array(np.int16([1, 99, 5, 3]), mask=[0, 1, 0, 0])
    assert_matches(rolling_median(masked, 3, min_periods=2), np.float32([NAN, NAN, 3, 4]))
    assert rolling_median(np.zeros((2, 0)), 50).shape == (2, 0)
    assert rolling_median(np.zeros((0, 99)), 50).shape == (0, 99)


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("window", [1, 2, 5, 32, 33, 200])
def test_pandas_agrees_on_every_option(window, interpolation):
    x = with_gaps(1500)
    options = [
        (0.25, None, False),
        (0.5, 0, True),
        (0, 1, True),
        (1, 1, False),
        (0.9, window // 2, True),
    ]
    for q, least, center in options:
        expected = pd.Series(x).rolling(window, least, center).quantile(q, interpolation)
        found = rolling_quantile(
            pd.Series(x), window, q, center=center, min_periods=least, interpolation=interpolation
        )
        np.testing.assert_allclose(found, expected, 0, 1e-14)


@pytest.mark.parametrize(
    ("length", "window"),
    [
        (1, 40),
        (40, 40),
        (50, 10**6),
        (4096, 3000),
        (4097, 3000),
        (30_000, 1025),
        (700_000, 100_001),
    ],
)
def test_long_windows(length, window):
    for x, center in itertools.product((with_gaps(length), samples.normal(length, float)), (0, 1)):
        expected = pd.Series(x).rolling(window, 1, bool(center)).median()
        found = rolling_median(x, window, min_periods=1, center=bool(center))
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", samples.DISTRIBUTIONS)
def test_hard_data(name):
    x = samples.distributed(name, 20_000)
    expected = pd.Series(x.astype(float)).rolling(4999, 1).quantile(0.5, "lower")
    found = rolling_quantile(x, 4999, 0.5, min_periods=1, interpolation="lower")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, jnp.bfloat16, np.float32], ids=str)
@pytest.mark.parametrize(
    ("shape", "axis"), [((70, 90), 1), ((600, 3), 0), ((2, 45, 5), -2)], ids=str
)
def test_any_axis_and_dtype(shape, axis, dtype):
    x = abs(samples.normal(shape, scale=50)).astype(dtype)
    for window in 4, 41:
        expected = oracles.rolling_quantile(x, window, 0.25, axis, 2)
        assert_matches(rolling_quantile(x, window, 0.25, axis=axis, min_periods=2), expected)


def test_the_gradient_goes_to_the_elements_that_are_used():
    x = np.float32([1, NAN, 5, 3])
    for derive in jax.jacfwd, jax.jacrev:
        rows = derive(lambda x: rolling_quantile(x, 3, 0.25, min_periods=2))(x)
        assert rows.tolist() == [[0] * 4, [0] * 4, [0.75, 0, 0.25, 0], [0, 0, 0.25, 0.75]]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((0, 0.5), {}, ValueError, "window must be from 1"),
        (("3s", 0.5), {}, TypeError, "window must be an integer"),
        ((3, 1.5), {}, ValueError, "q must lie between 0 and 1"),
        ((3, [0.5]), {}, TypeError, "q must be a scalar"),
        ((3, 0.5), {"min_periods": 4}, ValueError, "min_periods must be from 0 to the window's 3"),
        ((3, 0.5), {"axis": 1}, ValueError, "out of range"),
        ((3, 0.5), {"interpolation": "hazen"}, ValueError, "interpolation must be one of"),
    ],
)
def test_errors(arguments, options, error, message):
    with pytest.raises(error, match=message):
        rolling_quantile(np.ones(5), *arguments, **options)


@pytest.mark.sharded
def test_a_trailing_window_takes_one_halo():
    data = samples.normal(500 * DEVICES)
    x = put(data, line("explicit"), P("a"))
    compiled = jax.jit(lambda x: rolling_median(x, 101)).lower(x).compile()
    assert_matches(compiled(x), oracles.rolling_quantile(data, 101, 0.5))
    assert collective_sizes(compiled) == [100]


@pytest.mark.sharded
@pytest.mark.parametrize("length", [DEVICES + 1, 20 * DEVICES - 3])
@pytest.mark.parametrize(("window", "center"), [(1, False), (4, True), (50, False), (999, True)])
def test_values_and_gradients_on_uneven_shards(length, window, center):
    mesh, data = line("auto"), samples.normal(length + -length % DEVICES)

    def with_gradient(x):
        result, pull = jax.vjp(lambda x: rolling_median(x, window, center=center, min_periods=1), x)
        return result, *pull(x)

    def cut_and_call(x):
        return with_gradient(
            jax.lax.with_sharding_constraint(x[:length], NamedSharding(mesh, P("a")))
        )

    found = jax.jit(cut_and_call, out_shardings=NamedSharding(mesh, P()))(put(data, mesh, P("a")))
    assert_close(found, jax.jit(with_gradient)(data[:length]))
