"""What a signature checks, and how a call reaches its handler."""

import functools

import jax
import numpy as np
import pytest
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jax_gpuops
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives import kernel_call
from jax_gpuops._primitives.op import Op

SIGNATURE = Signature(
    [
        Operand("x", "T", ("n",)),
        Operand("weights", "T", ("n", 3), optional=True),
        Operand("others", np.int32, variadic=True),
    ],
    [
        Result("y", "T", ("n",)),
        Result("totals", "kind", ("rank",), reduced=True, count=lambda call: call["n"] // 2),
        Result("extra", bool, when="more"),
    ],
    {
        "axes": tuple,
        "rank": int,
        "eps": float,
        "more": bool,
        "kind": np.dtype,
        "way": ["up", "down"],
    },
)
PARAMETERS = {"axes": (-1,), "rank": 2, "eps": 1e-5, "more": False, "kind": "i2", "way": "up"}


def floats(*shape):
    return np.zeros(shape, np.float32)


def call_with(**change):
    arguments = {"x": floats(1, 5, 4), "others": [np.zeros((7, 1), np.int32)], **PARAMETERS}
    operands, counts, parameters = SIGNATURE.flatten(arguments | change)
    return Call(SIGNATURE, counts, parameters, operands)


def test_results_follow_from_operands_and_parameters():
    call = call_with()
    assert (call.loop, call.slice_count, call.slice_length) == ((7, 5), 7, 5)
    types = call.named_results([(each.shape, each.dtype) for each in call.results])
    assert types == {"y": ((7, 5, 4), np.float32), "totals": [((7, 1, 2), np.int16)] * 2}
    assert call_with(more=True).results[-1].shape == (7, 5)


def test_parameters_arrive_unchanged():
    attributes = {name: kernel_call._attribute(value) for name, value in call_with().parameters}
    assert (attributes["eps"], attributes["eps"].dtype) == (1e-5, np.float64)
    assert (attributes["rank"], attributes["rank"].dtype) == (2, np.int64)
    assert attributes["more"] is np.False_


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rank": 2.5}, TypeError, "rank must be an integer of 64 bits, not 2.5"),
        ({"rank": True}, TypeError, "rank must be an integer"),
        ({"rank": 2**63}, TypeError, "rank must be an integer of 64 bits"),
        ({"eps": 2**53 + 1}, TypeError, "eps must be a float"),
        ({"more": 1}, TypeError, "more must be a bool"),
        ({"axes": (0.5,)}, TypeError, "axes must be a tuple of integers"),
        ({"axes": (0,)}, ValueError, "must count from the end of 2 dimensions"),
        ({"way": "left"}, ValueError, "way must be one of"),
        ({"typo": 1}, TypeError, "the parameters must be .* not .*typo"),
        ({"x": None}, TypeError, "the operand x is missing"),
        ({"x": floats(2, 5, 4)}, ValueError, r"do not agree: x \(2, 5\), others \(7, 1\)"),
        ({"weights": floats(1, 1, 6, 3)}, ValueError, "weights has shape .* but n is 4"),
        ({"weights": floats(1, 1, 4, 2)}, ValueError, "weights has shape"),
        ({"weights": floats(4, 3)}, ValueError, "weights must have the call's loop dimensions"),
        ({"weights": np.zeros((1, 1, 4, 3))}, TypeError, "must have dtype float32, not float64"),
        ({"others": [floats(7, 1)]}, TypeError, "others must have dtype int32"),
    ],
)
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        call_with(**change)


def test_two_ops_cannot_share_a_name():
    with pytest.raises(ValueError, match="an op named add_vectors already"):
        Op("add_vectors", SIGNATURE)


def ranges(**names):
    return {name: np.array(pair, np.int64) for name, pair in names.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length": 9}, "the buffers disagree"),
        ({"loop_rank": np.int64(2)}, "a buffer lacks a loop dimension"),
        ({"loop_rank": np.float64(1)}, "loop_rank: "),
        ({"operands": ranges(a=(0, 1))}, "b: "),
        ({"operands": ranges(a=(0, 1), b=(1, 2))}, "a name stands for buffers that the call"),
        ({"operands": ranges(a=(0, 2), b=(1, 1))}, "a must be one buffer"),
    ],
)
def test_a_handler_reports_a_malformed_call_and_the_next_one_works(change, message):
    attributes = {
        "length": 4,
        "loop_rank": np.int64(1),
        "operands": ranges(a=(0, 1), b=(1, 1)),
        "results": ranges(sum=(0, 1)),
        "parameters": {},
    } | change
    x, result = floats(4) + 1, ShapedArray((attributes.pop("length"),), np.float32)
    # ffi_call takes no arrays inside a dictionary.
    call, lower = Primitive("malformed"), jax.ffi.ffi_lowering("jax_gpuops_add_vectors")
    call.def_abstract_eval(lambda a, b: result)
    mlir.register_lowering(call, functools.partial(lower, **attributes))
    with pytest.raises(Exception, match=f"jax_gpuops: add_vectors: {message}"):
        jax.jit(call.bind)(x, x).block_until_ready()
    assert jax_gpuops.add_vectors(x, x).tolist() == [2] * 4
