"""Moves arrays between the host and the GPUs at the speed of the link."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding, make_single_device_sharding
from jax.typing import DTypeLike
from numpy.typing import ArrayLike, NDArray

from jax_gpuops._core.arguments import as_shape, device_dtype
from jax_gpuops._core.inputs import unmasked, unpack
from jax_gpuops._system import driver, pinned, transfers

__all__ = ["empty_pool", "pinned_empty", "to_device", "to_host"]

# Below this, JAX's own copy takes less time than making an empty array to copy into.
_SMALL_BYTES = 2**20


def pinned_empty(
    shape: int | Sequence[int], dtype: DTypeLike, *, device: Any = None
) -> NDArray[Any]:
    """Returns an uninitialised array in pinned memory, or in aligned memory if there is no GPU.

    When the last view of it dies, the memory returns to a pool.

    Args:
      shape: the array's shape.
      dtype: any NumPy dtype that holds no Python objects.
      device: the JAX device whose context does the pinning. The default is JAX's default device.
        Either way, the memory is pinned for every GPU.

    Raises:
      MemoryError: if that much memory cannot be pinned.

    Example:
      >>> frame = jax_gpuops.host.pinned_empty((2, 3), np.uint16)
      >>> frame[...] = 7
      >>> print(jax_gpuops.host.to_device(frame).sum())
      42
    """
    extents = as_shape(shape)
    dtype = np.dtype(dtype)
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"dtype must have a fixed size and hold no Python objects, unlike {dtype}")
    return pinned.empty(extents, dtype, driver.get().ordinal_of(_as_device(device)))


def empty_pool() -> None:
    """Gives all idle pinned memory back to the system.

    This waits for the GPU, so call it while no other thread is launching a collective.

    Example:
      >>> frames = jax_gpuops.host.pinned_empty((8, 512, 512), np.uint16)
      >>> del frames
      >>> jax_gpuops.host.empty_pool()
    """
    pinned.trim()


def to_device(array: ArrayLike, sharding_or_device: Any = None) -> jax.Array:
    """Copies each shard of a host array straight to its device, and all of them at once.

    Once this returns, `array` may be overwritten. Its dtype follows JAX's x64 setting.

    Args:
      array: a NumPy array with any strides and byte order. A pinned one needs no staging.
      sharding_or_device: a Sharding, a device of this process, or None for JAX's default device.
        With a sharding that spans processes, each passes the whole array and copies its own shards.

    Example:
      >>> device = jax.local_devices()[-1]
      >>> print(jax_gpuops.host.to_device(np.arange(3), device).devices() == {device})
      True
    """
    if isinstance(array, jax.Array):
        raise TypeError(f"array must be a plain NumPy array, not {type(array).__name__}")
    array = np.asarray(unmasked("array", unpack("array", array)))
    dtype = device_dtype("array", array)
    if not (jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_):
        raise TypeError(f"array must hold numbers or bools, not {array.dtype}")
    sharding = sharding_or_device
    if not isinstance(sharding, Sharding):
        sharding = make_single_device_sharding(_as_device(sharding, "sharding_or_device"))

    shards, pending = [], []
    for device, index in sharding.addressable_devices_indices_map(array.shape).items():
        part = array[(*index, ...)]
        own = make_single_device_sharding(device, memory_kind=sharding.memory_kind)
        ordinal = _direct_ordinal(own, dtype, part.size)
        with jax.set_mesh(None):
            if ordinal is None:
                shards.append(jax.device_put(np.array(part, dtype, order="C"), own))
            else:
                # Nothing else has seen this buffer, so it may still be written.
                shards.append(jnp.empty(part.shape, dtype, device=device))
                pending.append(transfers.Transfer(part, shards[-1], ordinal))
    transfers.run(pending, to_device=True)
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards, dtype=dtype)


def to_host(x: jax.Array) -> NDArray[Any]:
    """Returns a writable copy of `x`, from all its devices at once.

    From a GPU, the copy lies in pinned memory that is used again once its last view has died.

    Example:
      >>> jax_gpuops.host.to_host(jax.numpy.arange(3))
      array([0, 1, 2], dtype=int32)
    """
    if not isinstance(x, jax.Array) or isinstance(x, jax.core.Tracer):
        raise TypeError(f"x must be a jax.Array outside any trace, not {type(x).__name__}")
    if not isinstance(x.dtype, np.dtype):
        raise TypeError(f"x must have a NumPy dtype, not {x.dtype}; use jax.random.key_data")
    shards = {str(shard.index): shard for shard in x.addressable_shards}.values()
    if sum(shard.data.size for shard in shards) < x.size or not shards:
        raise ValueError(
            "x spans other processes, whose shards this one cannot read. Pass the data of one of "
            "x.addressable_shards, or replicate x first."
        )
    result = pinned.empty(x.shape, x.dtype, driver.get().ordinal_of(next(iter(shards)).device))
    pending = []
    for shard in shards:
        part, data = result[(*shard.index, ...)], shard.data
        ordinal = _direct_ordinal(data.sharding, x.dtype, part.size)
        if ordinal is not None and data.format.layout.major_to_minor == tuple(range(x.ndim)):
            pending.append(transfers.Transfer(part, data, ordinal))
        else:
            np.copyto(part, data)
    transfers.run(pending, to_device=False)
    return result


def _as_device(device: Any, name: str = "device") -> Any:
    if device is None:
        device = jax.config.jax_default_device  # type: ignore[attr-defined, unused-ignore]
        return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
    if not isinstance(device, jax.Device):
        raise TypeError(f"{name} must be a JAX device, not {type(device).__name__}")
    if device.process_index != device.client.process_index():
        raise ValueError(f"{name} must be one of this process's devices, but is {device}")
    return device


def _direct_ordinal(sharding: Sharding, dtype: np.dtype[Any], size: int) -> int | None:
    """The GPU to copy a shard's bytes to or from, or None if JAX should do it."""
    (device,) = sharding.device_set
    is_packed = jax.dtypes.itemsize_bits(dtype) < 8 * dtype.itemsize
    if is_packed or size * dtype.itemsize < _SMALL_BYTES or sharding.memory_kind != "device":
        return None
    return driver.get().ordinal_of(device)
