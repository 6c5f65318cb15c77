"""Signatures and arguments that are refused, each with its cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_gpuops import kernels
from user_kernels import between, count_above, rises

ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("T x", "needs one ->"),
        ("-> int32 y", "needs an operand and a result"),
        ("T x, -> T y", "'' must be a type and a name"),
        ("x -> y", "'x' must be a type and a name"),
        ("uniform x -> T y", "must be a type and a name"),
        ("float x -> float y", "type float must be .* one of bfloat16, bool"),
        ("T x -> U y", "type U must be a capital letter that an operand has"),
        ("T x[n + 1] -> T y", "dimension of x is 'n \\+ 1', but may hold only integers, the"),
        ("T x[n] -> T y[n / 2]", "dimension of y is 'n / 2', but may hold only integers, n, the"),
        ("uniform inout T x", "only uniform and optional go together"),
        ("optional T x, int8 i -> T y", "that an operand has which is not optional"),
        ("T x[n -> T y", "must be a type and a name"),
        ("T x -> T y[k]", "no operand has the dimension k"),
        ("T x -> uniform T y", "cannot be uniform"),
        ("T x -> T x", "x has two meanings"),
        ("T x[x] -> T y", "x has two meanings"),
        (", ".join(f"T x{i}" for i in range(32)) + " -> T y", "at most 32 arrays"),
    ],
)
def test_a_bad_signature(signature, message):
    with pytest.raises(ValueError, match=f"own has a bad signature .*{message}"):
        kernels.elementwise("own", signature, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"combine": "mean"}, "combine must be one of 'sum'"),
        ({"combine": "a * b"}, "needs an identity"),
        ({"combine": "sum", "identity": 1}, "identity of its own"),
        ({"combine": ["sum", "min"]}, "one entry for each of the 1 results"),
        ({"combine": "sum", "static": {"axis": int}}, "axis has two meanings"),
        ({"combine": "sum", "static": {"eps": np.float32}}, "bool, int or float"),
        ({"combine": "sum", "signature": "inout T x -> T y"}, "takes no inout operand"),
        ({"merge": "a = b;"}, "merge needs an identity"),
        ({"combine": "sum", "name": "a b"}, "must be a C identifier"),
    ],
)
def test_a_bad_reduction(options, message):
    with pytest.raises(ValueError, match=message):
        kernels.reduction(**{"name": "own", "signature": "T x -> T y", "body": ""} | options)


def of(signature, **options):
    return (kernels.reduction if options else kernels.elementwise)("own", signature, "", **options)


CALLS = [
    (lambda: between(ONES, 1), TypeError, "takes the operands x, low, high, but got 2"),
    (lambda: between(ONES, 1, 2, axis=0), TypeError, "unexpected keyword argument axis"),
    (lambda: between(["1"], 1, 2), TypeError, "x must "),
    (lambda: between(np.ma.masked_equal(ONES, 1), 1, 2), TypeError, "x has masked"),
    (lambda: between(ONES, ONES.astype("f2"), 2), TypeError, "x is float32 and low is float16"),
    (lambda: between(ONES, ONES[:2], 2), ValueError, r"not broadcast: x \(3,\), low \(2,\)"),
    (lambda: between(np.int8([1]), 0.5, 2), ValueError, "low is 0.5, which its type int8"),
    (lambda: between(np.int8([1]), 0, 128), ValueError, "high is 128"),
    (lambda: between(np.uint8([1]), -1.0, 1), ValueError, "low is -1.0"),
    (lambda: between(np.int8([1]), np.nan, 1), ValueError, "low is nan"),
    (lambda: between(ONES, 0, 1e300), ValueError, "float32 cannot hold"),
    (lambda: between(ONES, 0, 1j), TypeError, "high must be real"),
    (lambda: between(np.int64([2**40]), np.int32([0]), 1), ValueError, "do not fit in int32"),
    (lambda: jax.jit(between)(np.int8([1]), 0.5, 2), TypeError, "low must have dtype int8"),
    (lambda: between(ONES.astype(jnp.float8_e5m2), 0, 1), TypeError, "must have dtype bool, "),
    (lambda: of("float32 x -> bool y")(np.int32([1])), TypeError, "holds exactly, not int32"),
    (lambda: of("bool x -> bool y")(2), ValueError, "bool cannot hold"),
    (lambda: jax.jit(of("T x -> int64 y"))(1), ValueError, "turn on jax_enable_x64"),
    (lambda: of("T x[3] -> T y")(ONES[:2]), ValueError, r"x must have shape \(\.\.\., 3\)"),
    (lambda: of("T x[n] -> T y")(1.0), ValueError, r"shape \(\.\.\., n\), but has \(\)"),
    (lambda: of("T x[n], T w[n] -> T y")(ONES, ONES[:1]), ValueError, "and n is 3"),
    (lambda: of("T x[n], T e[n+1] -> T y")(ONES, ONES), ValueError, r"and n \+ 1 is 4"),
    (lambda: of("T x -> T y", combine="sum", merge="a = b;"), TypeError, "either combine or merge"),
    (lambda: of("uniform T w -> T y")(ONES), ValueError, r"w must have shape \(\)"),
    (lambda: of("T x -> T y", combine="any")(ONES), TypeError, "'any' cannot combine"),
    (lambda: of("T x -> int8 y", combine="a*b", identity=300)(1), ValueError, "identity of y"),
    (lambda: count_above(ONES, 0, axis=1), ValueError, "out of range"),
    (lambda: rises(ONES, 0), TypeError, "needs the keyword argument lag"),
    (lambda: rises(ONES, 0, lag=1.5), TypeError, "lag must be an integer"),
    (lambda: jax.jit(lambda lag: rises(ONES, 0, lag=lag))(1), TypeError, "not a traced value"),
]


@pytest.mark.parametrize(("call", "error", "message"), CALLS, ids=[own[2] for own in CALLS])
def test_a_bad_call(call, error, message):
    with pytest.raises(error, match=message):
        call()
