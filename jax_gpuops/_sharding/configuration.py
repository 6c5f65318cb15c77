"""What a sharded call tells the partitioner. It is JSON, so a program can be stored and cached."""

import hashlib
import json
import math
import pathlib
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import jax_gpuops
from jax_gpuops import _native
from jax_gpuops._core.call import Call


class Configuration(NamedTuple):
    op: str
    # For a user's op, all that the per-shard program is made from.
    definition: Any
    counts: list[int]
    parameters: dict[str, Any]
    # For each parameter that is a symbolic size, a result and a dimension that have that size.
    symbolic: dict[str, list[int]]
    platform: str
    mesh_shape: list[int]
    manual_axes: list[int]

    @property
    def partitions(self) -> NDArray[Any]:
        """The partition ids, with a row for each shard of the enclosing `shard_map`s."""
        ids = np.arange(math.prod(self.mesh_shape)).reshape(self.mesh_shape)
        rows = math.prod(self.mesh_shape[axis] for axis in self.manual_axes)
        return np.moveaxis(ids, self.manual_axes, range(len(self.manual_axes))).reshape(rows, -1)


def encode(
    op: str, definition: Any, call: Call, platform: str, mesh_shape: list[int], manual: list[int]
) -> str:
    known, symbolic = {}, {}
    for name, value in call.parameters:
        if jax.export.is_symbolic_dim(value):
            symbolic[name] = _place_among_results(call, name)
        else:
            known[name] = str(value) if isinstance(value, np.dtype) else value
    own = Configuration(
        op, definition, list(call.counts), known, symbolic, platform, mesh_shape, manual
    )
    return json.dumps({"library": _library(), **own._asdict()})


def decode(text: str | bytes) -> Configuration:
    fields = json.loads(text)
    if (made_by := fields.pop("library", None)) != _library():
        raise RuntimeError(
            f"This program was made with jax_gpuops {made_by}, but {_library()} is installed. "
            "Export it again."
        )
    return Configuration(**fields)


def _place_among_results(call: Call, name: str) -> list[int]:
    for index, result in enumerate(call.results):
        if call[name] in result.shape:
            return [index, result.shape.index(call[name])]
    raise NotImplementedError(f"{name} cannot be symbolic in a call on several devices")


def _library() -> str:
    return f"{jax_gpuops.__version__} ({_DIGEST})"


def _digest(package: pathlib.Path) -> str:
    """Covers all that a per-shard program is made from, which the compilation cache cannot see."""
    digest = hashlib.sha256(json.dumps([_native.constants, _native.choices]).encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


# Now, while the files are those that were imported.
_DIGEST = _digest(pathlib.Path(__file__).parents[1])
