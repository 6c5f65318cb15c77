"""Derivatives of a body, beside JAX's own and finite differences."""

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_close, assert_matches, collective_bytes, temporary_bytes
from jax_gpuops import export_disabled_checks, kernels, testing
from jax_gpuops._testing.meshes import placed, plane
from user_kernels import lowered_for_cuda, run

cube = kernels.elementwise("cube", "T x -> T y", "y = x * x * x;")
wave = kernels.elementwise("wave", "T x, T w -> T y", "y = sin(w * x) + x / w;")
KEPLER = """
anomaly = T(M_PI);
for (int turn = 0; turn < 50; ++turn) {
  const T step = (anomaly - e * sin(anomaly) - m) / (1 - e * cos(anomaly));
  anomaly -= step;
  if (abs(step) < T(1e-5)) break;
}"""


def plain_wave(x, w):
    return jnp.sin(w * x) + x / w


def gradient(function, argnums=0):
    def loss(*arguments):
        return sum(jnp.sum(own * own) for own in jax.tree.leaves(function(*arguments))) / 2

    return jax.grad(loss, argnums)


def unary(body, **options):
    return kernels.elementwise("own", "T x -> T y", body, **options)


def test_each_order_in_each_mode():
    def forward(function):
        return lambda x: jax.jvp(function, [x], [1.0])[1]

    for first in jax.grad, forward:
        assert run(first(cube), 2.0) == 12
        for second in jax.grad, forward:
            assert run(second(first(cube)), 2.0) == 12
    assert jax.grad(jax.grad(jax.grad(cube)))(2.0) == 6


def test_a_loop_with_a_break():
    kepler = kernels.elementwise("kepler", "T m, T e -> T anomaly", KEPLER)
    m, e = np.linspace(0.1, 6, 99, dtype="f4"), np.linspace(0, 0.9, 99, dtype="f4")
    anomaly = np.asarray(kepler(m, e))
    by_m = 1 / (1 - e * np.cos(anomaly))
    slopes = run(jax.grad(lambda m, e: kepler(m, e).sum(), (0, 1)), m, e)
    np.testing.assert_allclose(slopes, [by_m, np.sin(anomaly) * by_m], 1e-4, 1e-5)


FUNCTIONS = {
    "sqrt(x) + rsqrt(w) * cbrt(x)": lambda x, w: x**0.5 + w**-0.5 * jnp.cbrt(x),
    "exp(x) + exp2(w) * expm1(x)": lambda x, w: jnp.exp(x) + 2**w * jnp.expm1(x),
    "log(x) * log2(w) + log10(x) * log1p(w)": lambda x, w: (
        jnp.log(x) * jnp.log2(w) + jnp.log10(x) * jnp.log1p(w)
    ),
    "std::sin(x) * cos(w) + tan(x)": lambda x, w: jnp.sin(x) * jnp.cos(w) + jnp.tan(x),
    "asin(x) * acos(w) + atan(x)": lambda x, w: jnp.asin(x) * jnp.acos(w) + jnp.atan(x),
    "sinh(x) * cosh(w) + tanh(x)": lambda x, w: jnp.sinh(x) * jnp.cosh(w) + jnp.tanh(x),
    "asinh(x) * acosh(1 + w) + atanh(x)": lambda x, w: (
        jnp.asinh(x) * jnp.acosh(1 + w) + jnp.atanh(x)
    ),
    "erf(x) * erfc(w)": lambda x, w: special.erf(x) * special.erfc(w),
    "lgamma(40 * x) + tgamma(w) + lgamma(-w)": lambda x, w: (
        special.gammaln(40 * x) + special.gamma(w) + special.gammaln(-w)
    ),
    "pow(x, w) + pow(-x, 3) + pow(2, w)": lambda x, w: x**w + (-x) ** 3 + 2**w,
    "hypot(x, w) * atan2(-x, w)": lambda x, w: jnp.hypot(x, w) * jnp.atan2(-x, w),
    "fmod(9 * x, w) * remainder(9 * w, x)": lambda x, w: (
        jnp.fmod(9 * x, w) * (9 * w - x * jnp.round(9 * w / x))
    ),
    "min(x, w) * fmax(x, 0.5) + fdim(x, w)": lambda x, w: (
        jnp.minimum(x, w) * jnp.maximum(x, 0.5) + jnp.maximum(x - w, 0)
    ),
    "fma(x, w, x) * fabs(x - w) + copysign(x, -w) * ldexp(w, 3)": lambda x, w: (
        (x * w + x) * abs(x - w) - 8 * x * w
    ),
    "x * floor(9 * w) + int(9 * x) * w": lambda x, w: x * jnp.floor(9 * w) + jnp.floor(9 * x) * w,
}


@pytest.mark.slow
def test_the_functions_of_math_h_to_second_order(x64):
    body = "".join(f"y[{i}] = {text};\n" for i, text in enumerate(FUNCTIONS))
    signature = f"T v[2] -> T y[{len(FUNCTIONS)}]"
    own = kernels.elementwise("own", signature, f"const T x = v[0], w = v[1];\n{body}")

    def plain(v):
        return jnp.stack([function(*v) for function in FUNCTIONS.values()])

    v = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
    for derive in jax.jacrev, lambda function: jax.jacfwd(jax.jacfwd(function)):
        expected = jax.jit(jax.vmap(derive(plain)))(v)
        np.testing.assert_allclose(run(jax.vmap(derive(own)), v), expected, 1e-9, 1e-11)


@pytest.mark.parametrize(
    ("body", "x", "slope"),
    [
        ("y = x > 0 ? x : 0.25 * x;", -2.0, 0.25),
        ("y = x > 0 ? x : 0;", -2.0, 0),
        ("auto t = 0.5 * x; t = x; t *= 2; y = t; ++y; y -= 0.5f * x;", 1.0, 1.5),
        ("y = x * 1e-60 * 1e62;", 1.0, 100),
        ("const T zero = 0; y = x + sqrt(zero);", 1.0, 1),
        ("T s, c; sincosf(x, &s, &c); y = s + expf(x);", 0.0, 2),
        ("y = x * std::numeric_limits<T>::epsilon();", 1.0, 2**-23),
        ("y = twice(x); if (isnan(x) || !x) y = 0;", 3.0, 2),
    ],
)
def test_the_ways_in_which_bodies_are_written(body, x, slope):
    preamble = "#include <limits>\n" * ("limits" in body) + "T twice(T x) { return 2 * x; }"
    assert run(jax.grad(unary(body, preamble=preamble)), x) == slope


def test_one_infinite_slope_leaves_the_others_alone():
    own = kernels.elementwise("own", "T x, T z -> T y", "y = x + sqrt(z);")
    assert jax.grad(own, (0, 1))(1.0, 0.0) == (1, np.inf)


@pytest.mark.parametrize(
    ("line", "preamble", "place"),
    [
        ("float t = x; y = t * t;", "", r"body[:(]2\b"),
        ("y = double(x);", "", r"body[:(]2\b"),
        ("y = half(x);", "float half(float x) { return x / 2; }", r"body[:(]2\b"),
        ("int i = *(int*)&x; y = *(float*)&i;", "", r"body\(2\)"),
        ("y = (const float&)x;", "", r"body\(2\)"),
        ("y = *static_cast<float*>(static_cast<void*>(&x));", "", r"body\(2\)"),
        ("y = at(&x);", "float at(const void* p) { return *P(p); }", r"preamble\(1\)"),
        ("float t; memcpy(&t, &x, 4); y = t;", "", r"body\(2\)"),
        ("union { T f; float g; } u = {x}; y = u.g;", "", r"body\(2\)"),
        ("y = sizeof(T) == 4 ? x : 0;", "", r"body\(2\)"),
        (
            "y = raw(x);",
            "\n\nfloat raw(T x) { return reinterpret_cast<float&>(x); }",
            r"preamble\(3\)",
        ),
        ("y = RAW(x);", "\n#define RAW(a) *(float*)&(a)", r"preamble\(2\)"),
    ],
)
def test_a_body_that_would_lose_a_derivative_is_refused_with_its_line(line, preamble, place):
    own = unary(f"y = 0;\n{line}", preamble=f"using P = const float*; {preamble}")
    assert own(2.0) != 0
    with pytest.raises(kernels.CompileError, match=f"(?s){place}.*vjp="):
        jax.grad(own)(2.0)


@pytest.mark.cuda_build
def test_cuda_refuses_one_too():
    with pytest.raises(kernels.CompileError, match=r"(?s)body\(2\).*vjp="):
        lowered_for_cuda(jax.grad(unary("\nfloat t = x; y = t;")), 2.0)


def test_a_cast_that_the_body_never_reaches_does_not_count():
    own = unary("y = x * x; // union", preamble="int bits(float x) { return *(int*)&x; }")
    assert jax.grad(own)(3.0) == 6


@pytest.mark.parametrize("shape", [(), (517,), (301, 1), (301, 517)], ids=str)
def test_a_broadcast_operand_gets_its_sum_with_no_expanded_temporary(shape):
    x, w = samples.normal((301, 517)), 1 + abs(samples.normal(shape, seed=1))
    assert_close(run(gradient(wave, (0, 1)), x, w), gradient(plain_wave, (0, 1))(x, w))
    pull = jax.jit(lambda x, w, dy: jax.vjp(lambda w: wave(x, w), w)[1](dy))
    assert temporary_bytes(pull, x, w, x) < x.nbytes / 8


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float64], ids=str)
def test_other_floats(x64, dtype):
    x, w = samples.normal((300, 40)).astype(dtype), np.asarray(1.5, dtype)
    by_x, by_w = run(jax.grad(lambda x, w: wave(x, w).astype(float).sum(), (0, 1)), x, w)
    expected = jax.grad(lambda x, w: plain_wave(x, w).sum(), (0, 1))(x.astype(float), 1.5)
    assert by_x.dtype == by_w.dtype == dtype
    eps = 4 * float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(np.asarray(by_x, float), expected[0], eps, eps)
    np.testing.assert_allclose(float(by_w), expected[1], max(eps, 1e-12))


def test_mixed_precision_integers_and_a_table():
    own = kernels.elementwise(
        "own",
        "float32 x, float64 r, uint8 i, uniform float32 table[n] -> float32 y, bool positive",
        "y = x * x * r * table[i] * eps; positive = x > 0;",
        static={"eps": float},
    )
    x, i, table = samples.normal(9), np.arange(9, dtype="u1") * 20, samples.normal(200)
    slope = run(jax.grad(lambda x: own(x, 0.5, i, table, eps=3.0)[0].sum()), x)
    assert_close(slope, 3 * x * table[i])
    with pytest.raises(NotImplementedError, match="table has no fixed size up to 64"):
        jax.grad(lambda table: own(x, 0.5, i, table, eps=3.0)[0].sum())(table)


def test_vectors_and_a_shared_matrix():
    turned = kernels.elementwise(
        "turned",
        "T v[3], uniform T m[n, 3] -> T unit[n], T length",
        """
        for (int i = 0; i < n; ++i) unit[i] = dot(m[i], v);
        length = sqrt(dot(v, v));
        for (int i = 0; i < n; ++i) unit[i] /= length;""",
        preamble="T dot(const T* a, const T* b) { return a[0]*b[0] + a[1]*b[1] + a[2]*b[2]; }",
    )

    def plain(v, m):
        length = jnp.linalg.norm(v, axis=-1)
        return (v[..., None, :] * m).sum(-1) / length[..., None], length

    v, m = samples.normal((700, 3)), samples.normal((4, 3), seed=1)
    assert_close(run(gradient(turned, (0, 1)), v, m), gradient(plain, (0, 1))(v, m))
    assert_close(
        run(jax.jvp, turned, (v, m), (v[::-1], m[::-1]))[1],
        jax.jvp(plain, (v, m), (v[::-1], m[::-1]))[1],
    )


misfit = kernels.reduction(
    "misfit", "T x, T c -> T y", "y = log1p((x - c) * (x - c));", combine="sum"
)


def plain_misfit(x, c, axis=None):
    return jnp.log1p((x - c) ** 2).sum(axis)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_sum(axis):
    x, c = samples.normal((9, 70)), samples.normal(70, seed=1)
    run(gradient(lambda x, c: misfit(x, c, axis=axis), (0, 1)), x, c)
    order = 2 if axis == 1 else 1
    assert testing.check_op(misfit, plain_misfit, x, c, axis=axis, contexts=[], derivatives=order)


def test_a_masked_element_adds_no_slope():
    x = np.ma.masked_invalid(np.float32([1, np.nan, 3]))
    expected = jax.grad(lambda c: plain_misfit(x.compressed(), c))(0.5)
    assert_close(jax.grad(lambda c: misfit(x, c))(0.5), expected)


def test_what_dual_numbers_cannot_do():
    highest = kernels.reduction("highest", "T x -> T y", "y = x;", combine="max")
    with pytest.raises(NotImplementedError, match=r'y is not a "sum"\. Give the kernel vjp='):
        jax.grad(highest)(np.ones(3, "f4"))
    size = kernels.elementwise("size", "complex64 z -> float32 y", "y = abs(z);")
    with pytest.raises(NotImplementedError, match="z is complex"):
        jax.grad(size)(1j)


def test_loops_maps_and_checkpoints():
    def twice(function):
        def run(x, ws):
            return jax.lax.scan(jax.checkpoint(lambda x, w: (function(x, w), None)), x, ws)[0]

        return jax.vmap(run, (0, None))

    x, ws = samples.normal((3, 5)), 1 + abs(samples.normal((2, 5), seed=1))
    for derive in gradient, lambda own, argnums: jax.jacfwd(gradient(own, 1), argnums):
        assert_close(derive(twice(wave), (0, 1))(x, ws), derive(twice(plain_wave), (0, 1))(x, ws))


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
def test_only_the_sums_of_a_sharded_gradient_cross(kind):
    data, w = samples.normal((16 * DEVICES, 24)), 1 + abs(samples.normal(24, seed=1))
    mesh = plane(kind)
    arrays = placed(data, mesh, P(("a", "b"))), placed(w, mesh, P())
    mapped = jax.shard_map(wave, mesh=mesh, in_specs=(P(("a", "b")), P()), out_specs=P(("a", "b")))
    for own, plain in (wave, plain_wave), (mapped, plain_wave), (misfit, plain_misfit):
        with jax.set_mesh(mesh):
            compiled = jax.jit(gradient(own, (0, 1))).lower(*arrays).compile()
        assert_close(compiled(*arrays), gradient(plain, (0, 1))(data, w))
        assert collective_bytes(compiled) <= 3 * w.nbytes


@pytest.mark.sharded
def test_a_gradient_keeps_the_contract():
    x, w = samples.normal((16, 24)), 1 + abs(samples.normal(24, seed=1))
    contexts = ["scan", "nested vmap", "uneven shards", "sharded vmap", "sharded export"]
    own, plain = (gradient(each, (0, 1)) for each in (wave, plain_wave))
    assert testing.check_op(own, plain, x, w, contexts=contexts, rtol=1e-4, exchanged=3 * 24)


def test_symbolic_shapes():
    shapes = jax.export.symbolic_args_specs(
        (np.ones((3, 5), "f4"), np.ones(5, "f4")), ("a, b", "b")
    )
    export = jax.export.export(jax.jit(gradient(wave, 1)), disabled_checks=export_disabled_checks())
    x, w = samples.normal((7, 9)), np.full(9, 2, "f4")
    assert_close(export(*shapes).call(x, w), gradient(plain_wave, 1)(x, w))


def test_a_rowwise_body_over_short_rows():
    body = "const T top = row_max(i, d, x[i]), sum = row_sum(i, d, exp(x[i] - top));"
    softmax = kernels.rowwise(
        "softmax", "T x[d] -> T y[d]", body + "row_for(i, d, y[i] = exp(x[i] - top) / sum);"
    )
    x = samples.normal((50, 10))
    assert_close(run(gradient(softmax), x), gradient(jax.nn.softmax)(x))


def test_an_inout_operand_and_one_that_is_absent():
    step = kernels.elementwise(
        "step", "inout T p, T g, optional T decay", "p = p * p * (1 - decay) - g;"
    )
    p, g = samples.normal((2, 9))
    slopes = jax.grad(lambda p, g: step(p, g).sum(), (0, 1))(p, g)
    assert_matches(slopes, (2 * p, -np.ones_like(g)))
