"""Users' kernels compile and link with the real NVSHMEM, which takes no GPU."""

import pathlib

import jax
import numpy as np
import pytest

from jax_gpuops import kernels, nvshmem
from jax_gpuops._kernels import nvrtc, nvshmem_link
from user_kernels import lowered_for_cuda

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/ring_shift.cu"
X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#include <nvshmem.h>", True),
        ('  # include "nvshmemx.h"', True),
        ("#ifndef GUARD\n#if A\n#endif\n#include <nvshmem.h>\n#endif", True),
        ("#ifdef WITH_NVSHMEM\n#include <nvshmem.h>\n#endif", False),
        ("/*\n#include <nvshmem.h>\n*/ // #include <nvshmem.h>", False),
        ("#include <nvshmem_like.h>", False),
    ],
)
def test_which_sources_include_it(text, expected):
    assert nvshmem_link.is_included({"source": text}) is expected


@pytest.mark.parametrize(
    "name",
    [
        "nvshmem_barrier_all",
        "nvshmemx_sync_all_block",
        "nvshmem_signal_wait_until",
        "nvshmem_int_test",
        "nvshmemx_float_sum_reduce_warp",
        "nvshmem_alltoallmem",
    ],
)
def test_which_kernels_wait(name):
    assert nvshmem_link.waits({"source": f"{name}(a);"})
    assert not nvshmem_link.waits({"source": f"nvshmem_int_p(wait, 0, 0); // {name}"})


@pytest.mark.nvshmem
def test_the_example_is_linked(started, monkeypatch):
    binaries, code = {}, nvrtc.code
    monkeypatch.setattr(nvrtc, "code", lambda *a: binaries.update(code(*a)) or binaries)
    signature = "symmetric float32 inbox[n], float32 x[n] ->"
    kernel = kernels.cuda("send_right", signature, EXAMPLE, arguments="inbox, x, n")
    text = lowered_for_cuda(kernel, nvshmem.empty(4, np.float32), X).as_text()
    assert "jax_gpuops_nvshmem_kernel" in text
    cubin = binaries["binary_90"]
    # In an ELF header, 2 marks an executable.
    assert cubin[16] == 2
    for symbol in b"gpuops_send_right_digits_0", b"nvshmemi_device_state_d":
        assert symbol in cubin


@pytest.mark.nvshmem
def test_put_is_linked(started):
    inbox = nvshmem.empty(4, np.float32)
    put = jax.jit(lambda x, pe: nvshmem.put(inbox, x, pe))
    assert "gpuops_put" in lowered_for_cuda(put, X, 0).as_text()


@pytest.mark.nvshmem
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k(int* inbox) {}", r"gets inbox, so it must be float\*"),
        (
            "extern __device__ void absent(); __global__ void k(float*) { absent(); }",
            "(?s)does not link.*absent",
        ),
    ],
)
def test_errors(started, source, message):
    kernel = kernels.cuda("k", "symmetric float32 inbox ->", source, arguments="inbox")
    with pytest.raises(kernels.CompileError, match=message):
        lowered_for_cuda(kernel, nvshmem.empty((), np.float32))
