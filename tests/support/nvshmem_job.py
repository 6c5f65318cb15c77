"""What each rank of tests/nvshmem/test_on_gpus.py runs, with the real NVSHMEM."""

import concurrent.futures
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_gpuops import distributed, kernels, nvshmem, placement
from jax_gpuops._one_sided import ops

ROUNDS = 1000
N = 1000
SOURCE = """
#include <nvshmem.h>
__global__ void send(int* inbox, const int* x, int* pes, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) nvshmem_int_p(inbox + i, x[i], (nvshmem_my_pe() + 1) % nvshmem_n_pes());
  if (i == 0) pes[0] = nvshmem_my_pe(), pes[1] = nvshmem_n_pes();
}
"""
send = kernels.cuda(
    "send",
    "symmetric int32 inbox[n], int32 x[n] -> int32 pes[2]",
    SOURCE,
    arguments="inbox, x, pes, n",
    grid="ceil_div(n, block)",
)
# Every block waits for a signal that the left PE's last block sends.
WAITING = """
__global__ void relay(uint64_t* signal, int round, int* seen) {
  const int right = (nvshmem_my_pe() + 1) % nvshmem_n_pes();
  if (threadIdx.x != 0) return;
  if (blockIdx.x == gridDim.x - 1) nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_ADD, right);
  nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, round);
  *seen = round;
}
"""
relay = kernels.cuda(
    "relay",
    "symmetric uint64 signal, uniform int32 round -> int32 seen",
    WAITING,
    static={"width": int},
    arguments="signal, round, seen",
    grid="width",
    block=1024,
)


def start(**options):
    address, count, rank = os.environ["TEST_RANK"].split()
    distributed.initialize(address, int(count), int(rank), allow_shared=True, **options)
    nvshmem.initialize(allow_shared=True, **options)
    assert (nvshmem.my_pe(), nvshmem.n_pes()) == (int(rank), int(count))
    return int(rank), int(count)


def on_shards(function, x):
    mesh = jax.sharding.Mesh(jax.devices(), ("pes",))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=jax.P("pes"), out_specs=jax.P("pes"))
    results = jax.jit(mapped)(jax.device_put(x, jax.NamedSharding(mesh, jax.P("pes"))))
    return jax.tree.map(lambda own: np.asarray(own.addressable_data(0)), results)


def exchanged(inbox, x, pe, **options):
    nvshmem.put(inbox, x, pe, **options)
    nvshmem.barrier_all()
    received = nvshmem.read(inbox)
    nvshmem.barrier_all()
    return received


def check_dtypes_and_offsets(me, count):
    def data(pe, shape, dtype):
        return np.random.default_rng(pe).integers(0, 9, shape).astype(dtype)

    right, left = (me + 1) % count, (me - 1) % count
    with jax.enable_x64(True):
        for shape, dtype in [((), bool), ((0, 3), np.int8), (7, jnp.bfloat16), (3, np.complex128)]:
            inbox = nvshmem.empty(shape, dtype)
            assert not np.any(nvshmem.read(inbox))
            nvshmem.barrier_all()
            received = exchanged(inbox, data(me, shape, dtype), right)
            np.testing.assert_array_equal(received, data(left, shape, dtype), strict=True)
            nvshmem.free(inbox)
    table = nvshmem.empty((count, 5), np.uint8)
    for pe in range(count):
        jax.jit(nvshmem.put)(table, data(me, (1, 5), np.uint8), pe, offset=me)
    nvshmem.barrier_all()
    assert np.array_equal(nvshmem.read(table), [data(pe, 5, np.uint8) for pe in range(count)])


def check_rounds(me, count):
    """A value that is read early, late or twice changes all that follow."""
    inbox, x = nvshmem.empty(N, np.int32), np.arange(count * N, dtype=np.int32)

    def with_put(own, number):
        return 3 * exchanged(inbox, own, (jax.lax.axis_index("pes") + number) % count) + number

    def with_kernel(own, number):
        send(inbox, own)
        nvshmem.barrier_all()
        received = nvshmem.read(inbox)
        nvshmem.barrier_all()
        return 3 * received + number

    numbers = np.arange(ROUNDS, dtype=np.int32)
    for step, shifts in (with_put, numbers), (with_kernel, [1] * ROUNDS):
        expected = x.reshape(count, N)
        for number, shift in zip(numbers, shifts, strict=True):
            expected = 3 * np.roll(expected, shift, 0) + number

        def rounds(own, step=step):
            return jax.lax.scan(lambda *both: (step(*both), None), own, numbers)[0]

        assert np.array_equal(on_shards(rounds, x), expected[me])
    assert send(inbox, x[:N]).tolist() == [me, count]


def check_beside_collectives(me, count):
    """The all-reduce depends on none of our calls, so XLA is free to overlap them."""
    inbox, signal = nvshmem.empty(N, np.int32), nvshmem.empty((), np.uint64)
    width = jax.local_devices()[0].core_count

    def step(carry, number):
        own, total = carry
        total += jax.lax.psum(total % 7, "pes")
        own += relay(signal, number, width=width)
        return (exchanged(inbox, own, (jax.lax.axis_index("pes") + 1) % count), total), None

    def rounds(own):
        return jax.lax.scan(step, (own, own), np.arange(1, 21, dtype=np.int32))[0]

    x = np.arange(count * N, dtype=np.int32)
    shifted, total = on_shards(rounds, x)
    expected = x.reshape(count, N)
    assert np.array_equal(shifted, np.roll(expected, 20, 0)[me] + 210)
    for _ in range(20):
        expected = expected + (expected % 7).sum(0)
    assert np.array_equal(total, expected[me])

    mesh = jax.sharding.Mesh(jax.devices(), ("pes",))
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("pes")))
    assert jax.jit(lambda x: (nvshmem.barrier_all(), x.sum())[1])(sharded) == x.sum()
    fails("cudaErrorCooperativeLaunchTooLarge", lambda: relay(signal, 0, width=64 * width))


def check_staging(me, count):
    """The way to a PE across a network, with more than one stage's worth."""
    size = 2**22 + 5
    inbox = nvshmem.empty(size, np.int32)
    source, is_far = ops._PUT.read_text(), "nvshmem_ptr(target, pe) == nullptr"
    assert source.count(is_far) == 1
    for shift, own in enumerate([source, source.replace(is_far, "true")]):
        with mock.patch.multiple(ops, _PUT=own, _put_kernel=ops._put_kernel.__wrapped__):
            received = exchanged(inbox, jnp.arange(size) + me + shift, (me + 1) % count)
        assert np.array_equal(received, np.arange(size) + (me - 1) % count + shift)


def fails(message, function):
    """On a thread of its own, since before JAX 0.12 all of a thread's later effects would fail."""
    jax.effects_barrier()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(lambda: (jax.block_until_ready(function()), jax.effects_barrier()))
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        outcome.result()


def check_errors(me, count):
    inbox, x = nvshmem.empty(4, np.float32), np.ones(2, np.float32)
    put = jax.jit(lambda pe, offset: nvshmem.put(inbox, x, pe, offset=offset))
    for pe, offset, message in [
        (count, 0, f"pe must be from 0 to {count - 1}, but was {count}"),
        (0, 3, "offset must be from 0 to 2, but was 3"),
        (0, -1, "offset must be from 0 to 2, but was -1"),
    ]:
        put(pe, offset)
        fails(message, lambda: nvshmem.read(inbox))
    put(-1, 0)
    with pytest.raises(ValueError, match=r"pe must be from 0 to .*, but was -1"):
        nvshmem.free(inbox)
    assert not nvshmem.read(inbox).any()
    with pytest.raises(RuntimeError, match="same call"):
        nvshmem.empty(4 + me, np.float32)
    with pytest.raises(MemoryError):
        nvshmem.empty(2**42, np.uint8)
    nvshmem.free(inbox)
    fails("has been freed", lambda: put(0, 0))


def main():
    me, count = start()
    for check in (
        check_dtypes_and_offsets,
        check_rounds,
        check_beside_collectives,
        check_staging,
        check_errors,
    ):
        check(me, count)
        print(check.__name__, "passed", flush=True)
    placement.assert_no_stray_contexts()
