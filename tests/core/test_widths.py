"""With x64 off: host data keeps its 64 bits, and counts go beyond int32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jax_gpuops as ops
import samples
from cases import DEVICES, each_case
from checks import assert_matches
from jax_gpuops import kernels
from meshes import line, put

pytestmark = pytest.mark.filterwarnings("error")
TIMES = 1.7e9 + np.arange(3.0)
STAMPS = 2**60 + np.arange(3)
twice = kernels.elementwise("twice", "T x -> T y", "y = 2 * x;")


def lower_median(a, weights):
    return ops.quantile(a, 0.5, method="inverted_cdf", weights=weights)


# A call with no arguments, and its result outside a trace.
RESULTS = {
    "stats": (lambda: ops.sigma_clipped_stats(TIMES), (TIMES[1], TIMES[1], np.sqrt(2 / 3))),
    "mask": (lambda: ops.notnear_center(np.array([0.1]), 0, 0.1), np.array([False])),
    "bounds": (lambda: ops.notnear_count(jnp.float32([0.1]), np.zeros(1), np.full(1, 0.1)), 1),
    "tiny": (lambda: ops.median(np.array([1e-47])), 1e-47),
    "int32": (lambda: ops.median(np.int32(TIMES + 1)), 1700000002.0),
    "mad_std": (lambda: ops.mad_std(np.uint32(TIMES)), 1.482602218505602),
    "edges": (
        lambda: ops.histogram(np.float32([0.7]), [0, 0.7, 1]),
        (np.array([1, 0]), np.array([0, 0.7, 1])),
    ),
    "weights": (lambda: lower_median(np.int32([1, 2, 3]), np.exp([-200, -201, -199])), np.int32(3)),
    "select": (
        lambda: ops.notnear_select(STAMPS, 2**60, 1, size=1),
        (np.array([2]), STAMPS[2:], 1),
    ),
    "nonzero": (lambda: ops.flatnonzero(np.array([0, 1e-47, 2**32]), size=2), np.array([1, 2])),
    "top_k": (lambda: ops.top_k(STAMPS, 1), (STAMPS[2:], np.int32([2]))),
    "short integers": (lambda: ops.top_k(np.int64(TIMES), 1)[0], np.int64(TIMES[2:])),
    "top_k_mask": (lambda: ops.top_k_mask(TIMES, 1), TIMES[2] == TIMES),
    "bincount": (lambda: ops.bincount(np.array([2**32, 1]), length=2), np.array([0, 1])),
    "tree count": (lambda: ops.tree_notnear_count([TIMES, STAMPS], TIMES[0], 1), np.array([1, 3])),
    "tree quantile": (lambda: ops.tree_quantile([TIMES, jnp.float32([0, 3e9])], 0.5), TIMES[1]),
    "filter": (lambda: ops.rank_filter(STAMPS, -1, 2), STAMPS),
    "sample": (lambda: ops.map_coordinates(TIMES, [[0.25]], 1), TIMES[:1] + 0.25),
    "coordinates": (
        lambda: ops.map_coordinates(jnp.float32([1, 2]), [np.array([0.5 - 1e-12])], 0),
        np.float32([1]),
    ),
    "add": (lambda: ops.add_vectors(STAMPS, STAMPS), 2 * STAMPS),
    "add to JAX": (lambda: ops.add_vectors(jnp.float32([-1.7e9]), TIMES[1:2]), np.float32([1])),
    "own kernel": (lambda: twice(TIMES), 2 * TIMES),
}


@pytest.mark.parametrize("name", RESULTS)
def test_host_data_keeps_its_bits_and_a_trace_rounds_the_result_once(name):
    call, expected = RESULTS[name]
    assert_matches(call(), expected)

    def rounded(own):
        own = np.asarray(own)
        is_short = own.dtype.kind != "f" and (own == own.astype(np.int32)).all()
        return own if is_short else own.astype(np.float32)

    assert_matches(jax.jit(call)(), jax.tree.map(rounded, expected))


def test_which_results_are_numpys():
    found, clip = ops.notnear_select(TIMES, 0, 1), ops.sigma_clip(TIMES)
    for own in found.values, clip.mean, ops.histogram(np.uint8([1]))[1]:
        assert (type(own), own.dtype, own.flags.writeable) == (np.ndarray, np.float64, True)
    for own in *found.indices, found.count, clip.count, ops.bincount(np.arange(2)):
        assert (isinstance(own, jax.Array), own.dtype) == (True, np.int32)
    for data in np.float32(TIMES), jnp.int32(TIMES), np.int16([1]):
        assert (isinstance(own := ops.median(data), jax.Array), own.dtype) == (True, np.float32)
    with jax.enable_x64(True):
        assert_matches(ops.median(jnp.int32(TIMES)), TIMES[1])
        wide = jnp.asarray(TIMES)
    assert (isinstance(own := ops.median(wide), jax.Array), own.dtype) == (True, np.float64)


@each_case
def test_each_op_gives_what_it_does_with_x64_on(case):
    arguments = [(a + 1e-9 * a**2) for a in map(np.float64, case.arguments())]
    with jax.enable_x64(True):
        expected = jax.device_get(case.op(*arguments))
    assert_matches(case.op(*arguments), expected)


IMAGE = TIMES[0] + samples.normal(9, float)
# Each closes over 64 bits, and takes a float32.
FUNCTIONS = {
    "q": lambda x: ops.quantile(IMAGE, x[0] / 4),
    "weights": lambda x: lower_median(x, np.exp([-200, -201, -199])),
    "coordinates": lambda x: ops.map_coordinates(IMAGE, [x], 3).sum(),
    "image": lambda x: ops.map_coordinates(x, [np.array([0.3, 1.7])], 3).sum(),
    "leaves": lambda x: ops.tree_quantile([x, np.array([0.1, 9])], 0.4),
}
TRANSFORMS = {
    "grad": jax.grad,
    "grad of jit": lambda f: jax.grad(jax.jit(f)),
    "hessian": lambda f: jax.hessian(jax.checkpoint(f)),
    "vmap": lambda f: lambda x: jax.vmap(f)(np.stack([x, x + 1])),
    "scan": lambda f: jax.grad(lambda x: jax.lax.scan(lambda _, a: (0, f(a)), 0, x[None])[1][0]),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_constant_of_64_bits_under_each_transformation(name, transform):
    """The argument is float64 too, which JAX narrows."""
    x, run = np.array([1.25, 2.5, 0.75]), TRANSFORMS[transform](FUNCTIONS[name])
    with jax.enable_x64(True):
        expected = np.asarray(run(x))
    actual = run(x)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-6)


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_sharded_data_beside_bounds_and_weights_of_64_bits(kind):
    data = np.full((4 * DEVICES, 3), 0.1, np.float32)
    x, radius = put(data, line(kind), P("a")), np.array([0.1, 0.2, np.float32(0.1)])
    for wrap in lambda f: f, jax.jit:
        mask = wrap(lambda x: ops.notnear_center(x, 0, radius))(x)
        assert_matches(mask, data > radius)
        assert mask.sharding.is_equivalent_to(x.sharding, 2)
        assert_matches(wrap(lambda x: lower_median(x, np.full(3, 1e-200)))(x), data[0, 0])


@pytest.mark.sharded
def test_a_result_of_64_bits_that_spans_processes_is_rounded():
    points = np.arange(DEVICES, dtype=np.float32)
    sampled = ops.map_coordinates(IMAGE, [put(points, line("auto"), P("a"))], 0)
    assert_matches(sampled, IMAGE[:DEVICES].astype("f8" if jax.process_count() == 1 else "f4"))


def test_declared_types_of_a_users_kernel():
    total = kernels.reduction("total", "int32 x -> int64 y", "y = x;", combine="sum")
    assert_matches(total(np.full(4, 2**30)), 2**32)
    with pytest.raises(ValueError, match="the result y is int64, which a trace cannot hold"):
        jax.jit(total)(np.ones(4, np.int32))
    with pytest.raises(ValueError, match="x holds int64 values that do not fit in int32"):
        total(STAMPS)


COUNTERS = {
    "count": lambda x: ops.notnear_count(x, 0, 1),
    "tree count": lambda x: ops.tree_notnear_count([x], 0, 1)[0],
    "select": lambda x: ops.notnear_select(x, 0, 1, size=2).count,
    "clip": lambda x: ops.sigma_clip(x).count,
    "histogram": lambda x: ops.histogram(x, 1)[0][0],
    "bincount": lambda x: ops.bincount(x, length=3)[2],
}


@pytest.mark.parametrize("name", COUNTERS)
@pytest.mark.parametrize(
    ("columns", "dtype"), [(2**29 - 1, np.int32), (2**29, np.uint32), (2**30, np.float32)]
)
def test_one_rule_gives_the_dtype_of_every_count(name, columns, dtype):
    traced = jax.jit(COUNTERS[name]).trace(jax.ShapeDtypeStruct((4, columns), np.int8))
    assert traced.lower().out_info.dtype == dtype


def test_indices_are_never_rounded():
    def dtype(function, *shape):
        return jax.eval_shape(function, jax.ShapeDtypeStruct(shape, np.int8)).dtype

    for flat in lambda x: ops.flatnonzero(x, size=2), lambda x: ops.top_k(x, 2, axis=None)[1]:
        assert dtype(flat, 2, 2**30) == np.uint32
        with pytest.raises(ValueError, match=r"32 bits cannot index .* turn on jax_enable_x64"):
            dtype(flat, 4, 2**30)
    assert dtype(lambda x: ops.nonzero(x, size=2)[1], 4, 2**30) == np.int32


@pytest.mark.large
@pytest.mark.parametrize("rows", [2, 4])
@pytest.mark.parametrize("name", COUNTERS)
def test_counts_beyond_int32(name, rows):
    x = jnp.full((rows, 2**30 + 3), 2, np.int8)
    count = COUNTERS[name](x)
    assert (int(count), count.dtype) == (x.size, np.uint32 if rows == 2 else np.int64)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["one device", pytest.param("sharded", marks=pytest.mark.sharded)])
def test_lists_beyond_int32(kind):
    data = np.zeros((8, 2**28 + 3), np.int8)
    data[0, 1], data[-1, -1] = 5, 7
    x = jnp.asarray(data) if kind == "one device" else put(data, line("auto"), P("a"))
    found = ops.notnear_select(x, 0, 1, size=3)
    assert_matches(found.indices, (np.array([0, 7, 8]), np.array([1, 2**28 + 2, 2**28 + 3])))
    assert_matches(ops.flatnonzero(x), np.uint32([1, data.size - 1]))
    assert_matches(ops.top_k(x, 2, axis=None), (np.int8([7, 5]), np.uint32([data.size - 1, 1])))
