"""Arrays whose types have reduced or unreduced mesh axes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_gpuops as ops
import samples
from cases import SHAPE
from checks import assert_close
from jax_gpuops._testing.meshes import plane
from meshes import put
from user_kernels import between, count_above

X = samples.normal(tuple(SHAPE.values()), scale=2)
ON_HOST = np.ma.masked_greater(X, 3)
DATA = X, abs(X).astype(np.int32), np.full((len(X), 1), 0.5, np.float32)
# Each takes floats, integers and a column, and passes them straight on.
CALLS = {
    "add": lambda x, n, c: ops.add_vectors(x, x),
    "mask": lambda x, n, c: ops.notnear_center(x, c, X[0]),
    "count": lambda x, n, c: ops.notnear_count(x, 0, 1, axis=1),
    "select": lambda x, n, c: ops.notnear_select(x, 0, 5, size=4),
    "nonzero": lambda x, n, c: ops.nonzero(n, size=4, fill_value=-1),
    "quantile": lambda x, n, c: ops.quantile(x, [0.2, 0.7], 1, where=n),
    "weights": lambda x, n, c: ops.quantile(x, 0.5, method="inverted_cdf", weights=n),
    "where": lambda x, n, c: ops.median(ON_HOST, where=n),
    "mad_std": lambda x, n, c: ops.mad_std(x),
    "stats": lambda x, n, c: ops.sigma_clipped_stats(x, X > 3, mask_value=0),
    "histogram": lambda x, n, c: (ops.histogram(x), ops.bincount(n, length=3)),
    "top_k": lambda x, n, c: ops.top_k(x, 2),
    "top_k_mask": lambda x, n, c: ops.top_k_mask(n, 9, axis=0),
    "trees": lambda x, n, c: (
        ops.tree_notnear_count([x, n], 0, 1),
        ops.tree_quantile([x, c], 0.3),
        ops.tree_top_k_mask([x, c], 9),
    ),
    "filter": lambda x, n, c: ops.median_filter(x, 3),
    "sample": lambda x, n, c: ops.map_coordinates(X[:9, :9], [x, c], 3, "mirror"),
    "own kernels": lambda x, n, c: (between(x, c, 1), count_above(x, c, axis=0)),
}
pytestmark = [pytest.mark.sharded, pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)]


def value_and_pulled(function):
    """The floats among the results are their own cotangents."""

    def run(*arguments):
        def floats(*own):
            return [a for a in jax.tree.leaves(function(*own)) if a.dtype == np.float32]

        results, pull = jax.vjp(floats, *arguments)
        return function(*arguments), pull(results) if results else []

    return jax.jit(run)


def test_results_are_right_and_reduced_too(call):
    mesh = plane("explicit")
    with jax.set_mesh(mesh):
        arrays = jax.reshard([put(a, mesh, P("a")) for a in DATA], P("a", reduced={"b"}))
        results = call(*arrays)
    assert all(jax.typeof(a).sharding.spec.reduced == {"b"} for a in jax.tree.leaves(results))
    assert_close(results, call(*map(jnp.asarray, DATA)))


@pytest.mark.parametrize("is_manual", [False, True], ids=["explicit", "shard_map"])
def test_gradients_are_those_of_replicated_arrays(call, is_manual):
    mesh, (x, *others) = plane("explicit"), DATA

    def through_reduced(x):
        marked = P(reduced={"b"})
        op = jax.shard_map(call, in_specs=marked, out_specs=marked) if is_manual else call
        return jax.reshard(op(*jax.reshard([x, *map(jnp.asarray, others)], marked)), P())

    with jax.set_mesh(mesh):
        actual = value_and_pulled(through_reduced)(put(x, mesh, P()))
    assert_close(actual, value_and_pulled(lambda x: call(x, *map(jnp.asarray, others)))(x))


def test_unreduced_arrays_are_refused(call):
    mesh = plane("explicit")

    def on_partial_sums(*arrays):
        varying = jax.lax.pcast(arrays, "b", to="varying")
        return jax.lax.pcast(varying, "b", to="unreduced")

    with jax.set_mesh(mesh):
        partial = jax.shard_map(on_partial_sums, in_specs=P(), out_specs=P(unreduced={"b"}))
        arrays = jax.jit(partial)(*(put(a, mesh, P()) for a in DATA))
        with pytest.raises(ValueError, match="must not be unreduced"):
            call(*arrays)
