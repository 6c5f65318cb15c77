"""kernels.rowwise: its loops, at every size of a team."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops
import samples
from checks import assert_close, assert_matches
from jax_gpuops import kernels, testing
from user_kernels import run

softmax = kernels.rowwise(
    "softmax",
    "T x[d] -> T y[d]",
    """
    const T top = row_max(i, d, x[i]);
    const T total = row_sum(i, d, exp(x[i] - top));
    row_for(i, d, y[i] = exp(x[i] - top) / total);
    """,
)
spread = kernels.rowwise(
    "spread",
    "T x[d], uniform T w[d], inout T seen -> T y[d], T low, int32 positive",
    """
    low = row_min(i, d, x[i]);
    positive = row_sum(i, d, x[i] > 0);
    seen += row_max(i, d, x[i]);
    row_for(i, d, y[i] = x[i] + w[i]);
    const T last = y[d - 1];
    row_for(i, d, y[i] -= last);
    """,
)


def spread_out(x, w, seen):
    y = x + w
    return seen + x.max(-1), y - y[..., -1:], x.min(-1), (x > 0).sum(-1)


@pytest.mark.parametrize("length", [1, 5, 32, 100, 1001, 1024, 5120, 40002])
def test_any_length(length):
    x, w = (samples.normal(own, seed=1, scale=9).round() for own in [(67, length), length])
    assert_matches(run(spread, x, w, x[:, 0]), spread_out(x, w, x[:, 0]))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.int8, np.int64, np.float64], ids=str)
def test_other_dtypes(x64, dtype):
    x, w = (
        samples.normal(own, seed=1, scale=4).round().astype(dtype) for own in [(3, 9, 1040), 1040]
    )
    seen, y, low, positive = spread_out(x, w, x[..., 0])
    assert_matches(run(spread, x, w, x[..., 0]), (seen, y, low, positive.astype("i4")))


def test_a_long_sum_is_accurate_and_nan_wins():
    total = kernels.rowwise(
        "total", "T x[d] -> T y, T top", "y = row_sum(i, d, x[i]); top = row_max(i, d, x[i]);"
    )
    x = 1 + samples.normal((2, 2**20))
    x[1, 77] = np.nan
    y, top = run(total, x)
    np.testing.assert_allclose(y, x.sum(1, float), 1e-6)
    assert_matches(top, x.max(1))
    assert_matches(total(x[:, :0]), (np.zeros(2, "f4"), np.full(2, -np.inf, "f4")))


def test_nested_loops_and_a_formula():
    smooth = kernels.rowwise(
        "smooth",
        "T x[n], uniform T taps[w] -> T y[n - w + 1]",
        "row_for(i, n - w + 1, y[i] = row_sum(j, w, x[i + j] * taps[j]));",
    )
    x, taps = (samples.normal(own, scale=3).round() for own in [(5, 700), 9])
    assert_matches(run(smooth, x, taps), np.stack([np.correlate(row, taps) for row in x]))
    with pytest.raises(ValueError, match="'n - w \\+ 1' must give a size, but gives -2"):
        smooth(x[:, :6], taps)


@pytest.mark.parametrize("body", ["y[0] += 1;", "T sum = 0; row_for(i, d, sum += x[i]);"])
def test_what_would_differ_between_threads_does_not_compile(body):
    with pytest.raises(kernels.CompileError, match=r"body[:(]1\b"):
        kernels.rowwise("own", "T x[d] -> T y[d]", body)(np.ones(3, "f4"))


def test_reads_and_writes_at_other_indices():
    body = """
    row_for(i, d, if (i % 3) y[i] = x[d - 1 - i] + (x + i)[0]; else (y + i)[0] = z[i]; y[i] *= 2);
    """
    own = kernels.rowwise(
        "own",
        "T x[d], optional T z[d] -> T y[d], T w[d]",
        body + "row_for(i, d, w[d - 1 - i] = y[i]);",
    )
    x = samples.normal((9, 2000))
    y = 2 * np.where(np.arange(2000) % 3, x[:, ::-1] + x, -x)
    assert_matches(run(own, x, -x), (y, y[:, ::-1]))


def test_rows_that_lie_unaligned_in_a_larger_array():
    x = samples.normal((3, 129))
    steps = jax.jit(lambda x: jax.lax.map(lambda row: softmax(row[1:]), x))
    assert_close(steps(x), jax.nn.softmax(x[:, 1:]))


@pytest.mark.sharded
def test_the_contract():
    assert testing.check_op(softmax, jax.nn.softmax, samples.normal((16, 24)))


def test_a_symbolic_length():
    (shape,) = jax.export.symbolic_args_specs([np.ones((3, 5), "f4")], ["a, b"])
    export = jax.export.export(
        jax.jit(softmax), disabled_checks=jax_gpuops.export_disabled_checks()
    )
    x = samples.normal((7, 3001))
    assert_close(export(shape).call(x), jax.nn.softmax(x))
