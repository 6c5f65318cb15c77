"""The `vjp` and `jvp` that a user gives a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import samples
from cases import DEVICES
from checks import assert_close, assert_matches, collective_bytes
from jax_gpuops import kernels, testing
from jax_gpuops._testing.meshes import placed, plane
from user_kernels import run

SIGNATURE = "T x[d], uniform T w[d] -> T y[d]"
SOURCE = """
template <class T>
__global__ void gain(const T* x, const T* w, T* y, int rows, int d, float k) {
  for (int i = threadIdx.x; i < d; i += blockDim.x) {
    y[blockIdx.x * d + i] = exp(k * x[blockIdx.x * d + i] * w[i]);
  }
}"""
STATIC = {"k": float}


def plain(x, w, k):
    return jnp.exp(k * x * w)


def gain(**rules):
    return kernels.cuda("gain", SIGNATURE, SOURCE, static=STATIC, cpu=plain, **rules)


def pull(x, w, y, d_y, k):
    return k * w * y * d_y, k * x * y * d_y


def push(x, w, y, d_x, d_w, k):
    return k * y * (w * d_x + x * d_w)


pulling_kernel = kernels.rowwise(
    "pull",
    "T x[d], uniform T w[d], T y[d], T d_y[d] -> T d_w[d], T d_x[d]",
    "row_for(i, d, d_x[i] = k * w[i] * y[i] * d_y[i]; d_w[i] = k * x[i] * y[i] * d_y[i]);",
    static=STATIC,
)
pushing_kernel = kernels.elementwise(
    "push",
    "T x[d], T w[d], T y[d], T d_x[d], T d_w[d] -> T d_y[d]",
    "for (int i = 0; i < d; ++i) d_y[i] = k * y[i] * (w[i] * d_x[i] + x[i] * d_w[i]);",
    static=STATIC,
)
GAINS = {
    "vjp": gain(vjp=pull),
    "jvp": gain(jvp=push),
    "both": gain(vjp=pull, jvp=push),
    "vjp kernel": gain(vjp=pulling_kernel),
    "jvp kernel": gain(jvp=pushing_kernel),
}
X, W = samples.normal((4 * DEVICES, 8)), samples.normal(8, seed=1)


def gradient(function):
    return jax.grad(lambda x, w: jnp.sin(function(x, w, k=0.25)).sum(), (0, 1))


@pytest.mark.parametrize("name", GAINS)
def test_a_rule_survives_scan_and_vmap(name):
    def nested(function):
        def steps(x, ws, k):
            return jax.lax.scan(lambda x, w: (function(x, w, k=k) / 2, None), x, ws)[0]

        return lambda x, ws, k: jax.vmap(lambda x: steps(x, ws, k), 1)(x)

    x, ws = np.stack([X, -X, X / 2], 1), np.stack([W, W[::-1]])
    assert_close(run(gradient(nested(GAINS[name])), x, ws), gradient(nested(plain))(x, ws))


@pytest.mark.parametrize("name", ["vjp", "both", "jvp"])
def test_second_derivatives(name):
    own = GAINS[name]
    assert testing.check_op(own, plain, X, W, k=0.25, contexts=[], derivatives=2)
    hessians = (jax.jacfwd(gradient(each))(X[0], W) for each in (GAINS["both"], plain))
    assert_close(*hessians)


def test_forward_mode_twice():
    def slope(function):
        return jax.jacfwd(jax.jacfwd(lambda x: function(x, W, k=0.25)))(X[0])

    assert_close(slope(GAINS["both"]), slope(plain))


@pytest.mark.sharded
@pytest.mark.parametrize("kind", ["auto", "explicit", "mixed"])
@pytest.mark.parametrize("name", ["both", "vjp kernel"])
def test_a_rule_survives_sharding(kind, name):
    mesh, rows, own = plane(kind), P(("a", "b")), GAINS[name]
    arrays = placed(X, mesh, rows), placed(W, mesh, P())

    def mapped(x, w, k):
        return jax.shard_map(lambda x, w: own(x, w, k=k), in_specs=(rows, P()), out_specs=rows)(
            x, w
        )

    for function in own, mapped:
        with jax.set_mesh(mesh):
            compiled = jax.jit(gradient(function)).lower(*arrays).compile()
            if name == "both":
                tangent = jax.jit(
                    lambda *a, f=function: jax.jvp(lambda *b: f(*b, k=0.25), a, a)[1]
                )(*arrays)
                assert_close(tangent, 0.5 * X * W * np.exp(0.25 * X * W))
        assert_close(compiled(*arrays), gradient(plain)(X, W))
        assert collective_bytes(compiled) <= W.nbytes


def test_the_rule_of_a_reduction_gets_its_result():
    options = {"combine": "max", "jvp": lambda x, y, d_x: (x * x == y) * 2 * x * d_x}
    largest = kernels.reduction("largest", "T x -> T y", "y = x * x;", **options)
    assert "derivatives" in testing.check_op(
        largest, lambda x, axis: (x * x).max(axis), X, axis=0, contexts=["jit"]
    )


def test_a_rule_replaces_the_bodys_derivative_in_its_own_mode():
    rounded = kernels.elementwise("rounded", "T x -> T y", "y = x * x;", vjp=lambda d_y: d_y)
    assert (jax.grad(rounded)(3.0), jax.jvp(rounded, [3.0], [1.0])[1]) == (1, 6)


def test_an_absent_operand_is_none():
    def vjp(bias, d_y):
        return d_y * (2 if bias is None else 3), d_y

    own = kernels.elementwise("own", "T x, optional T bias -> T y", "y = x + bias;", vjp=vjp)
    assert_matches([jax.grad(own)(1.0), jax.grad(own)(1.0, 5.0)], np.float32([2, 3]).tolist())


def test_check_op_finds_a_wrong_rule():
    for rules, label in [
        (
            {"vjp": lambda x, w, y, d_y, k: (pull(x, w, y, d_y, k)[0], x * y * d_y)},
            "vjp in array 1",
        ),
        ({"jvp": lambda x, w, y, d_x, d_w, k: 1.01 * push(x, w, y, d_x, d_w, k)}, "jvp in array 0"),
    ]:
        with pytest.raises(AssertionError, match=f"(?s)'derivatives'.*{label}"):
            testing.check_op(gain(**rules), plain, X, W, k=0.25, contexts=[])
    frozen = gain(vjp=lambda x, w, y, d_y, k: pull(x, w, jax.lax.stop_gradient(y), d_y, k))
    with pytest.raises(AssertionError, match="second derivative in arrays 0 and 0"):
        testing.check_op(frozen, plain, X, W, k=0.25, contexts=[], derivatives=2)


def test_what_a_rule_leaves_out_is_no_silent_zero():
    partial = gain(vjp=lambda w, y, d_y, k: k * w * y * d_y)
    assert_close(
        jax.grad(lambda x: jnp.sin(partial(x, W, k=0.25)).sum())(X), gradient(plain)(X, W)[0]
    )
    two = kernels.elementwise("two", "T x -> T y, T z", "y = z = x;", vjp=lambda d_y: d_y)
    assert jax.grad(lambda x: two(x)[0])(1.0) == 1
    for call, message in [
        (lambda: gradient(partial)(X, W), "the vjp of gain does not give d_w"),
        (lambda: gradient(gain(jvp=lambda d_x: d_x))(X, W), "the jvp of gain does not take d_w"),
        (lambda: jax.grad(lambda x: sum(two(x)))(1.0), "the vjp of two does not take d_z"),
        (lambda: jax.jacfwd(lambda x: partial(x, W, k=1.0))(X), "no rule .* Give it jvp="),
        (lambda: gradient(gain())(X, W), "no rule .* Give it vjp= or jvp="),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            call()
    with pytest.raises(ValueError, match=r"d_x the shape \(8,\) for one loop element, not \(\)"):
        gradient(gain(vjp=lambda d_y: (d_y.sum(), d_y)))(X, W)


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"vjp": "y"}, TypeError, "vjp must be a kernel or a function"),
        ({"vjp": lambda x, dy: x}, ValueError, "takes dy, which is not among x, w, y, d_y, k"),
        ({"jvp": pulling_kernel}, ValueError, "has the result d_w, which is not among d_y"),
    ],
)
def test_a_bad_rule(rules, error, message):
    with pytest.raises(error, match=message):
        gain(**rules)
