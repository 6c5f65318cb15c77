"""Pinned memory and transfers: on this machine's devices, and on fake GPUs."""

import concurrent.futures
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import ranks
import samples
from checks import assert_matches, comparable
from jax_gpuops import host
from jax_gpuops._system import driver, memory, transfers


@pytest.fixture(params=["real", "fake"])
def device(request, fake, monkeypatch):
    """Chunks are small, so that modest arrays take many."""
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 2**17)
    if request.param == "real":
        return jax.devices()[-1]
    fake()
    return jax.devices("cpu")[-1]


def in_pinned_memory(array, device):
    copy = host.pinned_empty(array.shape, array.dtype, device=device)
    copy[...] = array
    return copy


SHAPE = 601, 1001
ARRAYS = {
    "plain": lambda: samples.normal(SHAPE),
    "bfloat16": lambda: samples.normal(SHAPE, jnp.bfloat16),
    "big-endian": lambda: samples.normal(SHAPE, ">i2", scale=99),
    "float64": lambda: samples.normal(SHAPE, np.float64),
    "complex": lambda: samples.normal(SHAPE) * np.complex64(1j),
    "bool": lambda: samples.normal(2**21) > 0,
    "int4": lambda: samples.normal(2**21, np.int8).astype(jnp.int4),
    "transposed": lambda: samples.normal(SHAPE).T,
    "long reversed rows": lambda: samples.normal((2, 3, 200_000))[:, ::-1, ::2],
    "empty": lambda: np.zeros((3, 0), np.float32),
    "0-d": lambda: np.array(7, np.int16),
}


@pytest.mark.parametrize("pin", [False, True], ids=["pageable", "pinned"])
@pytest.mark.parametrize("name", ARRAYS)
def test_round_trip_survives_overwriting_either_host_array(device, name, pin):
    array = in_pinned_memory(ARRAYS[name](), device) if pin else ARRAYS[name]()
    expected = array.astype(jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("=")))
    x = host.to_device(array, device)
    array[...] = 0
    back = host.to_host(x)
    assert (x.devices(), back.dtype) == ({device}, expected.dtype)
    np.testing.assert_array_equal(comparable(back), comparable(expected))
    back[...] = 0
    assert_matches(x, expected)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P("a", "b"), P(None, "a"), P(("b", "a")), P()], ids=str)
def test_each_shard_goes_straight_to_its_device(fake, spec, kind):
    system = fake()
    mesh = Mesh(np.array(jax.devices("cpu")[:4]).reshape(2, 2), ("a", "b"), axis_types=(kind,) * 2)
    array, sharding = samples.normal((1024, 2048)), NamedSharding(mesh, spec)
    with jax.set_mesh(mesh):
        x = host.to_device(array, sharding)
        assert x.sharding == sharding
        assert_matches(x, array)
        shard_bytes = x.addressable_data(0).nbytes
        assert sorted(system.copies) == [(ordinal, shard_bytes) for ordinal in range(4)]
        np.testing.assert_array_equal(host.to_host(x), array)
    assert sum(size for _, size in system.copies[4:]) == array.nbytes


def test_an_array_with_another_layout(device):
    from jax.experimental.layout import Format, Layout

    array = samples.normal(SHAPE)
    columns_first = Format(Layout((1, 0)), jax.sharding.make_single_device_sharding(device))
    np.testing.assert_array_equal(
        host.to_host(jax.device_put(jax.device_put(array, device), columns_first)), array
    )


def test_staging_is_bounded_and_reused(fake, monkeypatch):
    system, device = fake(), jax.devices("cpu")[0]
    monkeypatch.setattr(transfers, "CHUNK_BYTES", 2**14)
    for _ in range(3):
        host.to_device(samples.normal(2**20), device)
    assert len(system.copies) == 3 * 256
    assert system.allocations <= transfers.MOST_THREADS


def test_a_result_is_held_until_its_last_view_dies(fake):
    system = fake()
    x = jax.device_put(np.arange(2**20), jax.devices("cpu")[0])
    view = host.to_host(x)[5:7]
    host.to_host(x + 1)
    assert (view.tolist(), system.allocations) == ([5, 6], 2)
    del view
    both = host.to_host(x), host.to_host(x)
    assert system.allocations == 2
    assert not np.shares_memory(*both)


def test_only_a_call_that_allocates_lets_idle_memory_go(fake, monkeypatch):
    system, device = fake(), jax.devices("cpu")[0]
    monkeypatch.setattr(memory, "limit_bytes", lambda: 2**26)
    x = jax.device_put(np.zeros(2**21, np.uint8), device)
    assert len([host.to_host(x) for _ in range(5)]) == system.allocations
    assert system.pinned_bytes() == 5 * 2**21
    host.pinned_empty(2**12, np.uint8, device=device)
    assert system.pinned_bytes() == 2**22 + 2**12
    with pytest.raises(MemoryError, match="more than the 67108864 that this process may use"):
        host.pinned_empty(2**26 + 1, np.uint8, device=device)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 2**20}),
        ("0::/job/step", {"job/memory.max": 2**20, "job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/docker/b", {"memory/memory.limit_in_bytes": 2**20}),
        ("4:memory:/b\n0::/", {"memory/b/memory.limit_in_bytes": 2**20, "memory.max": 2**62}),
    ],
)
def test_the_limit_of_a_container(tmp_path, groups, files):
    assert memory.limit_bytes.__wrapped__(tmp_path) > 2**20
    named = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{a}": b for a, b in files.items()}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.limit_bytes(tmp_path) == 2**20


def test_pinning_uses_the_default_device_and_a_finalizer_frees_nothing(fake):
    system = fake()

    def allocate(size):
        with jax.default_device(jax.devices("cpu")[1]):
            return host.pinned_empty(size, np.float32)[1:]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        arrays = dict(enumerate([*pool.map(allocate, range(9)), np.ones(5)]))
        assert (system.contexts, len(system.blocks)) == ({1}, 9)
        list(pool.map(arrays.__delitem__, [3, 9, 0, 8, 1, 7, 2, 6, 4, 5]))
    gc.collect()
    assert len(system.blocks) == 9
    host.empty_pool()
    assert system.blocks == {}


def test_exhaustion_first_empties_the_pool_and_the_next_call_works(fake):
    system, device = fake(), jax.devices("cpu")[0]
    system.limit = 3 * 2**20
    host.to_host(jax.device_put(np.zeros(2**21, np.uint8), device))
    held = host.pinned_empty(2**21, np.uint8, device=device)
    with pytest.raises(MemoryError):
        host.pinned_empty(2**21, np.uint8, device=device)
    assert host.pinned_empty(2**20, np.uint8, device=device).size + held.size == system.limit


def test_real_memory_is_aligned_writable_and_pinned_if_there_is_a_gpu():
    with pytest.raises(MemoryError):
        host.pinned_empty(2**50, np.uint8)
    array = host.pinned_empty((3, 5), jnp.bfloat16)
    assert (array.shape, array.flags.writeable, array.ctypes.data % 256) == ((3, 5), True, 0)
    if jax.default_backend() == "gpu":
        assert driver.get().is_pinned(0, array.ctypes.data)
        assert not driver.get().is_pinned(0, np.ones(9).ctypes.data)


def test_arrays_are_still_valid_at_interpreter_exit():
    script = """
import atexit
atexit.register(lambda: print(kept.sum(), pooled.sum()))
import numpy as np
from jax_gpuops import host
kept = host.pinned_empty(2**20, np.int32)
kept[:] = 1
pooled = host.to_host(host.to_device(kept))
"""
    assert ranks.run_python("-c", script).stdout.split() == [str(2**20)] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: host.pinned_empty(-1, "f4"), ValueError, "negative extent"),
        (lambda: host.pinned_empty(1, object), TypeError, "hold no Python objects"),
        (lambda: host.pinned_empty(1, "f4", device=0), TypeError, "device must be a JAX device"),
        (lambda: host.to_device(np.array(["a"])), TypeError, "must hold numbers or bools"),
        (lambda: host.to_device(np.array([2**40])), ValueError, "jax_enable_x64"),
        (lambda: host.to_device(jnp.ones(1)), TypeError, "must be a plain NumPy array"),
        (lambda: host.to_host(np.ones(1)), TypeError, "must be a jax.Array"),
        (lambda: jax.jit(host.to_host)(1), TypeError, "outside any trace"),
        (lambda: host.to_host(jax.random.key(0)), TypeError, "key_data"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
