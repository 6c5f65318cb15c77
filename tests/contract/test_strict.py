"""Every op and its gradient, in the modes in which JAX refuses to do something implicitly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_gpuops as ops
import samples
from cases import SHAPE, STRICT_MODES, each_case, strict
from checks import assert_close, assert_matches, comparable
from jax_gpuops._testing.meshes import plane
from meshes import put

each_mode = pytest.mark.parametrize("mode", STRICT_MODES)


def with_gradient(op):
    """The results are their own cotangents, so that nothing comes from the host."""

    def floats(results):
        return [
            each for each in jax.tree.leaves(results) if jnp.issubdtype(each.dtype, jnp.floating)
        ]

    def run(*arguments):
        results, pull = jax.vjp(lambda *arguments: floats(op(*arguments)), *arguments)
        return op(*arguments), floats(pull(results)) if results else []

    return run


@pytest.mark.slow
@each_case
@each_mode
def test_each_op(case, mode):
    arguments = jax.device_put(case.arguments())
    # A case's own arithmetic has Python scalars, which the guard would stop outside a jit.
    run = jax.jit(with_gradient(case.op)) if mode == "transfer guard" else with_gradient(case.op)
    with strict(mode):
        results, gradients = run(*arguments)
    case.assert_matches(results, case.oracle(*case.arguments()))
    assert_close(gradients, with_gradient(case.op)(*arguments)[1])


@pytest.mark.slow
@pytest.mark.sharded
@each_case
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_each_op_when_sharded(case, kind):
    mesh, data = plane(kind), case.arguments(**SHAPE)
    arguments = [put(array, mesh, P("a", "b")) for array in data]
    # JAX before 0.12 evaluates the zeros of any `jnp.where`'s gradient at compile time too, and
    # then cannot embed those that span processes.
    early = ["compile time"] * (jax.process_count() == 1)
    with jax.set_mesh(mesh), strict("dtype promotion", "rank promotion"):
        with strict("compile time"):
            results = jax.jit(case.op)(*arguments)
        with strict(*early):
            beside_gradients, _ = jax.jit(with_gradient(case.op))(*arguments)
    case.assert_matches([results, beside_gradients], [case.oracle(*data)] * 2)


# These take the data, an int32 that is 1, and a float32 that is 0.5, and pass them straight on.
CALLS = {
    "add_vectors": lambda x, one, half: ops.add_vectors(x, x),
    "notnear_center": lambda x, one, half: ops.notnear_center(x, one, 2.5),
    "notnear_count": lambda x, one, half: ops.notnear_count(x, 0, half, axis=0),
    "notnear_select": lambda x, one, half: ops.notnear_select(x, one, 2.5, size=3),
    "nonzero": lambda x, one, half: ops.nonzero(x, size=40, fill_value=(-1, one)),
    "tree": lambda x, one, half: ops.tree_notnear_count([x, one], half, 2),
    "median": lambda x, one, half: ops.median(x),
    "quantile": lambda x, one, half: ops.quantile(x, one, 0),
    "nanpercentile": lambda x, one, half: ops.nanpercentile(x, half, method="nearest"),
    "mad_std": lambda x, one, half: ops.mad_std(x, 1),
    "sigma_clip": lambda x, one, half: ops.sigma_clip(x, sigma_lower=one),
    "nearest pixel": lambda x, one, half: ops.map_coordinates(x, [x, half], 0),
    "bilinear": lambda x, one, half: ops.map_coordinates(x, [half, x], 1, cval=one),
    "integer rows": lambda x, one, half: ops.map_coordinates(x, [one, x], 1, "reflect", half),
    "cubic": lambda x, one, half: ops.map_coordinates(x, [x, half], 3, cval=half),
    "median_filter": lambda x, one, half: ops.median_filter(x, 3, mode="constant", cval=half),
}


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.int16])
@pytest.mark.parametrize("name", CALLS)
def test_mixed_dtypes(name, dtype):
    x = samples.normal((4, 5), dtype, scale=3)
    arguments = jax.device_put((x, np.int32(1), np.float32(0.5)))
    run = with_gradient(CALLS[name])
    expected = run(*arguments)
    with strict("dtype promotion", "rank promotion"):
        assert_close(run(*arguments), expected)
    with strict("dtype promotion", "rank promotion", "transfer guard"):
        actual = jax.jit(run)(*arguments), CALLS[name](*arguments)
    assert_close(actual, (expected, expected[0]))


@pytest.mark.parametrize(
    "name", ["notnear_select", "median", "quantile", "mad_std", "bilinear", "integer rows"]
)
def test_an_eager_gradient_under_the_transfer_guard(name):
    """JAX itself fetches any zero gradient from the host, so these have none."""
    x, *others = jax.device_put((samples.normal((4, 5), scale=3), np.int32(1), np.float32(0.5)))
    run = with_gradient(lambda x: CALLS[name](x, *others))
    with strict("transfer guard"):
        actual = run(x)
    assert_close(actual, run(x))


@pytest.mark.parametrize("name", CALLS)
def test_with_jit_off_no_step_makes_a_nan(name):
    arguments = jax.device_put((samples.normal((4, 5), scale=3), np.int32(1), np.float32(0.5)))
    run = with_gradient(CALLS[name])
    with strict("debug_nans"):
        actual = run(*arguments)
    assert_close(actual, run(*arguments))


@pytest.mark.parametrize("name", CALLS)
def test_compile_time_evaluation_gives_concrete_results(name):
    arguments = samples.normal((4, 5), scale=3), np.int32(1), np.float32(0.5)

    @jax.jit
    def traced():
        with strict("compile time"):
            return jax.tree.map(comparable, with_gradient(CALLS[name])(*arguments))

    assert_close(traced(), with_gradient(CALLS[name])(*arguments))


def test_the_transfer_guard_lets_our_own_scalars_pass_and_stops_host_arrays():
    host = np.float32([1, 5, 2])
    x, out = jax.device_put(host, jax.devices()[-1]), jax.new_ref(jnp.zeros(3, bool))
    on_default = jax.device_put(host)
    with strict("transfer guard"):
        results = ops.median(x), ops.notnear_select(x, 0, 3).values, ops.flatnonzero(x)
        ops.notnear_center(on_default, 0, 3, out=out)
        for call in lambda: ops.median(host), lambda: ops.notnear_center(x, host, 1):
            with pytest.raises(Exception, match="Disallowed host-to-device transfer"):
                call()
    assert_matches([results, out[...]], [np.float32(2), host[1:2], np.arange(3), host > 3])


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_the_transfer_guard_on_several_devices(kind):
    data = samples.normal(tuple(SHAPE.values()))
    x = put(data, plane(kind), P("a", "b"))
    with strict("transfer guard"):
        results = ops.quantile(x, 1), ops.notnear_count(x, 0, 1)
    assert_matches(results, (data.max(), (abs(data) > 1).sum()))


def test_a_tree_with_an_empty_leaf():
    with strict("dtype promotion", "rank promotion"):
        assert ops.tree_notnear_count([np.ones(0), np.ones(2)], 5, 1).tolist() == [0, 2]
