"""What kernels.cuda leaves out of a file, and what it says when a kernel needs that."""

import numpy as np
import pytest

from jax_gpuops import kernels
from user_kernels import lowered_for_cuda

pytestmark = pytest.mark.cuda_build
X = np.ones(3, np.float32)
TORCH = "#include <torch/extension.h>\n"


def with_kernel(before, statement):
    return f"{before}\n__global__ void k(const float* x, float* y, int n) {{\n{statement}\n}}"


def lowered(source, **options):
    return lowered_for_cuda(kernels.cuda("k", "float32 x -> float32 y", source, **options), X)


@pytest.mark.parametrize(
    ("before", "statement", "message"),
    [
        (TORCH, "at::Half h = x[0];", r"source\(4\).*left out, as not found: torch/extension\.h"),
        (TORCH + "using Index = at::Index;", "Index i;", r"Index, at source\(2\), was left out"),
        ("__host__ float f() { return 1; }", "y[0] = f();", r"f, at source\(1\).*host code"),
        (
            "float f(float) {\nreturn at::ones(1); }\n__device__ float f(double) { return 0; }",
            "y[0] = f(x[0]);",
            r"f, at source\(1\), was left out: line 2 does not compile",
        ),
        (
            TORCH
            + "__device__ float f(Real) { return 1; }\n__device__ float f(double) { return 0; }",
            "y[0] = f(x[0]);",
            r'source\(2\): error: identifier "Real"',
        ),
        (
            "template <class> struct S {};\ntemplate <> struct S<float> { at::Tensor a; };",
            "y[0] = sizeof(S<float>);",
            r"S, at source\(2\), was left out",
        ),
        ("struct S { float a;\nS() { a = typo; } };", "y[0] = S().a;", r'line 2 .* "typo"'),
        ("__constant__ float c[2];", "y[0] = c[0];", "host code fills it.*list it in constants"),
        (
            "__device__ float c = 0; void set(float* p) { cudaMemcpyToSymbol(c, p, 4); }",
            "y[0] = c;",
            r"c, at source\(1\), was left out: host code fills it",
        ),
    ],
)
def test_a_kernel_that_needs_what_was_left_out(before, statement, message):
    with pytest.raises(kernels.CompileError, match=f"(?s){message}"):
        lowered(with_kernel(before, statement))


def test_an_error_keeps_its_file_and_line(tmp_path):
    (path := tmp_path / "own.cu").write_text(
        with_kernel(TORCH + "/* é\n */ torch::Tensor f() {\n return {};\n}\n", "missing();")
    )
    with pytest.raises(kernels.CompileError, match=rf'{path}\(8\): error: identifier "missing"'):
        lowered(path)


@pytest.mark.parametrize(
    "settings", ["#ifdef FAST\n#define N 1\n#endif", "#ifndef N\n#define N 1\n#endif"]
)
def test_a_missing_header_that_may_hold_settings(settings, tmp_path):
    source = with_kernel(f'#include "config.h"\n{settings}', "y[0] = N;")
    with pytest.raises(kernels.CompileError, match=r'source\(2\): k depends on .* "config\.h" may'):
        lowered(source)
    (tmp_path / "config.h").write_text("#define FAST\n")
    for cure in {"options": ["-DFAST", "-UN"]}, {"include_dirs": [tmp_path]}:
        assert "gpuops_k" in lowered(source, **cure).as_text()


def test_a_kernel_that_is_not_there():
    with pytest.raises(kernels.CompileError, match="the source's kernels as function: k"):
        lowered(with_kernel(TORCH, ""), function="forward")


def test_what_a_grammar_finds_hard():
    before = (
        TORCH
        + """#define TWICE(x) \\
      (2 * (x))
    const char* text = R"x(}")x";
    struct __align__(8) Pair { float a[1'0]; } typedef Alias;
    auto f() -> torch::Tensor { return {}; }
    static auto registered = torch::RegisterOperators().op("f", [](int) { return 1; });
    REGISTER_DEVICE_IMPL(f_impl, CUDA, f);"""
    )
    source = with_kernel(before, "y[0] = TWICE(Alias().a[0]);").replace("\n", "\r\n")
    assert "gpuops_k" in lowered(source).as_text()


def test_a_missing_header_that_only_the_host_needs():
    before = '#include "ops.h"\n#ifdef VERBOSE\nvoid log() {}\n#endif\n'
    before += "#define Real float\nReal twice(Real x) { return 2 * x; }"
    assert "gpuops_k" in lowered(with_kernel(before, "y[0] = twice(NAN);")).as_text()


def test_a_header_that_is_there_but_not_for_nvrtc():
    source = with_kernel("#include <cuda_occupancy.h>\n#include <cuda_gl_interop.h>", "y[0] = 1;")
    assert "gpuops_k" in lowered(source).as_text()


def test_a_changed_header_in_an_include_folder(tmp_path):
    texts = set()
    for value in 1, 2:
        (tmp_path / "n.h").write_text(f"#define N {value}")
        texts.add(
            lowered(with_kernel("#include <n.h>", "*y = N;"), include_dirs=[tmp_path]).as_text()
        )
    assert len(texts) == 2


STRUCTS = "struct S { const float* x; float* y; int n; }; struct Pair { int a, b; };"


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ("S s", "{x, y}", "too few identifiers|there are more elements"),
        (
            "S s",
            "{y, size, x}",
            r"a member of parameter 1 of k gets size, so it must be an integer",
        ),
        ("S s", "{.x = x, .out = y}", 'has no member "out"'),
        ("const int2* x, float* y", "x, y", r"gets x, so it must be const float\*"),
        ("const Pair* x, float* y", "x, y", r"gets x, so it must be const float\*"),
        ("int n, float* y", "0.5, y", "gets 0.5, so it must be a float"),
    ],
)
def test_an_argument_that_does_not_fit(parameters, arguments, message):
    with pytest.raises(kernels.CompileError, match=message):
        lowered(f"{STRUCTS} __global__ void k({parameters}) {{}}", arguments=arguments)
