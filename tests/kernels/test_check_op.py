"""testing.check_op finds what is wrong with an op, and says where."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranks
import samples
from cases import CASES, DEVICES, SHAPE, each_context
from jax_gpuops import kernels, notnear_center, testing
from jax_gpuops._testing import programs
from jax_gpuops._testing.meshes import plane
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


def resharded(x, *spec):
    return jax.lax.with_sharding_constraint(x, jax.NamedSharding(plane("auto"), jax.P(*spec)))


@pytest.mark.sharded
@pytest.mark.parametrize("dtype", [np.float32, *samples.FLOAT8])
@pytest.mark.parametrize(("context", "rows"), [("Auto mesh", 16), ("uneven shards", 17)])
def test_a_gather_with_no_kernel(context, rows, dtype):
    x = samples.normal((rows, 24), dtype)
    with pytest.raises(AssertionError, match=r"it gathers, since too much is exchanged"):
        testing.check_op(resharded, lambda x: x, x, contexts=[context])


@pytest.mark.sharded
@pytest.mark.parametrize("dtype", [np.float32, *samples.FLOAT8])
@pytest.mark.parametrize(
    ("context", "shape"), [("Auto mesh", (16, 25)), ("uneven shards", (17, 25))]
)
def test_a_kernel_that_sees_half_the_array(context, shape, dtype):
    """However much may be exchanged, and though one extent does not divide."""

    def on_halves(x):
        return resharded(notnear_center(resharded(x, "a"), 0, 1), "a")

    x, options = samples.normal(shape, dtype), {"contexts": [context], "exchanged": shape[1]}
    with pytest.raises(AssertionError, match="it gathers, since a kernel sees too much"):
        testing.check_op(on_halves, lambda x: abs(x.astype(float)) > 1, x, **options)


@pytest.mark.sharded
def test_an_all_to_all_that_is_not_allowed():
    def traded(x):
        return resharded(resharded(x, ("a", "b")) + 1, None, ("a", "b")) - 1

    options = {"contexts": ["Auto mesh"], "atol": 1e-6}
    with pytest.raises(AssertionError, match="an all-to-all gives a device"):
        testing.check_op(traded, lambda x: x, X, trades_slices=False, **options)


@pytest.mark.sharded
def test_a_result_on_another_device():
    def astray(x):
        return jax.device_put(x, jax.local_devices(backend="cpu")[0])

    with pytest.raises(AssertionError, match=r"the arguments are on .*, but a result is not"):
        testing.check_op(astray, lambda x: x, X, contexts=["threads"])


def as_compiled(text):
    return SimpleNamespace(as_text=lambda: text)


def test_the_types_of_collectives_are_read():
    text = "  %a = (f8e4m3fn[4,3]{1,0}, pred[], s4[2]{0}, bf16[5]{0}) all-gather-done(%b)"
    sizes = [(12, 1), (1, 1), (2, 1), (5, 2)]
    assert programs.collective_results(as_compiled(text), ["all-gather"]) == [("all-gather", sizes)]


@pytest.mark.parametrize(
    "text",
    ['custom_call_target="jax_gpuops_mask", operands={f32[9]}', "%a = f32<9> all-gather(%b)"],
)
def test_a_call_that_cannot_be_read_is_no_pass(text):
    with pytest.raises(AssertionError, match="the check cannot read"):
        programs.kernel_inputs(as_compiled(text)), programs.collective_sizes(as_compiled(text))


@pytest.mark.sharded
def test_a_pattern_that_finds_nothing_is_no_pass(monkeypatch):
    as_text = jax.stages.Compiled.as_text
    monkeypatch.setattr(jax.stages.Compiled, "as_text", lambda own: as_text(own).replace("-", "_"))
    programs.check_that_gathers_show.cache_clear()
    with pytest.raises(AssertionError, match="the check cannot read a gather"):
        testing.check_op(resharded, lambda x: x, X, contexts=["Auto mesh"])


def test_no_case_of_the_contract_may_exchange_as_much_as_a_shard():
    assert max(case.exchanged for case in CASES) < np.prod([*SHAPE.values()]) // max(DEVICES, 8)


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
