"""Whole files in the styles that public projects use. With no GPU, each is at least compiled."""

import pathlib
import runpy
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

import samples
from checks import assert_matches
from jax_gpuops import kernels, testing
from user_kernels import lowered_for_cuda

pytestmark = pytest.mark.cuda_build
FOLDER = pathlib.Path(__file__).with_name("styles")


class Style(NamedTuple):
    kernel: kernels.Kernel
    reference: Any
    arrays: list
    static: Any = None


def kernel(file, name, signature, **options):
    source = FOLDER / f"{file}.cu"
    return kernels.cuda(name, signature, source, include_dirs=[FOLDER / "include"], **options)


def data(*shapes, dtype=np.float32):
    """Small whole numbers, so that every sum is exact."""
    return [
        samples.normal(own, seed=i, scale=3).round().astype(dtype) for i, own in enumerate(shapes)
    ]


def recurrence(x, decay, reverse):
    y = x.copy()
    for t in range(x.shape[-1] - 2, -1, -1):
        y[..., t] += decay * y[..., t + 1]
    return y


def correlation(x, taps, offset):
    sums = np.lib.stride_tricks.sliding_window_view(x, len(taps), -1) @ taps + offset
    return sums * (-1) ** np.arange(sums.shape[-1], dtype="f4")


center = kernel(
    "variants",
    "center_v2",
    "float32 x[n], optional uniform float32 bias[n] -> float32 y[n]",
    arguments="y, x, bias, size, n",
    grid="ceil_div(32 * size, block)",
)
square = kernel(
    "overloads",
    "square",
    "T x[2] -> T y[2]",
    function="square",
    arguments="x, y, 2 * size",
    grid="ceil_div(2 * size, block)",
)
STYLES = {
    "a program with a main": Style(
        kernel(
            "sample",
            "multiply",
            "float32 a[m, k], float32 b[k, n] -> float32 c[m, n]",
            function="multiply<16>",
            arguments="c, a, b, m, k, n",
            grid=("ceil_div(n, 16)", "ceil_div(m, 16)", "size"),
            block=(16, 16),
        ),
        np.matmul,
        data((8, 33, 21), (8, 21, 19)),
    ),
    "cooperative groups": Style(
        center, lambda x, bias: x - x.mean(-1, keepdims=True) + bias, data((24, 64), 64)
    ),
    "a null pointer": Style(center, lambda x: x - x.mean(-1, keepdims=True), data((24, 64))),
    "CUB": Style(
        kernel(
            "block_scan",
            "running_sum",
            "T x[n] -> T y[n]",
            function="running_sum<T, n, 4>",
            arguments="x, y",
            block="n // 4",
        ),
        lambda x: x.cumsum(-1),
        data((8, 512), dtype="i4"),
    ),
    "enums and vectors": Style(
        kernel(
            "activation",
            "activate",
            "float32 x[4] -> float32 y[4]",
            static={"shape": int, "sign": int},
            function="activate<Shape(shape)>",
            arguments="x, y, sign, 2.5f, size",
            grid="ceil_div(size, block)",
        ),
        lambda x, **_: np.clip(-x, 0, 2.5),
        data((808, 4)),
        {"shape": 1, "sign": 1},
    ),
    "a struct with named members": Style(
        kernel(
            "params",
            "recur",
            "T x[32, n], uniform float32 decay -> T y[32, n]",
            static={"reverse": bool},
            function="recur<Traits<32, T>>",
            arguments="""{.x_ptr = x, .out_ptr = y, .bias_ptr = nullptr, .length = n,
                .batch_stride = stride(x, 0), .channel_stride = stride(x, -2), .decay = decay,
                .reverse = reverse}""",
            block=32,
        ),
        recurrence,
        [*data((8, 32, 5), dtype="f2"), np.array(0.5, "f4")],
        {"reverse": True},
    ),
    "structs in place": Style(
        kernel(
            "particles",
            "drift",
            "inout float32 p[4], uniform float32 dt",
            arguments="{p, {size, 4}}, dt, {0, 0, 2}",
            grid=4,
        ),
        lambda p, dt: p + 2 * dt * np.concatenate([p[..., 2:], 0 * p[..., 2:]], -1),
        [*data((2000, 4)), np.array(0.25, "f4")],
    ),
    "constant memory": Style(
        kernel(
            "constant",
            "correlate",
            "float32 x[n], uniform float32 taps[w], uniform float32 offset -> float32 y[n - w + 1]",
            constants="taps, offset",
            arguments="x, y, n, w",
        ),
        correlation,
        data((8, 301), 7, ()),
    ),
    "a barrier across the grid": Style(
        kernel(
            "grid_barrier",
            "mirror",
            "int32 x[n] -> int32 y[n]",
            arguments="x, y, staged, size * n, n",
            scratch="int32 staged[size * n]",
            grid=8,
        ),
        lambda x: 2 * x[..., ::-1],
        data((8, 3001), dtype="i4"),
    ),
    "a cluster on sm_90a": Style(
        kernel(
            "hopper",
            "swap_halves",
            "float32 x[256] -> float32 y[256]",
            arguments="x, y",
            grid="2 * size",
            block=128,
        ),
        lambda x: np.roll(x, 128, -1),
        data((8, 256)),
    ),
    "the first overload": Style(square, np.square, data((400, 2))),
    "the second overload": Style(square, np.square, data((400, 2), dtype="f2")),
    "macros": Style(
        kernel(
            "macros",
            "floor_kernel",
            "float32 a, uniform float32 b -> float32 y",
            arguments="size, a, b, y",
        ),
        np.maximum,
        data((8, 99), ()),
    ),
    "tensor cores": Style(
        kernel(
            "tensor_cores",
            "tile_product",
            "float16 a[16, 16], float16 b[16, 16] -> float32 c[16, 16]",
            arguments="a, b, c",
            block=32,
        ),
        lambda a, b: a.astype("f4") @ b,
        data((8, 16, 16), (8, 16, 16), dtype="f2"),
    ),
    "classes": Style(
        kernel(
            "classes",
            "tally",
            "T x[n], int64 ids[n], optional T weight -> T sums[bins]",
            static={"bins": int},
            function="tally<T, Magnitude, has_weight>",
            arguments="x, ids, weight, sums, {bins}, n",
            zeroed="sums",
        ),
        lambda x, ids, bins: (abs(x)[..., None] * (ids[..., None] % bins == np.arange(bins))).sum(
            -2
        ),
        [*data((8, 501)), abs(data((8, 501), dtype="i4")[0][::-1])],
        {"bins": 5},
    ),
}


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("threshold", lambda own, x: own(x, 0.0, 3.0)),
        ("adam", lambda own, x: own(x, x, x, x, 0.1)),
        ("rms_norm", lambda own, x: jax.value_and_grad(lambda x: own(x, x, eps=0.1).sum())(x)),
    ],
)
def test_an_example_compiles(name, use):
    own = runpy.run_path(FOLDER.parents[2] / f"examples/kernels/{name}.py")[name]
    assert f"gpuops_{name}" in lowered_for_cuda(lambda x: use(own, x), *data(96)).as_text()


def skip_on_other_gpus(name):
    if "sm_90a" in name and jax.devices()[0].compute_capability != "9.0":
        pytest.skip("needs a Hopper GPU")


@pytest.mark.parametrize("name", STYLES)
def test_a_style(name):
    own, reference, arrays, static = STYLES[name]
    if jax.default_backend() == "cpu":
        text = lowered_for_cuda(lambda *arrays: own(*arrays, **static or {}), *arrays).as_text()
        assert ("syncs_grid = true" in text) == ("barrier" in name)
        return
    skip_on_other_gpus(name)
    assert_matches(own(*arrays, **static or {}), reference(*arrays, **static or {}))


@pytest.mark.gpu
@pytest.mark.sharded
@pytest.mark.parametrize("name", STYLES)
def test_a_style_on_all_devices(name):
    skip_on_other_gpus(name)
    own, reference, arrays, static = STYLES[name]

    def on_rows(*arrays):
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["a"]), jax.P("a"))
        first = jax.make_array_from_callback(arrays[0].shape, rows, arrays[0].__getitem__)
        return own(first, *arrays[1:], **static or {})

    assert_matches(on_rows(*arrays), reference(*arrays, **static or {}))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["constant memory", "a barrier across the grid", "structs in place"]
)
def test_loops_graphs_and_threads(name):
    own, reference, arrays, _ = STYLES[name]
    others = [[array + shift for array in arrays] for shift in (1, 2, 3)]
    others = [[np.asarray(array) for array in each] for each in others]
    contexts = ["scan", "graph", "threads", "export"]
    assert testing.check_op(own, reference, *arrays, contexts=contexts, more_samples=others)


@pytest.mark.gpu
def test_an_operand_that_its_constant_cannot_hold():
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"has 64 bytes, but .* 68"):
        STYLES["constant memory"].kernel(*data(30, 17, ())).block_until_ready()
