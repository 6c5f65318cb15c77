"""testing.check_op finds what is wrong with an op, and says where."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranks
import samples
from cases import each_context
from jax_gpuops import kernels, testing
from user_kernels import between

X = samples.normal((16, 24))


def test_it_runs_every_context_that_the_devices_allow():
    ran = testing.check_op(
        between, lambda x, low, high: (low <= x) & (x <= high), X[:5, :7], -1, high=1
    )
    sharded = set() if jax.device_count() > 1 else set(testing.SHARDED_CONTEXTS)
    assert set(ran) == set(testing.CONTEXTS) - sharded


def test_it_needs_no_pytest_and_no_assert_statement():
    script = """
import sys
sys.modules["pytest"] = None
import numpy as np
from jax_gpuops import testing
testing.check_op(lambda x: x, lambda x: x + 1, np.ones(3))
"""
    process = ranks.run_python("-O", "-c", script, check=False)
    assert "AssertionError: <lambda> fails in the context 'eager'" in process.stderr


@each_context
def test_each_context_notices_one_wrong_value(context):
    def wrong(x):
        return jnp.where(x == X.max(), x * 1.001, x)

    # On several processes, only the one that holds the value could notice it.
    op = wrong if jax.process_count() == 1 else lambda x: x * 1.001
    with pytest.raises(AssertionError, match=rf"(?s)in the context '{context}'.*Mismatched"):
        testing.check_op(op, lambda x: x, X, contexts=[context])


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (lambda x: x[0], r"has shape \(24,\), not \(16, 24\)"),
        (lambda x: (x, x), "2 results, but 1"),
        (lambda x: x * np.nan, "nan location"),
        (np.asarray, "'jit': TracerArrayConversionError"),
    ],
)
def test_other_faults(op, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_op(lambda x: op(x), lambda x: x, X)


def test_a_vmap_that_loops():
    looped = jax.custom_batching.sequential_vmap(lambda x: -x)
    with pytest.raises(AssertionError, match=r"'vmap': a batch takes 0 kernel calls and 1 loops"):
        testing.check_op(looped, np.negative, X, contexts=["vmap"])


@pytest.mark.sharded
@pytest.mark.parametrize("context", ["Auto mesh", "Explicit mesh", "partly manual shard_map"])
def test_a_gather(context):
    whole = kernels.elementwise(
        "whole",
        "uniform T x[m, n] -> T y[m, n]",
        "for (int i = 0; i < m * n; ++i) y[0][i] = x[0][i];",
    )
    with pytest.raises(AssertionError, match=rf"'{context}': sharded as .*, it gathers"):
        testing.check_op(lambda x: whole(x), lambda x: x, X, contexts=[context])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((1.0,), {}, "needs an array"),
        ((X,), {"contexts": ["gpu"]}, "there is no context 'gpu'"),
        ((X,), {"more_samples": [(X.T,)]}, "shapes and dtypes"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        testing.check_op(jnp.negative, np.negative, *arguments, **options)
