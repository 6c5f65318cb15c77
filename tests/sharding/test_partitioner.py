"""The call that XLA hands to the partitioner, and what happens where JAX is not as we expect."""

import json
import re

import jax
import pytest
from jax.sharding import PartitionSpec as P

import jax_gpuops
import oracles
import ranks
import samples
from cases import DEVICES
from checks import assert_matches
from jax_gpuops._ops.outliers.count import count_op
from jax_gpuops._sharding import configuration, partitioner
from meshes import line, put

DATA = samples.normal((4 * DEVICES, 3))


def count(x):
    return jax_gpuops.notnear_count(x, 0, 1)


def sharded():
    return put(DATA, line("explicit"), P("a"))


def configuration_of(function, x):
    (text,) = re.findall(r'backend_config = "(.*?)"', jax.jit(function).lower(x).as_text())
    return json.loads(text.replace(r"\22", '"'))


@pytest.mark.sharded
def test_the_configuration_is_plain_data_with_a_digest():
    fields = configuration_of(count, sharded())
    assert re.fullmatch(rf"{jax_gpuops.__version__} \([0-9a-f]{{16}}\)", fields["library"])
    assert (fields["op"], fields["parameters"]["axes"]) == ("notnear_count", [-2, -1])


def test_the_digest_follows_the_source(tmp_path):
    (tmp_path / "_ops").mkdir()
    digests = []
    for source in "x = 1", "x = 2", "x = 1":
        (tmp_path / "_ops/some.py").write_text(source)
        digests.append(configuration._digest(tmp_path))
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.sharded
def test_an_export_of_another_version_is_refused(monkeypatch):
    checks = jax_gpuops.export_disabled_checks()
    exported = jax.export.export(jax.jit(count), disabled_checks=checks)(sharded())
    monkeypatch.setattr(jax_gpuops, "__version__", "99")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"but 99 .* installed\. Export it again"):
        jax.jit(exported.call).lower(sharded()).compile()


@pytest.mark.sharded
def test_a_program_that_gives_the_wrong_type_is_an_error(monkeypatch):
    monkeypatch.setattr(count_op, "_per_shard", lambda shard, x, **_: {"counts": x})
    partitioner._program.cache_clear()
    with pytest.raises(jax.errors.JaxRuntimeError, match="a shard of notnear_count must give"):
        jax.jit(lambda x: count(x) + 1).lower(sharded()).compile()


@pytest.mark.sharded
def test_the_contexts_of_the_compiling_thread_do_not_matter():
    partitioner._program.cache_clear()
    with jax.enable_x64(True):
        lowered = jax.jit(lambda x: count(x) + 2).lower(sharded())
    with jax.disable_jit(), jax.set_mesh(line("auto")), jax.ensure_compile_time_eval():
        compiled = lowered.compile()
    with jax.enable_x64(True):
        assert_matches(compiled(sharded()), oracles.notnear_count(DATA, 0, 1) + 2)


@pytest.mark.sharded
def test_a_symbolic_size_of_a_list():
    shape = jax.export.symbolic_shape(f"{DEVICES} * n, 3")
    function = jax.jit(lambda x: jax_gpuops.notnear_select(x, 0, 1, size=x.shape[0]))
    exported = jax.export.export(function, disabled_checks=jax_gpuops.export_disabled_checks())(
        jax.ShapeDtypeStruct(shape, DATA.dtype, sharding=sharded().sharding)
    )
    with jax.set_mesh(line("explicit")):
        actual = jax.jit(exported.call)(sharded())
    assert_matches(actual, oracles.notnear_select(DATA, 0, 1, len(DATA)))


EVERY_OP = """
import jax, cases, meshes
from jax_gpuops._testing.meshes import plane
for case in cases.CASES:
    data = case.arguments(**cases.SHAPE)
    arguments = [meshes.put(a, plane("auto"), jax.P("a", "b")) for a in data]
    compiled = jax.jit(case.op).lower(*arguments).compile()
    case.assert_matches(compiled(*arguments), case.oracle(*data))
"""


def run_on_four_devices(script, **environment):
    return ranks.run_python(
        "-c", script, **ranks.ON_THE_CPU, JAX_NUM_CPU_DEVICES="4", **environment
    )


REFUSED = """
import jax, meshes, pytest, jax_gpuops
x = jax.numpy.arange(8.0)
with pytest.raises(RuntimeError) as caught:
    jax_gpuops.median(meshes.put(x, meshes.line("auto"), jax.P("a")))
print(caught.value)
assert jax_gpuops.median(x) == 3.5
mapped = jax.shard_map(lambda x: jax_gpuops.median(x, keepdims=True), mesh=meshes.line("auto"),
                       in_specs=jax.P("a"), out_specs=jax.P("a"))
assert mapped(x).tolist() == [0.5, 2.5, 4.5, 6.5]
"""


def test_with_shardy_off_a_sharded_call_is_refused():
    process = run_on_four_devices(REFUSED, JAX_USE_SHARDY_PARTITIONER="0")
    assert "cannot take sharded arguments with Shardy off" in process.stdout


@pytest.mark.slow
def test_under_strict_settings_for_the_whole_process():
    settings = {"JAX_NUMPY_DTYPE_PROMOTION": "strict", "JAX_NUMPY_RANK_PROMOTION": "raise"}
    run_on_four_devices(EVERY_OP, **settings)


def test_without_the_hook_a_sharded_call_is_refused():
    remove = """
import jax.experimental.custom_partitioning, jaxlib.xla_client
del jaxlib.xla_client.register_custom_call_partitioner
"""
    assert "make the call inside jax.shard_map" in run_on_four_devices(remove + REFUSED).stdout


def test_the_hook_works_after_the_back_end_has_started():
    script = """
import jax, ranks
ranks.join()
import meshes, numpy
x = meshes.put(numpy.arange(8.0), meshes.line("explicit"), jax.P("a"))
import jax_gpuops
assert jax_gpuops.notnear_count(x, 0, 4) == 3
"""
    ranks.launch(2, ["-c", script], PYTHONPATH=ranks.PYTHONPATH, XLA_FLAGS="")
