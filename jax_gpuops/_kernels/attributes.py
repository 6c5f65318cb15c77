"""Carries the attributes of a foreign FFI call as JSON, each with its exact type."""

import json
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np


def encode(attributes: Mapping[str, Any]) -> str:
    return json.dumps(_encoded("the attributes", attributes), sort_keys=True)


def decode(text: str) -> dict[str, Any]:
    return dict(_decoded(json.loads(text)))


def _encoded(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUMm":
        native = np.asarray(
            value, value.dtype.newbyteorder("=") if value.dtype.kind != "V" else None
        )
        data = native.dtype.name, native.shape, native.tobytes().hex()
        return {"array" if isinstance(value, np.ndarray) else "scalar": data}
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"mapping": {key: _encoded(key, own) for key, own in value.items()}}
    if isinstance(value, list | tuple):
        return [_encoded(name, each) for each in value]
    raise TypeError(
        f"{name} must be a number, a string, bytes, a NumPy array, or a sequence or dict of those, "
        f"known while tracing, not {type(value).__name__}"
    )


def _decoded(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_decoded, data))
    if not isinstance(data, dict):
        return data
    ((kind, own),) = data.items()
    if kind == "bytes":
        return bytes.fromhex(own)
    if kind == "mapping":
        return {key: _decoded(value) for key, value in own.items()}
    array = np.frombuffer(bytes.fromhex(own[2]), jnp.dtype(own[0])).reshape(own[1])
    return array if kind == "array" else array[()]
