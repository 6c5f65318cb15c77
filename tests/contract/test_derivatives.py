"""Every op's derivatives, beside differences of its oracle."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from cases import DEVICES, SHAPE, batch_of, each_case, loss, oracle_loss
from checks import assert_close
from jax_gpuops._ops import add
from jax_gpuops._testing.meshes import plane
from jax_gpuops._testing.programs import assert_exchanges_at_most
from meshes import line, put


def forward(function, direction):
    return lambda *point: jax.jvp(function, point, tuple(direction))[1]


def reverse(function, direction):
    def derivative(*point):
        gradients = jax.grad(lambda point: function(*point))(point)
        return sum((g * d).sum() for g, d in zip(gradients, direction, strict=True))

    return derivative


def in_scan(function):
    """JAX moves what is constant out of a loop, which can lose a custom rule around the rest."""

    def looped(first, *others):
        def step(total, scale):
            return total + function(scale * first, *others) / 2, None

        return jax.lax.scan(step, np.float32(0), np.ones(2, np.float32))[0]

    return looped


def in_vmap(function):
    """Inside a jit, so that the op's rule meets the two mapped dimensions."""

    def mapped(first, *others):
        inner = jax.vmap(lambda x, others: function(x, *others), (0, None))
        outer = jax.vmap(inner, (None, 0), axis_size=3)
        return outer(jnp.stack([first] * 2), [jnp.stack([each] * 3) for each in others]).mean()

    return jax.jit(mapped)


@each_case
def test_first_order(case):
    point, direction = case.arguments(), case.arguments(seed=1)
    ahead, behind = (oracle_loss(case, point, (step, direction)) for step in (1e-7, -1e-7))
    function = functools.partial(loss, case.op)
    actual = [
        forward(function, direction)(*point),
        jax.jit(reverse(jax.checkpoint(function), direction))(*point),
        jax.jit(reverse(in_vmap(function), direction))(*point),
    ]
    np.testing.assert_allclose(actual, (ahead - behind) / 2e-7, rtol=1e-3)


@pytest.mark.slow
@each_case
def test_second_order(case):
    point, u, v = (case.arguments(seed=seed) for seed in range(3))
    corners = itertools.product([1e-5, -1e-5], repeat=2)
    expected = sum(oracle_loss(case, point, (s, u), (t, v)) / (4 * s * t) for s, t in corners)
    function = functools.partial(loss, case.op)
    derivatives = [
        outer(inner(function, u), v)
        for outer, inner in itertools.product([forward, reverse], repeat=2)
    ]
    derivatives.append(reverse(reverse(in_scan(function), u), v))
    actual = jax.jit(lambda *point: [each(*point) for each in derivatives])(*point)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.sharded
@each_case
@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_the_gradient_of_sharded_arguments(case, kind):
    mesh, data = plane(kind), case.arguments(**SHAPE)
    gradient = jax.jit(jax.grad(lambda point: loss(case.op, *point)))
    expected = jax.device_get(gradient(data))
    arguments = [put(array, mesh, P("a", "b")) for array in data]
    with jax.set_mesh(mesh):
        compiled = gradient.lower(arguments).compile()
        actual = compiled(arguments)
    assert_close(actual, expected)
    assert actual[0].sharding.is_equivalent_to(arguments[0].sharding, 2)
    assert_exchanges_at_most(compiled, case.exchanged, ["all-gather"])


@pytest.mark.exhaustive
@pytest.mark.sharded
@each_case
@pytest.mark.parametrize("mapping", ["vmap", "shard_map"])
def test_the_gradient_of_a_sharded_batch(case, mapping):
    """Only the last argument is mapped."""
    mesh, mapped = line("explicit"), [False] * (len(case.spans) - 1) + [True]
    data, _ = batch_of(case, DEVICES, mapped)
    losses = jax.vmap(functools.partial(loss, case.op), [0 if own else None for own in mapped])
    expected = jax.device_get(jax.jit(jax.grad(lambda point: losses(*point).sum()))(data))
    specs = tuple(P("a") if own else P() for own in mapped)
    if mapping == "shard_map":
        losses = jax.shard_map(losses, mesh=mesh, in_specs=specs, out_specs=P("a"))
    with jax.set_mesh(mesh):
        gradient = jax.jit(jax.grad(lambda point: jax.jit(losses)(*point).sum()))
        actual = gradient([put(a, mesh, spec) for a, spec in zip(data, specs, strict=True)])
    assert_close(actual, expected)


def test_a_float_result_with_no_rule_is_an_error(monkeypatch):
    op = add._add
    monkeypatch.setattr(op, "_jvp_rule", None)

    def double(x):
        return op(a=x, b=x)["sum"].sum()

    x = np.float32([1, 2, 4])
    for derive in jax.jacfwd, jax.jacrev:
        with pytest.raises(NotImplementedError, match=r"\(add_vectors\) has no differentiation"):
            derive(double)(x)
        assert derive(lambda x: double(jax.lax.stop_gradient(x)))(x).tolist() == [0, 0, 0]
    op.define_constant()
    assert jax.grad(double)(x).tolist() == [0, 0, 0]
