import atexit

import pytest

from fake_nvshmem import FakeNvshmem
from jax_gpuops import nvshmem
from jax_gpuops._core import symmetric
from jax_gpuops._system import binding


@pytest.fixture
def library(monkeypatch, fake):
    """A fake NVSHMEM that has not been started, in a process that is bound to a fake GPU."""
    fake()
    monkeypatch.setattr(binding, "ordinals", (1,))
    monkeypatch.setattr(symmetric, "live", None)
    monkeypatch.setattr(atexit, "register", lambda function: function)
    monkeypatch.setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
    return FakeNvshmem().install(monkeypatch.setattr)


@pytest.fixture
def started(library):
    nvshmem.initialize()
    library.calls.clear()
    return library
