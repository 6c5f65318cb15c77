"""The parts of the op contract that take more than one process."""

import pathlib
import re

import jax
import pytest

import ranks

TESTS = pathlib.Path(__file__).parents[1]

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_sharded_tests_pass_as_several_processes():
    # Four devices either way: four ranks on one GPU, or two ranks with two CPU devices each.
    on_gpu = jax.default_backend() == "gpu"
    # The CPU has run them all in one process, so a jit and a shard_map of each op will do.
    chosen = "" if on_gpu else "test_context and mixed or test_shard_map and fully"
    options = "-m", "sharded", "-k", chosen, "-qx", "--no-skips", "-p", "no:cacheprovider"
    outputs = ranks.launch(
        4 if on_gpu else 2,
        ["-m", "pytest", TESTS, *options],
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )
    for output in outputs:
        assert re.search(r"\d+ passed", output)


CACHE_SCRIPT = """
import collections, jax
from jax.sharding import PartitionSpec
import cases, meshes

events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
for case in cases.CASES:
    data = case.arguments(rows=8 * jax.device_count())
    arguments = [meshes.put(a, meshes.line("auto"), PartitionSpec("a")) for a in data]
    case.assert_matches(jax.jit(case.op)(*arguments), case.oracle(*data))
print(events["cache_hits"], events["cache_misses"])
"""


def test_a_second_process_hits_the_compilation_cache(tmp_path):
    def hits_and_misses():
        process = ranks.run_python(
            "-c",
            CACHE_SCRIPT,
            PYTHONPATH=ranks.PYTHONPATH,
            JAX_COMPILATION_CACHE_DIR=str(tmp_path),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
            JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES="-1",
        )
        return tuple(map(int, process.stdout.split()[-2:]))

    hits, misses = hits_and_misses()
    assert misses > 0
    assert hits_and_misses() == (hits + misses, 0)
