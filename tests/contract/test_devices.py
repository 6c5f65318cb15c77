"""Every op on the device of its arguments: in CUDA graphs, on the CPU, and on no other platform."""

import jax
import pytest

from cases import each_case
from checks import kernels_in_and_beside_graphs

pytestmark = each_case


@pytest.mark.gpu
def test_every_kernel_is_captured_in_a_cuda_graph(case, tmp_path):
    captured, launched = kernels_in_and_beside_graphs(case.op, case.arguments(), tmp_path)
    assert captured
    assert not launched


def test_result_stays_on_a_committed_device(case):
    arguments = case.arguments()
    for device in (jax.devices()[-1], jax.devices("cpu")[-1]):
        result = case.op(jax.device_put(arguments[0], device), *arguments[1:])
        case.assert_matches(result, case.oracle(*arguments))
        assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(result))


def test_other_platforms_get_a_clear_error(case):
    with pytest.raises(NotImplementedError, match="CUDA and the CPU, but not for tpu"):
        jax.jit(case.op).trace(*case.arguments()).lower(lowering_platforms=("tpu",))
