"""What one process refuses, before NVSHMEM hears of it."""

import copy
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops
import ranks
from jax_gpuops import kernels, nvshmem
from jax_gpuops._system import binding, driver

SEND = "__global__ void send(float* inbox, const float* x, long size, long n) {}"
send = kernels.cuda("send", "symmetric float32 inbox[n], float32 x[n] ->", SEND)
X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("ordinals", "message"),
    [
        (None, "not bound to a GPU yet.*distributed.initialize first"),
        ((), "needs a GPU.*doctor"),
        ((0, 1), "one GPU for each process, but this one has 2.*local_rank"),
    ],
)
def test_it_needs_one_bound_gpu(library, monkeypatch, ordinals, message):
    monkeypatch.setattr(binding, "ordinals", ordinals)
    with pytest.raises(RuntimeError, match=message):
        nvshmem.initialize()
    assert library.calls == []


def test_a_context_on_the_wrong_gpu(library):
    driver.get().contexts.add(0)
    with pytest.raises(RuntimeError, match=r"context on GPU 0 .* only GPUs \[1\]"):
        nvshmem.initialize()
    assert library.calls == []


def test_it_starts_once_on_the_bound_gpu(library):
    nvshmem.initialize()
    assert (nvshmem.my_pe(), nvshmem.n_pes(), driver.get().contexts) == (0, 1, {1})
    with pytest.raises(RuntimeError, match="running already"):
        nvshmem.initialize()
    assert library.calls.count("start 0 of 1") == 1


def test_a_job_on_one_host_stays_on_loopback(library):
    del os.environ["NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"]
    nvshmem.initialize()
    assert os.environ["NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"] == "lo"


WITHOUT_THE_LIBRARY = """
import cuda.pathfinder._dynamic_libs.load_nvidia_dynamic_lib, jax_gpuops
def fail(name):
    raise cuda.pathfinder.DynamicLibNotFoundError(name)
cuda.pathfinder.load_nvidia_dynamic_lib = fail
jax_gpuops.distributed.initialize()
jax_gpuops.nvshmem.initialize()
"""


@pytest.mark.nvshmem
def test_without_the_library():
    process = ranks.run_python("-c", WITHOUT_THE_LIBRARY, check=False, **ranks.ON_THE_CPU)
    assert "ImportError: NVSHMEM was not found. Install jax_gpuops with its nvs" in process.stderr


@pytest.mark.parametrize(
    "call",
    [
        nvshmem.my_pe,
        nvshmem.n_pes,
        nvshmem.barrier_all,
        lambda: nvshmem.empty(1, np.int8),
        lambda: nvshmem.free(None),
        lambda: kernels.cuda("pe", "int32 x -> int32 y", "#include <nvshmem.h>")(0),
    ],
)
def test_before_it_has_started(library, call):
    with pytest.raises(RuntimeError, match=r"not running. Call jax_gpuops.nvshmem.initialize"):
        call()


@pytest.mark.parametrize(
    ("options", "error"), [({"timeout": 0}, ValueError), ({"allow_shared": 1}, TypeError)]
)
def test_bad_options(library, options, error):
    with pytest.raises(error, match=next(iter(options))):
        nvshmem.initialize(**options)


def test_the_heap_must_fit_beside_the_pool(library):
    driver.get().room = 2**29
    with pytest.raises(MemoryError, match=r"512 MiB free .* XLA_PYTHON_CLIENT_MEM_FRACTION"):
        nvshmem.initialize()
    assert library.calls == []


def test_a_buffer_must_fit_and_may_take_a_freed_one_s_place(started):
    first = nvshmem.empty(2**31, np.uint8)
    driver.get().room = 0
    with pytest.raises(MemoryError, match="needs 1536 MiB more"):
        nvshmem.empty(2**30, np.uint8)
    nvshmem.free(first)
    nvshmem.empty(2**30, np.uint8)
    with pytest.raises(MemoryError):
        nvshmem.empty(2**30, np.uint8)
    assert started.calls == [f"allocate {2**31}", "free", f"allocate {2**30}"]


def test_a_heap_that_cannot_grow(started):
    started.limit = 100
    with pytest.raises(MemoryError, match="NVSHMEM_SYMMETRIC_SIZE"):
        nvshmem.empty(101, np.uint8)


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [(-1, np.int8, ValueError), (1.5, np.int8, TypeError), (1, object, TypeError)],
)
def test_a_bad_shape_or_dtype(started, shape, dtype, error):
    with pytest.raises(error):
        nvshmem.empty(shape, dtype)
    assert started.calls == []


def test_only_free_frees(started):
    inbox = nvshmem.empty(4, np.float32)
    nvshmem.empty(4, np.float32)
    assert copy.deepcopy(inbox) is inbox
    with pytest.raises(TypeError, match="one job only"):
        pickle.dumps(inbox)
    assert "free" not in started.calls
    nvshmem.free(inbox)
    for use in nvshmem.free, nvshmem.read, lambda b: nvshmem.put(b, X, 0), lambda b: send(b, X):
        with pytest.raises(ValueError, match="has been freed"):
            use(inbox)
        with pytest.raises(TypeError, match="must be a symmetric buffer"):
            use(X)
    assert started.calls.count("free") == 1


@pytest.mark.parametrize(
    ("x", "pe", "offset", "error", "message"),
    [
        (X, 1, None, ValueError, "pe must be from 0 to 0, but is 1"),
        (X, -1, None, ValueError, "pe must be from 0"),
        (X, 0.0, None, TypeError, "pe must be an integer"),
        (X[:2], 0, None, ValueError, r"buffer's shape \(4,\)"),
        (X[:2], 0, 3, ValueError, "offset must be from 0 to 2, but is 3"),
        (np.ones(5, np.float32), 0, 0, ValueError, "buffer's shape"),
        (X[0], 0, 0, ValueError, "buffer's shape"),
        (X.astype(float), 0, None, TypeError, "dtype float32, not float64"),
        (np.ma.masked_equal(X, 1), 0, None, TypeError, "masked"),
    ],
)
def test_a_bad_put(started, x, pe, offset, error, message):
    with pytest.raises(error, match=message):
        nvshmem.put(nvshmem.empty(4, np.float32), x, pe, offset=offset)


def test_64_bits_are_not_read_as_32(started):
    with pytest.raises(ValueError, match="uint64; turn on jax_enable_x64"):
        nvshmem.read(nvshmem.empty(1, np.uint64))


def uses(inbox):
    return {
        "put": lambda x: nvshmem.put(inbox, x, 0),
        "read": lambda x: nvshmem.read(inbox),
        "barrier_all": lambda x: nvshmem.barrier_all(),
        "send": lambda x: send(inbox, x),
    }


@pytest.mark.parametrize("name", uses(None))
def test_transformations_that_cannot_be_right(started, monkeypatch, name):
    monkeypatch.setattr("jax_gpuops._kernels.nvrtc.code", lambda *_: {})
    use = uses(nvshmem.empty(4, np.float32))[name]
    with pytest.raises(NotImplementedError, match=f"{name} cannot run under vmap"):
        jax.vmap(use)(np.stack([X, X]))
    checks = jax_gpuops.export_disabled_checks()
    with pytest.raises(NotImplementedError, match=f"{name} cannot be exported"):
        jax.export.export(jax.jit(use), platforms=["cuda"], disabled_checks=checks)(X)
    with pytest.raises(NotImplementedError, match=f"{name} runs on CUDA only, not on cpu"):
        jax.jit(use).trace(X).lower(lowering_platforms=("cpu",))
    if name in ("put", "send"):
        with pytest.raises(NotImplementedError, match=f"no derivative can follow {name}"):
            jax.jvp(use, [X], [X])


@pytest.mark.parametrize("name", ["put", "read", "send"])
def test_arrays_on_several_devices_need_shard_map(started, monkeypatch, name):
    monkeypatch.setattr("jax_gpuops._kernels.nvrtc.code", lambda *_: {})
    use = uses(nvshmem.empty(4, np.float32))[name]
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu")[:4], (2, 2)), ("a", "b"))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P()))
    partly = jax.shard_map(
        lambda x: (use(x), x)[1], mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), axis_names={"a"}
    )
    for function in lambda x: (use(x), x), partly:
        with pytest.raises(ValueError, match=r"spans several.*shard_map, over all axes"):
            jax.jit(function).trace(x).lower(lowering_platforms=("cuda",))


def test_a_kernel_s_buffer_is_never_converted(started):
    with pytest.raises(TypeError, match="inbox must be a symmetric buffer of float32, not of bfl"):
        send(nvshmem.empty(4, jnp.bfloat16), X)
    with pytest.raises(ValueError, match="and n is 5"):
        send(nvshmem.empty(5, np.float32), X)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: kernels.elementwise("k", "symmetric T a -> T y", ""), "only kernels.cuda takes"),
        (lambda: kernels.cuda("k", "T a -> symmetric T y", ""), "cannot be uniform or symmetric"),
        (lambda: kernels.cuda("k", "symmetric T a ->", "", cpu=""), "leave out cpu"),
    ],
)
def test_bad_definitions(define, message):
    with pytest.raises(ValueError, match=message):
        define()
