"""Neither JAX nor XLA drops, repeats or reorders a call. On the CPU, a recorder takes them."""

import ctypes
import pathlib
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_gpuops import kernels, nvshmem
from jax_gpuops._kernels import cxx, nvrtc
from jax_gpuops._primitives import ordered

send = kernels.cuda("send", "symmetric T inbox[n], T x[n] ->", "")
X = np.ones(4, np.float32)
ROUND = "pbrbkbb"


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    source = pathlib.Path(__file__).parents[1] / "support/ffi_recorder.cc"
    path = tmp_path_factory.mktemp("recorder") / "recorder.so"
    options = "-std=c++20", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()
    subprocess.run([*cxx.command(), *options, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.take_calls.restype = ctypes.c_char_p
    for symbol in "barrier_all", "kernel", "read_own":
        name = f"jax_gpuops_nvshmem_{symbol.removesuffix('_own')}"
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[symbol]), platform="cpu")
    return library


@pytest.fixture
def calls_of(started, recorder, monkeypatch):
    monkeypatch.setattr(ordered, "_require_cuda", lambda *_: None)
    monkeypatch.setattr(nvrtc, "code", lambda *_: {})

    def calls_of(function, *arguments):
        jax.block_until_ready(function(*arguments))
        jax.effects_barrier()
        return recorder.take_calls().decode()

    with jax.default_device(jax.devices("cpu")[0]):
        yield calls_of


@pytest.fixture
def one_round(started):
    inbox = nvshmem.empty(4, np.float32)

    def one_round(x):
        """Only the first call waits for its data, and nothing uses any result."""
        nvshmem.put(inbox, jnp.sort(jnp.cos(x)), jnp.argmax(x) // 9)
        nvshmem.barrier_all()
        nvshmem.read(inbox)
        nvshmem.barrier_all()
        send(inbox, X)
        nvshmem.barrier_all()
        nvshmem.barrier_all()
        return x

    return one_round


def thrice(step):
    return lambda x: jax.lax.scan(lambda own, _: (step(own), None), x, length=3)[0]


@pytest.mark.parametrize(
    ("transform", "rounds"),
    [
        pytest.param(lambda f: f, 1, id="eager"),
        pytest.param(jax.disable_jit(), 1, id="disable_jit"),
        pytest.param(jax.jit, 1, id="jit"),
        pytest.param(thrice, 3, id="scan"),
        pytest.param(lambda f: jax.jit(lambda x: [thrice(thrice(f))(x)][1:]), 9, id="unused scans"),
        pytest.param(lambda f: lambda x: jax.lax.cond(x[0] > 0, f, abs, x), 1, id="cond"),
        pytest.param(lambda f: lambda x: jax.lax.cond(x[0] < 0, f, abs, x), 0, id="cond not taken"),
        pytest.param(
            lambda f: lambda x: jax.lax.while_loop(lambda x: x[0] < 3, lambda x: f(x) + 1, x),
            2,
            id="while",
        ),
        pytest.param(lambda f: jax.jit(jax.grad(lambda x: (x * f(X)).sum())), 1, id="grad"),
    ],
)
def test_on_one_device(calls_of, one_round, transform, rounds):
    assert calls_of(transform(one_round), X) == ROUND * rounds


def test_a_custom_derivative_may_exchange_too(calls_of, one_round):
    exchange = jax.custom_vjp(one_round)
    exchange.defvjp(lambda x: (one_round(x), None), lambda _, cotangent: (one_round(cotangent),))
    assert calls_of(jax.jit(jax.grad(lambda x: exchange(x).sum())), X) == ROUND * 2


def test_a_differentiated_loop_makes_every_call_or_raises(calls_of, one_round):
    gradient = jax.jit(jax.grad(lambda x: thrice(lambda x: x * x * one_round(X))(x).sum()))
    if jax.__version_info__ >= (0, 12, 2):
        assert calls_of(gradient, X) == ROUND * 3
    else:
        with pytest.raises(NotImplementedError, match="might move put out of a loop"):
            gradient(X)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_each_device_makes_each_call(calls_of, one_round, kind):
    types = (getattr(jax.sharding.AxisType, kind),) * 2
    mesh = jax.sharding.Mesh(
        np.reshape(jax.devices("cpu")[:4], (2, 2)), ("a", "b"), axis_types=types
    )
    spec = jax.P(("a", "b"))
    x = jax.device_put(np.tile(X, 4), jax.NamedSharding(mesh, spec))
    inside = jax.shard_map(thrice(one_round), mesh=mesh, in_specs=spec, out_specs=spec)
    outside = thrice(jax.shard_map(one_round, mesh=mesh, in_specs=spec, out_specs=spec))
    for function in inside, jax.jit(inside), jax.jit(outside):
        assert sorted(calls_of(function, x)) == sorted(ROUND * 3 * 4)
    assert calls_of(jax.jit(thrice(lambda x: (nvshmem.barrier_all(), 2 * x)[1])), x) == "b" * 3 * 4


def test_what_is_read_differs_between_devices(calls_of):
    inbox, mesh = nvshmem.empty(4, np.float32), jax.sharding.Mesh(jax.devices("cpu")[:2], ("a",))
    with pytest.raises(ValueError, match="replication"):
        jax.jit(jax.shard_map(nvshmem.read, mesh=mesh, in_specs=None, out_specs=jax.P()))(inbox)
    read = jax.jit(jax.shard_map(nvshmem.read, mesh=mesh, in_specs=None, out_specs=jax.P("a")))
    assert read.eval_shape(inbox).shape == (8,)
    assert calls_of(read, inbox) == "rr"
