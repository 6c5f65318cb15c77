"""Every op, under every transformation that needs only one device."""

import concurrent.futures
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_gpuops
import samples
from cases import batch_of, each_case, stack
from checks import kernel_inputs, kernels_in_and_beside_graphs

pytestmark = each_case


def zeros_like_result(op, arguments):
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(op, *arguments))


def without_jit(op, *arguments):
    with jax.disable_jit():
        return op(*arguments)


def in_cond(op, *arguments):
    zeros = zeros_like_result(op, arguments)
    return jax.jit(lambda taken: jax.lax.cond(taken, lambda: op(*arguments), lambda: zeros))(True)


def in_while_loop(op, *arguments):
    def step(state):
        return state[0] + 1, op(*(state[0] * argument for argument in arguments))

    start = 0.0, zeros_like_result(op, arguments)
    return jax.lax.while_loop(lambda state: state[0] < 2, step, start)[1]


def transposed(op, *arguments):
    return jax.jit(lambda *flipped: op(*(a.T for a in flipped)))(*(a.T.copy() for a in arguments))


def sliced(op, *arguments):
    padded = [np.pad(a.repeat(2, axis=1), ((1, 2), (3, 0))) for a in arguments]
    return jax.jit(lambda *padded: op(*(a[1:-2, 3::2] for a in padded)))(*padded)


def exported(op, *arguments):
    checks = jax_gpuops.export_disabled_checks()
    data = jax.export.export(jax.jit(op), disabled_checks=checks)(*arguments).serialize()
    return jax.export.deserialize(data).call(*arguments)


CONTEXTS = {
    "eager": lambda op, *arguments: op(*arguments),
    "jit": lambda op, *arguments: jax.jit(op)(*arguments),
    "disable_jit": without_jit,
    "cond": in_cond,
    "while_loop": in_while_loop,
    "checkpoint": lambda op, *arguments: jax.jit(jax.checkpoint(op))(*arguments),
    "transposed": transposed,
    "sliced": sliced,
    "export": exported,
}


@pytest.mark.parametrize("context", CONTEXTS)
def test_context(case, context):
    arguments = case.arguments()
    case.assert_matches(CONTEXTS[context](case.op, *arguments), case.oracle(*arguments))


@pytest.mark.parametrize(
    "options",
    [
        {"xla_gpu_enable_command_buffer": ""},
        {"xla_gpu_graph_min_graph_size": 1},
        {"xla_gpu_enable_dynamic_slice_fusion": True},
    ],
    ids=["no graph", "graph", "slices in place"],
)
def test_scan(case, options):
    def scan(*batches):
        return jax.lax.scan(lambda _, arguments: (None, case.op(*arguments)), None, batches)[1]

    # Odd sizes leave slices unaligned. The runs after the first replay any CUDA graph.
    arguments, expected = batch_of(case, 3, rows=7, columns=9)
    compiled = jax.jit(scan).lower(*arguments).compile(options)
    for shift in range(3):
        rolled = jax.tree.map(lambda a, shift=shift: np.roll(a, shift, 0), (arguments, expected))
        case.assert_matches(compiled(*rolled[0]), rolled[1])


def test_cuda_graph_replay(case):
    compiled = (
        jax.jit(case.op).lower(*case.arguments()).compile({"xla_gpu_graph_min_graph_size": 1})
    )
    for seed in range(4):
        arguments = case.arguments(seed=seed)
        case.assert_matches(compiled(*arguments), case.oracle(*arguments))


@pytest.mark.gpu
def test_every_kernel_is_captured_in_a_cuda_graph(case, tmp_path):
    captured, launched = kernels_in_and_beside_graphs(case.op, case.arguments(), tmp_path)
    assert captured
    assert not launched


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_vmap_over_any_arguments_is_one_call(case, axis):
    calls = len(kernel_inputs(jax.jit(case.op).lower(*case.arguments()).compile()))
    for mapped in filter(any, itertools.product([True, False], repeat=len(case.spans))):
        arguments, expected = batch_of(case, 3, mapped)
        arguments = [np.moveaxis(a, 0, axis) if a.ndim == 3 else a for a in arguments]
        batched = jax.jit(jax.vmap(case.op, [axis if m else None for m in mapped]))
        compiled = batched.lower(*arguments).compile()
        case.assert_matches(compiled(*arguments), expected)
        assert len(kernel_inputs(compiled)) == calls
        assert " while(" not in compiled.as_text()


def test_nested_vmap(case):
    """The outer map takes the last argument and the inner one the first, which may be the same."""
    first, *others = case.arguments()
    if others:
        xs, lasts = (
            samples.normal((3, *first.shape)),
            samples.normal((2, *others[-1].shape), seed=1),
        )
        actual = jax.vmap(lambda z: jax.vmap(lambda x: case.op(x, *others[:-1], z))(xs))(lasts)
        expected = [[case.oracle(x, *others[:-1], z) for x in xs] for z in lasts]
    else:
        xs = samples.normal((2, 3, *first.shape))
        actual = jax.vmap(jax.vmap(case.op))(xs)
        expected = [[case.oracle(x) for x in row] for row in xs]
    case.assert_matches(actual, stack([stack(row) for row in expected]))


@pytest.mark.parametrize("size", [0, 1])
def test_vmap_over_a_tiny_batch(case, size):
    arguments, expected = jax.tree.map(lambda leaf: leaf[:size], batch_of(case, 1))
    case.assert_matches(jax.vmap(case.op)(*arguments), expected)


def test_result_stays_on_a_committed_device(case):
    arguments = case.arguments()
    for device in (jax.devices()[-1], jax.devices("cpu")[-1]):
        result = case.op(jax.device_put(arguments[0], device), *arguments[1:])
        case.assert_matches(result, case.oracle(*arguments))
        assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(result))


def test_four_threads(case):
    def drive(thread):
        device = jax.devices()[thread % jax.device_count()]
        for repeat in range(10):
            arguments = case.arguments(seed=10 * thread + repeat)
            result = case.op(*jax.device_put(arguments, device))
            case.assert_matches(result, case.oracle(*arguments))
            assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(result))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))


def test_other_platforms_get_a_clear_error(case):
    with pytest.raises(NotImplementedError, match="CUDA and the CPU, but not for tpu"):
        jax.jit(case.op).trace(*case.arguments()).lower(lowering_platforms=("tpu",))
