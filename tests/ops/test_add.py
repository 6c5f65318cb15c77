"""The values and derivatives of add_vectors."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import oracles
import samples
from checks import assert_matches
from jax_gpuops import add_vectors
from meshes import line, put


@pytest.mark.vectorized
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)
def test_any_bits(dtype):
    values, special = samples.any_bits(dtype, 100_001), samples.special_values(dtype)
    a = np.concatenate([values, values, special.repeat(special.size), values[:1]])
    shuffled = np.random.default_rng(0).permutation(values)
    b = np.concatenate([shuffled, np.roll(values, 3), np.tile(special, special.size), values[:1]])
    assert_matches(add_vectors(a, b), oracles.add_vectors(a, b))


@given(st.data(), st.sampled_from(samples.DTYPES), samples.shapes())
def test_any_dtype_and_shape(data, dtype, shape):
    a, b = (data.draw(samples.arrays(dtype, shape)) for _ in range(2))
    with jax.enable_x64(True):
        assert_matches(add_vectors(a, b), oracles.add_vectors(a, b))


@pytest.mark.usefixtures("x64")
def test_derivatives_of_second_order():
    a, b = samples.normal(5, float), samples.normal(5, float, seed=1)
    check_grads(lambda a, b: add_vectors(a * b, b) ** 2, (a, b), order=2)
    assert_matches(jax.grad(lambda a: add_vectors(a, b).sum())(a), np.ones(5))


def test_transpose():
    a = samples.normal(5)
    assert_matches(jax.linear_transpose(add_vectors, a, a)(a), (a, a))


@pytest.mark.sharded
def test_each_gradient_is_sharded_like_its_argument():
    mesh, data = line("explicit"), samples.normal(2 * jax.device_count())
    a, b = put(data, mesh, P("a")), put(data, mesh, P())
    with jax.set_mesh(mesh):
        gradients = jax.jit(jax.grad(lambda a, b: (add_vectors(a, b) ** 2).sum(), (0, 1)))(a, b)
    assert_matches(gradients, (4 * data, 4 * data))
    assert [gradient.sharding.spec for gradient in gradients] == [P("a"), P(None)]


def test_arguments_must_be_alike():
    a = np.zeros(3, np.float32)
    with pytest.raises(TypeError, match="b must have a's dtype float32, not int32"):
        add_vectors(a, a.astype(np.int32))
    with pytest.raises(ValueError, match=r"b must have a's shape \(3,\), not \(1,\)"):
        add_vectors(a, a[:1])


@pytest.mark.large
def test_more_than_2_to_the_32_elements():
    a = np.zeros(2**32 + 9, np.uint8)
    hits = [0, 2**31, a.size - 1]
    a[hits] = 3
    a = jax.device_put(a)
    total = np.asarray(add_vectors(a, a))
    assert np.flatnonzero(total).tolist() == hits
    assert total[hits].tolist() == [6] * 3
