"""Sets up the devices before JAX starts, and decides which tests run in this process."""

import gc
import importlib.util
import os
import sys
import tempfile

import hypothesis
import pytest

import ranks

if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count=8"
# With fewer threads than devices, CPU collectives wait on each other until they time out.
os.environ.setdefault("PJRT_NPROC", "32")
# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Child processes share the compiled kernels, and the user's own cache stays as it is.
if "JAX_GPUOPS_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_GPUOPS_CACHE_DIR"] = _cache.name

# Tracing makes many objects, among which the default has the collector run too often.
gc.set_threshold(50_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("checks")

import jax  # noqa: E402

from fake_driver import FakeDriver  # noqa: E402
from jax_gpuops import _native  # noqa: E402
from jax_gpuops._system import driver, pinned  # noqa: E402

ranks.join()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="turn every skip into a failure")
    parser.addoption("--no-astropy", action="store_true", help="for machines that lack astropy")
    parser.addoption("--no-polars", action="store_true", help="for machines that lack polars")
    parser.addoption("--no-mpi", action="store_true", help="for machines that lack MPI launchers")
    parser.addoption("--large", action="store_true", help="also run tests that need 16 GiB")


def pytest_report_header():
    return f"JAX {jax.__version__} on {jax.device_count()} × {jax.devices()[0].device_kind}"


def pytest_collection_modifyitems(config, items):
    left_out = {
        # test_processes.py still runs these, as several ranks.
        "sharded": jax.device_count() % 4 != 0,
        "large": not config.getoption("large"),
        "astropy": config.getoption("no_astropy"),
        "polars": config.getoption("no_polars"),
        "torch": not importlib.util.find_spec("torch"),
        "mpi": config.getoption("no_mpi"),
        "gpu": jax.default_backend() != "gpu",
        "two_gpus": config.getoption("no_skips") and len(driver.get().gpus()) < 2,
        "nvshmem": sys.platform != "linux",
        "cuda_build": not _native.cuda_handlers,
    }
    dropped = [item for item in items if any(left_out.get(m.name) for m in item.iter_markers())]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


def pytest_runtest_setup(item):
    if item.get_closest_marker("two_gpus") and len(driver.get().gpus()) < 2:
        pytest.skip("needs two physical GPUs")


def fail_if_skipped(config, report):
    if report.skipped and config.getoption("no_skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips forbids this skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped(collector.config, (yield))


@pytest.fixture
def fake(monkeypatch):
    """Call this with FakeDriver's arguments to put one in the driver's place."""
    monkeypatch.setattr(driver, "get", driver.get)
    monkeypatch.setattr(pinned, "_idle", type(pinned._idle)())
    return lambda **layout: FakeDriver(**layout).install()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
