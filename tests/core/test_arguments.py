"""Arrays as people bring them, and clear errors for the rest."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import oracles
import samples
from checks import assert_matches
from jax_gpuops import notnear_center
from jax_gpuops._testing.meshes import plane
from meshes import put

X = samples.normal((6, 8), scale=5)


@pytest.mark.parametrize(
    "x",
    [
        X[::-1, 1::3],
        np.asfortranarray(X),
        np.broadcast_to(X[0], X.shape),
        np.frombuffer(b"-" + X.tobytes(), np.float32, offset=1),
        X.astype(">f4"),
        X.astype(">i2").T,
        X.astype(">i8"),
        np.float32(7),
        7,
        7.5,
    ],
    ids=[
        "strided",
        "Fortran",
        "read-only",
        "unaligned",
        ">f4",
        ">i2",
        ">i8",
        "scalar",
        "int",
        "float",
    ],
)
def test_host_data(x):
    assert_matches(notnear_center(x, 1, 3), oracles.notnear_center(x, 1, 3))


@pytest.mark.parametrize("center", [X[0].astype(">f4"), np.array(2.5, ">f8"), jnp.bfloat16(2.5)])
def test_host_bounds(center):
    assert_matches(notnear_center(X, center, 3), oracles.notnear_center(X, center, 3))


@pytest.mark.parametrize("scalar", [float, np.float64, np.array])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_host_scalars_keep_64_bits_with_x64_off(scalar, wrap):
    assert wrap(lambda x: notnear_center(x, 0, scalar(1 - 2.0**-40)))(np.float32(1))


def test_new_scalars_compile_nothing(caplog):
    x = jnp.asarray(samples.normal((3, 19)))
    with jax.log_compiles():
        notnear_center(x, 0, 1)
        assert caplog.records
        caplog.clear()
        for center, radius in [(0.5, 2), (-3, np.float32(1.5)), (2**63, 1e300)]:
            assert_matches(
                notnear_center(x, center, radius), oracles.notnear_center(x, center, radius)
            )
    assert not caplog.records


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": X.astype(np.complex64)}, TypeError, "x must have dtype .* not complex64"),
        ({"x": X > 0}, TypeError, "x must have dtype .* not bool"),
        ({"x": X.astype(jnp.float8_e4m3)}, TypeError, "x must have dtype .* not float8_e4m3(?!fn)"),
        ({"x": np.zeros(3, jnp.int4)}, TypeError, "x must have dtype .* not int4"),
        ({"x": np.array(["a"])}, TypeError, "x must have dtype"),
        ({"x": {1.0, 2.0}}, TypeError, "x must be an array or a scalar of numbers, not set"),
        ({"x": [[1], [2, 3]]}, ValueError, r"x must have items of one shape, but has \[\(1,\), "),
        ({"x": [2**64]}, ValueError, "x must fit in 64 bits"),
        ({"x": np.ma.masked_less(X, 0)}, TypeError, "x has masked or missing elements"),
        ({"center": 1j}, TypeError, "center must have dtype .* not complex128"),
        ({"center": None}, TypeError, "center must be an array or a scalar, not NoneType"),
        ({"center": np.zeros(6)}, ValueError, r"center must broadcast to x's shape \(6, 8\)"),
        ({"radius": np.zeros((1, 6, 8))}, ValueError, "radius must broadcast to x's shape"),
        ({"x": X[:1], "radius": X}, ValueError, "radius must broadcast to x's shape"),
        ({"radius": True}, TypeError, "radius must have dtype .* not bool"),
        ({"radius": np.timedelta64(1, "s")}, TypeError, "radius must have dtype"),
        ({"radius": 2**64}, ValueError, "radius must fit in 64 bits"),
        ({"flag_nan": "yes"}, TypeError, "flag_nan must be True or False"),
    ],
)
def test_bad_input_is_named_while_tracing(changes, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: notnear_center(**({"x": X, "center": 0, "radius": 1} | changes)))


def test_bad_jax_values_are_named():
    with pytest.raises(TypeError, match=r"x must have dtype .* not key"):
        notnear_center(jax.random.key(0), 0, 1)
    with pytest.raises(TypeError, match=r"x must be an array, not a jax\.Ref"):
        notnear_center(jax.new_ref(jnp.asarray(X)), 0, 1)
    with pytest.raises(TypeError, match="flag_nan must be True or False, known while tracing"):
        jax.jit(notnear_center)(X, 0, 1, flag_nan=True)


@pytest.mark.sharded
def test_conflicting_explicit_shardings_are_named():
    mesh = plane("explicit")
    with pytest.raises(ValueError, match="sharded alike or replicated"):
        notnear_center(put(X, mesh, P("a", None)), put(X, mesh, P(None, "a")), 1)
