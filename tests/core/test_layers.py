"""Each layer uses only those below it, and no family of C++ ops uses another."""

import ast
import pathlib
import re

ROOT = pathlib.Path(__file__).parents[2]
NATIVE_LAYERS = ["numeric", "runtime", "slices", "collective", "solver", "ops"]
PYTHON_LAYERS = {
    "_native": 0,
    "_core": 1,
    "_sharding": 2,
    "_primitives": 3,
    "_ops": 4,
    "_kernels": 4,
    "kernels": 5,
    "_one_sided": 6,
}


def test_includes():
    sources = [path for layer in NATIVE_LAYERS for path in (ROOT / "ffi" / layer).rglob("*.*")]
    assert len(sources) == len([*ROOT.glob("ffi/*/**/*.*")])
    for path in sources:
        layer, family, *_ = path.relative_to(ROOT / "ffi").parts
        for other, its_family in re.findall(r'#include "(?!xla)(\w+)/(\w+)', path.read_text()):
            assert NATIVE_LAYERS.index(other) <= NATIVE_LAYERS.index(layer), path
            assert other != "ops" or its_family == family, path


def test_imports():
    for layer, height in PYTHON_LAYERS.items():
        for path in (ROOT / "jax_gpuops" / layer).rglob("*.py"):
            imports = [
                n for n in ast.walk(ast.parse(path.read_text())) if type(n) is ast.ImportFrom
            ]
            names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
            used = {name.split(".")[1] for name in names if name.startswith("jax_gpuops.")}
            assert all(PYTHON_LAYERS[other] < height for other in used - {layer}), path
