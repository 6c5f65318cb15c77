"""kernels.from_ffi. The handler of add_vectors stands in for another library's."""

import re

import jax
import numpy as np
import pytest

import jax_gpuops
import samples
from cases import each_context
from checks import assert_matches
from jax_gpuops import kernels, testing

add = kernels.from_ffi("jax_gpuops_add_vectors", "T a[n], T b[n] -> T sum[n]")
ATTRIBUTES = {
    "loop_rank": np.int64(0),
    "operands": {"a": np.int64([0, 1]), "b": np.int64([1, 1])},
    "results": {"sum": np.int64([0, 1])},
    "parameters": {},
}


def test_the_target_gets_contiguous_operands():
    a, b = samples.normal((3, 1, 5)), samples.normal((4, 5))
    assert_matches(add(a, b, **ATTRIBUTES), a + b)


@each_context
def test_the_contract(context):
    a, b = (samples.normal((16, 24), seed=seed) for seed in range(2))
    ran = testing.check_op(add, lambda a, b, **_: a + b, a, b, contexts=[context], **ATTRIBUTES)
    assert ran == [context]


def test_the_call_is_that_of_ffi_call():
    attributes = {
        "eps": np.float32(1e-5),
        "wide": 1e-5,
        "k": 2,
        "rank": np.uint8(3),
        "on": True,
        "x": "a name that an operand has too",
        "raw": b"\x00\xff",
        "table": np.int16([1, 2]),
        "nested": {"zero": -0.0},
    }
    theirs = kernels.from_ffi("their_target", "float32 x[n], uniform int32 w[2] -> float32 y[k]")
    plain = jax.ffi.ffi_call("their_target", jax.ShapeDtypeStruct((4, 5, 2), np.float32))

    def call(function):
        arrays = np.ones((4, 5, 6), np.float32), np.ones(2, np.int32)
        text = jax.jit(lambda *arrays: function(*arrays, **attributes)).lower(*arrays).as_text()
        (config,) = re.findall(r"backend_config = (\{.*\}), .*operand_layouts.* : (.*)", text)
        return config

    assert call(theirs) == call(plain)
    assert "their_target" in str(jax_gpuops.export_disabled_checks())


def test_bad_attributes_and_a_missing_target():
    x = np.ones(3, np.float32)
    with pytest.raises(TypeError, match=r"eps must be .* known while tracing"):
        jax.jit(lambda eps: add(x, x, eps=eps))(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_target"):
        kernels.from_ffi("no_such_target", "T x -> T y")(x)


def test_a_rule_may_take_an_attribute():
    def vjp(d_sum, loop_rank):
        return d_sum, d_sum + loop_rank

    signature, a = "T a[n], T b[n] -> T sum[n]", samples.normal((3, 5))
    own = kernels.from_ffi("jax_gpuops_add_vectors", signature, vjp=vjp)
    assert_matches(jax.grad(lambda b: own(a, b, **ATTRIBUTES).sum())(a[0]), np.full(5, 3, "f4"))


def test_an_inout_operand_is_its_results_buffer_even_in_a_loop():
    own = kernels.from_ffi("jax_gpuops_add_vectors", "inout T a[n], T b[n]")
    a, b = samples.normal((2, 3, 1024))
    steps = jax.jit(lambda *both: jax.lax.map(lambda pair: own(*pair, **ATTRIBUTES), both))
    compiled = steps.lower(a, b).compile({"xla_gpu_enable_dynamic_slice_fusion": True})
    loop = next(a for a in compiled.as_text().split("\n\n") if "output_to_operand_aliasing" in a)
    # It is in the loop's own body, which returns the state, and not in a fusion of slices.
    assert "get-tuple-element" in loop
    assert_matches(compiled(a, b), a + b)
