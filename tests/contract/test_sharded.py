"""Every op on several devices, in more ways than `check_op` can try with any arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jax_gpuops
from cases import DEVICES, SHAPE, batch_of, each_case, stack
from checks import assert_clips_alike, assert_never_gathered
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import collective_sizes
from meshes import cube, line, put, shard_size, spec_for

pytestmark = [pytest.mark.sharded, pytest.mark.slow, each_case]


def check(case, function, arguments, expected, batch=1, unavoidable=0):
    compiled = jax.jit(function).lower(*arguments).compile()
    result = compiled(*arguments)
    case.assert_matches(result, expected)
    largest_shard, exchanged = max(map(shard_size, arguments)), batch * case.exchanged
    assert_never_gathered(
        compiled, largest_shard, max(exchanged, unavoidable), case.trades_slices, case.spare
    )
    return result


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "spec"), [("auto", P(None, ("b", "a"))), ("explicit", P(None, "a"))], ids=str
)
def test_mesh_axes_in_another_order_or_unused(case, kind, spec):
    data = case.arguments(**SHAPE)
    arguments = [put(array, plane(kind), spec) for array in data]
    result = check(case, case.op, arguments, case.oracle(*data))
    if case.elementwise:
        assert result.sharding.is_equivalent_to(arguments[0].sharding, 2)


def largest_reduced(expected, x):
    return max(
        (np.size(each) for each in jax.tree.leaves(expected) if np.size(each) < x.size), default=0
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "middle", "spec"),
    [
        ("auto", (16,), P("b", "a")),
        ("explicit", (16,), P(None, "b", "a")),
        ("auto", (8, 4), P("a", None, "c", "b")),
        ("mixed", (8, 4), P("c", "b", None, "a")),
    ],
    ids=str,
)
def test_ranks_3_and_4(case, kind, middle, spec):
    mesh, data = cube(kind) if "c" in spec else plane(kind), case.arguments(32, 96, middle=middle)
    expected = case.oracle(*data)
    arguments = [put(array, mesh, spec) for array in data]
    compiled = jax.jit(case.op).lower(*arguments).compile()
    # Among so many slices, the oracle's order of summation shows in some last bit.
    (assert_clips_alike if case.sums_floats else case.assert_matches)(
        compiled(*arguments), expected
    )
    exchanged = max(case.exchanged, largest_reduced(expected, data[0]))
    assert_never_gathered(
        compiled, shard_size(arguments[0]), exchanged, case.trades_slices, case.spare
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(("kind", "dtype"), [("auto", np.float16), ("explicit", np.int16)])
def test_narrow_dtypes(case, kind, dtype):
    data = [((4 * array).round() / 2).astype(dtype) for array in case.arguments(**SHAPE)]
    arguments = [put(array, plane(kind), P("b", "a")) for array in data]
    check(case, case.op, arguments, case.oracle(*data))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_eager_on_permuted_devices_with_other_arguments_on_the_host(case, kind):
    x, *others = case.arguments(**SHAPE)
    sharded = put(x, plane(kind, permuted=True), P("a", "b"))
    result = case.op(sharded, *others)
    case.assert_matches(result, case.oracle(x, *others))
    if case.elementwise:
        assert result.sharding.is_equivalent_to(sharded.sharding, 2)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_replicated(case, kind):
    data = case.arguments()
    check(case, case.op, [put(array, plane(kind), P()) for array in data], case.oracle(*data))


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_empty(case, kind):
    data = case.arguments(SHAPE["rows"], 0)
    result = jax.jit(case.op)(*(put(array, plane(kind), P("a")) for array in data))
    case.assert_matches(result, case.oracle(*data))


@pytest.mark.parametrize(
    ("spec", "rows", "columns"),
    [
        (P("a", "b"), SHAPE["rows"] - 1, SHAPE["columns"] - 1),
        (P(None, ("a", "b")), 2**12, DEVICES + 1),
        (P(("a", "b"), None), DEVICES - 1, 2**13),
    ],
    ids=["short last shards", "shards of padding alone", "fewer rows than devices"],
)
def test_uneven_shards(case, spec, rows, columns):
    mesh = plane("auto")
    shards = DEVICES // np.array(NamedSharding(mesh, spec).shard_shape((DEVICES, DEVICES)))
    # Cutting an array of the padded shape moves no data, and leaves live values in the padding.
    data = case.arguments(*(-(-np.array([rows, columns]) // shards) * shards))
    expected = case.oracle(*(array[:rows, :columns] for array in data))

    # An uneven array cannot leave a jit, so the comparison stays inside.
    def is_same(a, b):
        if (case.sums_floats or case.tolerance) and jnp.issubdtype(a.dtype, jnp.floating):
            return jnp.allclose(a, b, 2e-7, case.tolerance + 1e-13)
        return (a == b).all()

    def agrees(x, *others):
        x = jax.lax.with_sharding_constraint(x[:rows, :columns], NamedSharding(mesh, spec))
        result = case.op(x, *(array[:rows, :columns] for array in others))
        return [
            is_same(a, b) for a, b in zip(*map(jax.tree.leaves, (result, expected)), strict=True)
        ]

    arguments = [put(array, mesh, spec) for array in data]
    compiled = jax.jit(agrees).lower(*arguments).compile()
    assert all(compiled(*arguments))
    # A result along an axis crosses, once its slices are padded to an equal number for each device.
    reduced = largest_reduced(expected, data[0][:rows, :columns])
    exchanged = max(case.exchanged, reduced + 2 * (DEVICES - 1) * case.trades_slices, 1)
    border = case.border * max(rows, columns)
    limits = max(exchanged, border), case.trades_slices, max(case.spare, border)
    assert_never_gathered(compiled, shard_size(arguments[0]), *limits)


def per_shard(op):
    return lambda *arguments: jax.tree.map(lambda leaf: leaf[None], op(*arguments))


def oracle_by_rows(case, data, parts):
    split = [np.split(array, parts) if len(array) > 1 else [array] * parts for array in data]
    return stack([case.oracle(*part) for part in zip(*split, strict=True)])


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("manual", [("a", "b"), ("a",)], ids=["fully manual", "partly manual"])
def test_shard_map(case, kind, manual):
    mesh, data = plane(kind), case.arguments(**SHAPE)
    spec = P(manual, None) if "b" in manual else P("a", "b")
    arguments = [put(array, mesh, spec) for array in data]
    mapped = jax.shard_map(
        mesh=mesh,
        in_specs=tuple(spec_for(array, P(manual)) for array in data),
        out_specs=P(manual),
        axis_names=set(manual),
        check_vma=True,
    )
    expected = oracle_by_rows(case, data, math.prod(mesh.shape[name] for name in manual))
    with jax.set_mesh(mesh):
        # On JAX 0.10.2, a partly manual shard_map gathers Explicit axes whatever it runs.
        plain = jax.jit(mapped(per_shard(lambda x, *others: x > 0))).lower(*arguments).compile()
        unavoidable = max(collective_sizes(plain), default=0)
        check(case, mapped(per_shard(case.op)), arguments, expected, unavoidable=unavoidable)


@pytest.mark.parametrize(
    ("manual", "spec"),
    [("a", P(("a", "c"), "b")), ("b", P("b", ("c", "a"))), ("c", P(("c", "b"), "a"))],
    ids=str,
)
def test_shard_map_over_one_of_three_axes(case, manual, spec):
    """XLA numbers the devices of one manual shard, and the collectives need those of all."""
    mesh, data = cube("auto"), case.arguments(**SHAPE)
    mapped = jax.shard_map(
        per_shard(case.op),
        mesh=mesh,
        in_specs=tuple(spec_for(array, P(manual)) for array in data),
        out_specs=P(manual),
        axis_names={manual},
    )
    expected = oracle_by_rows(case, data, mesh.shape[manual])
    check(case, mapped, [put(array, mesh, spec) for array in data], expected)


def test_shard_map_knows_that_the_result_varies(case):
    """Only the last argument varies, and the call is eager."""
    mesh = line("explicit")
    mapped = [False] * (len(case.spans) - 1) + [True]
    (*fixed, batch), expected = batch_of(case, DEVICES, mapped)

    def body(last):
        result = case.op(*fixed, last[0])
        for leaf in jax.tree.leaves(result):
            assert jax.typeof(leaf).manual_axis_type.varying == {"a"}
        return jax.tree.map(lambda leaf: leaf[None], result)

    result = jax.shard_map(body, mesh=mesh, in_specs=P("a"), out_specs=P("a"))(
        put(batch, mesh, P("a"))
    )
    case.assert_matches(result, expected)


@pytest.mark.exhaustive
def test_vmap_outside_shard_map(case):
    mesh, members = line("auto"), [case.arguments(seed=seed, **SHAPE) for seed in range(3)]
    specs = tuple(spec_for(array, P("a")) for array in members[0])
    mapped = jax.shard_map(per_shard(case.op), mesh=mesh, in_specs=specs, out_specs=P("a"))
    arguments = [put(array, mesh, P(None, "a")) for array in stack(members)]
    expected = stack([oracle_by_rows(case, member, DEVICES) for member in members])
    check(case, jax.vmap(mapped), arguments, expected, batch=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("mapped_argument", [0, -1], ids=["first", "last"])
def test_vmap_over_a_sharded_axis(case, kind, mapped_argument):
    mesh, mapped = plane(kind), [False] * len(case.spans)
    mapped[mapped_argument] = True
    # A group has fewer members than devices, so it cannot trade them.
    members = DEVICES // 2
    data, expected = batch_of(case, members, mapped, **SHAPE)
    arguments = [put(a, mesh, P("a", "b") if a.ndim == 3 else P("b")) for a in data]
    compiled = (
        jax.jit(jax.vmap(case.op, [0 if m else None for m in mapped])).lower(*arguments).compile()
    )
    case.assert_matches(compiled(*arguments), expected)
    shard = members * math.prod(SHAPE.values()) // DEVICES
    assert_never_gathered(compiled, shard, members * case.exchanged, case.trades_slices, case.spare)


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_export_with_symbolic_shapes(case, kind):
    mesh, spec = plane(kind), P("a", "b")
    shape = jax.export.symbolic_shape(f"{DEVICES} * rows, {DEVICES} * columns")
    types = [
        jax.ShapeDtypeStruct(
            [1 if own == 1 else size for own, size in zip(array.shape, shape, strict=True)],
            array.dtype,
            sharding=NamedSharding(mesh, spec_for(array, spec)),
        )
        for array in case.arguments()
    ]
    checks = jax_gpuops.export_disabled_checks()
    exported = jax.export.export(jax.jit(case.op), disabled_checks=checks)(*types)
    data = case.arguments(**SHAPE)
    check(case, exported.call, [put(array, mesh, spec) for array in data], case.oracle(*data))


def test_a_gather_would_be_noticed(case):
    mesh = line("explicit")
    arguments = [put(array, mesh, P("a")) for array in case.arguments(**SHAPE)]

    def gathering(*arguments):
        return case.op(*jax.reshard(arguments, NamedSharding(mesh, P())))

    compiled = jax.jit(gathering).lower(*arguments).compile()
    with pytest.raises(AssertionError, match="a kernel sees too much"):
        assert_never_gathered(compiled, shard_size(arguments[0]), case.exchanged)
    with pytest.raises(AssertionError, match="too much is exchanged"):
        assert_never_gathered(compiled, arguments[0].size, case.exchanged)
