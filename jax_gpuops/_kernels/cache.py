"""Keeps binaries on disk, under a digest of all that they were made from."""

import contextlib
import hashlib
import json
import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

from jax_gpuops import _native

_in_memory: dict[str, bytes] = {}


def folder() -> pathlib.Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return pathlib.Path(os.environ.get("JAX_GPUOPS_CACHE_DIR") or f"{base}/jax_gpuops")


def cached(inputs: Any, make: Callable[[], bytes]) -> bytes:
    """An entry that is damaged, or cannot be read or written, costs only a call of `make`."""
    key = hashlib.sha256(json.dumps([inputs, _native.headers]).encode()).hexdigest()
    if key not in _in_memory:
        binary = _read(key)
        if binary is None:
            _write(key, binary := make())
        _in_memory[key] = binary
    return _in_memory[key]


def _checksum(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = (folder() / key).read_bytes()
        checksum, binary = entry[:32], entry[32:]
        if checksum == _checksum(key, binary):
            return binary
    return None


def _write(key: str, binary: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        # A rename is atomic, so a rank that starts meanwhile sees all of the entry or none.
        with tempfile.NamedTemporaryFile(dir=folder(), prefix=".") as file:
            file.write(_checksum(key, binary) + binary)
            file.flush()
            os.replace(file.name, folder() / key)
