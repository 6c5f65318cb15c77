"""kernels.elementwise: its dtypes, shapes and scalars."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis.extra import numpy as hnp

import samples
from checks import assert_matches, temporary_bytes
from jax_gpuops import kernels
from user_kernels import between, run

soft = kernels.elementwise("soft", "T x, T t -> T y", "y = x > t ? x - t : x < -t ? x + t : T(0);")
choose = kernels.elementwise("choose", "bool c, T a, T b -> T y, bool d", "y = c ? a : b; d = !c;")
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [*samples.DTYPES, np.dtype(bool), *COMPLEX], ids=str)
def test_every_dtype_passes_unchanged(x64, dtype):
    if dtype in samples.DTYPES:
        a = samples.any_bits(dtype, 1000)[1:]
    else:
        a = (samples.normal(999) + 1j * samples.normal(999, seed=1)).astype(np.complex128)
        a = a.real > 0 if dtype.kind == "b" else a.astype(dtype)
    c = samples.normal(a.shape) > 0
    assert_matches(run(choose, c, a, a[::-1]), (np.where(c, a, a[::-1]), ~c))


@pytest.mark.vectorized
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, np.float32], ids=str)
def test_a_float_is_rounded_once_and_keeps_its_subnormals(dtype):
    x = samples.any_bits(np.dtype(dtype), 5000)
    for t in 0.3, 0.0:
        with np.errstate(all="ignore"):
            wide, own = x.astype(np.float32), np.float32(dtype(t))
            expected = np.where(wide > own, wide - own, np.where(wide < -own, wide + own, 0))
        assert_matches(run(soft, x, t), expected.astype(dtype))


def test_no_multiplication_is_fused_with_an_addition():
    line = kernels.elementwise("line", "T a, T b -> T y", "y = a * a + b;")
    a = samples.normal(1000)
    assert_matches(run(line, a, -(a * a)), np.zeros_like(a))


def test_complex_arithmetic():
    turn = kernels.elementwise(
        "turn", "complex64 z, complex64 w -> complex64 y, float32 r", "y = conj(z) * w; r = abs(z);"
    )
    y, r = run(turn, np.complex64([3 + 4j, -1j]), 2j)
    assert (y.tolist(), r.tolist()) == ([8 + 6j, -2], [5, 1])


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    hnp.mutually_broadcastable_shapes(num_shapes=3, max_dims=5, min_side=0, max_side=7)
)
def test_any_broadcast(shapes):
    # No operand is constant, so one compiled kernel serves all shapes.
    x, low, high = (
        samples.normal((2, *[1] * (5 - len(own)), *own), seed=i)
        for i, own in enumerate(shapes.input_shapes)
    )
    assert_matches(between(x, low, high), (low <= x) & (x <= high))


@pytest.mark.parametrize(
    ("shape", "other"),
    [((1031, 517), (517,)), ((1031, 516), (1031, 1)), ((70001, 3), (3,)), ((3, 70001), (3, 1))],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_long_broadcasts_are_not_expanded(shape, other, dtype):
    x, low = samples.normal(shape, dtype, scale=9), samples.normal(other, dtype, 1, 9)
    assert_matches(run(between, x, low, 5), (low <= x) & (x <= 5))
    assert temporary_bytes(lambda x, low: between(x, low, 5), x, low) < 1024


def test_rows_matrices_and_a_table():
    product = kernels.elementwise(
        "product",
        "T a[m, n], T v[n], uniform T bias[m] -> T y[m], int32 inner",
        """
        inner = n;
        for (int64_t i = 0; i < m; ++i) {
          y[i] = bias[i];
          for (int64_t j = 0; j < n; ++j) y[i] += a[i][j] * v[j];
        }
        """,
    )
    for dtype in np.float32, jnp.bfloat16:
        a, v, bias = (samples.normal(own, scale=2).round() for own in [(5, 1, 3, 4), (6, 4), (3,)])
        expected = (a @ v[..., None])[..., 0] + bias
        actual = run(product, *(own.astype(dtype) for own in (a, v, bias)))
        assert_matches(actual, (expected.astype(dtype), np.full((5, 6), 4)))

    look_up = kernels.elementwise(
        "look_up", "uint8 i, uniform T table[256] -> T y", "y = table[i];"
    )
    indices, table = (
        samples.normal(1001, scale=99).astype(int).astype(np.uint8),
        samples.normal(256),
    )
    assert_matches(run(look_up, indices, table), table[indices])


def test_three_core_dimensions_and_an_empty_one():
    flip = kernels.elementwise(
        "flip",
        "T x[a, b, c] -> T y[c, b, a], int32 count",
        "for (int i = 0; i < a; ++i) for (int j = 0; j < b; ++j) for (int k = 0; k < c; ++k) "
        "y[k][j][i] = x[i][j][k], ++count;",
    )
    for shape in (2, 3, 4, 5), (2, 3, 0, 5), (0, 3, 4, 5):
        x = samples.normal(shape)
        assert_matches(
            run(flip, x), (x.transpose(0, 3, 2, 1), np.full(shape[0], np.prod(shape[1:])))
        )


def test_a_core_dimension_of_3_is_no_packed_scalar():
    gray = kernels.elementwise(
        "gray", "uint32 rgb[3] -> uint32 y", "y = rgb[0] + 2 * rgb[1] + rgb[2];"
    )
    assert gray(np.uint32([1, 2, 3])) == 8
    assert run(gray, np.uint32([[1, 2, 3], [4, 5, 6]])).tolist() == [8, 20]


def test_a_preamble_and_the_functions_of_both_back_ends():
    clamp = kernels.elementwise(
        "clamp",
        "T x -> T y, T root",
        "y = clamped(x); root = rsqrt(abs(x)) + std::floor(T(M_PI)) * isnan(x);",
        preamble="#include <cmath>\n__device__ T clamped(T x) { return min(max(x, T(-1)), T(1)); }",
    )
    y, root = run(clamp, np.float32([-4, 0.25, np.nan]))
    assert y.tolist() == [-1, 0.25, -1]
    np.testing.assert_allclose(root, [0.5, 2, np.nan], 1e-6)


def test_static_parameters_arrive_unchanged_whatever_their_names():
    echo = kernels.elementwise(
        "echo",
        "int32 shard -> bool same, int32 axes[self]",
        "same = eps == 1e-5 && rank == -(1ll << 62) && static_ && signbit(zero) != 0;"
        "for (int i = 0; i < self; ++i) axes[i] = shard + i;",
        static={"eps": float, "rank": int, "static_": bool, "zero": float, "self": int},
    )
    given = {"eps": 1e-5, "rank": -(2**62), "static_": True, "self": 3}
    assert_matches(run(echo, shard=5, zero=-0.0, **given), (np.True_, np.arange(5, 8)))
    assert not echo(5, zero=0.0, **given)[0]


def test_scalars_keep_64_bits_with_x64_off():
    exact = kernels.elementwise(
        "exact",
        "float32 x, float64 r, int64 i, uint64 u, complex128 z -> bool above, bool same",
        "above = x > r; same = i == -(1ll << 62) - 1 && u == ~0ull && z == complex128(0.1, 0.2);",
    )
    x, others = np.float32([0.1, 0.05]), (-(2**62) - 1, 2**64 - 1, 0.1 + 0.2j)
    expected = np.array([True, False]), np.array([True, True])
    assert_matches(run(exact, x, 0.1, *others), expected)
    assert_matches(jax.jit(lambda x: exact(x, np.float64(0.1), *others))(x), expected)
    assert_matches(exact(x, np.array([0.1, 0.1]), *others), expected)
    # Once traced it is a float32, which is widened.
    assert not jax.jit(lambda r: exact(x, r, *others)[0])(0.1).any()


def test_a_new_scalar_compiles_nothing():
    x, compilations = jnp.arange(4.0), []
    soft(x, 0.5)

    def listen(event, seconds, **_):
        compilations.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        results = [soft(x, t) for t in (1.5, 2, True)]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert [own.tolist() for own in results] == [[0, 0, 0.5, 1.5], [0, 0, 0, 1], [0, 0, 1, 2]]
    assert not compilations


def test_scalars_alone_and_weak_values_adapt():
    assert_matches([soft(3, 1), soft(3, 0.5)], [np.int32(2), np.float32(2.5)])
    x = np.arange(3).astype(jnp.bfloat16)
    assert_matches(jax.jit(soft)(x, 1), np.array([0, 0, 1], jnp.bfloat16))


@pytest.mark.large
def test_indices_have_64_bits():
    x = jnp.zeros((2**16 + 1, 2**16), np.int8).at[-1, -2].set(7)
    for low in 1, jnp.ones(2**16, np.int8):
        inside = between(x, low, 9)
        assert inside[-1, -3:].tolist() == [False, True, False]
        assert not inside[:2].any()
        del inside
