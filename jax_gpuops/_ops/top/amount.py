"""How many elements a top-k mask marks: k, or a fraction of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import INTEGER_DTYPES, Array, broadcasts
from jax_gpuops._core.inputs import as_array, with_rank
from jax_gpuops._core.isolation import are_known, evaluate_now, kept_known
from jax_gpuops._core.scalars import HostWords, as_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op

K = Operand("k", core=(1, "k_words"))

_of_fraction = Op(
    "top_k_fraction",
    Signature(
        [Operand("fraction", core=(1, "fraction_words")), Operand("length", core=(1, "words"))],
        [Result("k", np.uint32, (1, 2))],
        {"axes": tuple},
    ),
)


class _Fraction(NamedTuple):
    """One that cannot be turned into k while tracing."""

    fraction: Any
    length: Any


def read_amount(k: Any, fraction: Any) -> tuple[str, Array]:
    """The name of the one that is given, and its value."""
    if (k is None) == (fraction is None):
        raise TypeError("give either k or fraction")
    if k is None:
        return "fraction", as_floats("fraction", fraction)
    if jax.export.is_symbolic_dim(k):
        return "k", jnp.asarray(k)
    if isinstance(k, float | np.floating):
        raise TypeError(
            f"k must be an integer, not {k}; for a share of the elements, give fraction"
        )
    return "k", as_array("k", k, INTEGER_DTYPES)


def as_amount(name: str, value: Any, length: Any, owner: str, has_where: bool = False) -> Any:
    """Checks a known value. `length` may have one for each slice. The kernels clamp any other."""
    is_symbolic = jax.export.is_symbolic_dim(length)
    if name == "fraction":
        if are_known(value) and not ((value >= 0) & (value <= 1)).all():
            raise ValueError(f"fraction must lie between 0 and 1, but is {value}")
        if has_where:
            return _Fraction(as_words(value), None)
        if is_symbolic or not are_known(value):
            whole = jnp.asarray(length) if is_symbolic else np.asarray(length, np.uint64)
            return _Fraction(as_words(value), as_words(whole))
        value = np.asarray(np.rint(value * length), np.uint64)
    elif are_known(value):
        check_k(value, length, owner)
    return as_words(value.astype(np.uint64) if isinstance(value, np.ndarray) else value)


def as_words(numbers: Any) -> Any:
    if not isinstance(numbers, np.ndarray):
        return numbers
    return HostWords(np.ascontiguousarray(numbers[..., None, None]).view(np.uint32))


def for_each_slice(name: str, value: Any, x: Array, axes: tuple[int, ...]) -> Any:
    """Gives an array x's rank, whether or not it has the reduced dimensions already."""
    kept = tuple(1 if axis - x.ndim in axes else n for axis, n in enumerate(x.shape))
    slices = tuple(n for axis, n in enumerate(x.shape) if axis - x.ndim not in axes)
    if not broadcasts(value.shape, kept if value.ndim == x.ndim else slices):
        wanted = f"have one for each slice, in the shape {slices} or {kept}"
        raise ValueError(
            f"{name} must be a scalar{f', or {wanted}' if slices else ', since x is one slice'}, "
            f"but has shape {value.shape}"
        )
    if value.ndim in (0, x.ndim):
        return value
    extents = iter((1,) * (len(slices) - value.ndim) + value.shape)
    shape = tuple(1 if axis in axes else next(extents) for axis in range(-x.ndim, 0))
    return kept_known(_reshaped, value, shape=shape)


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    return array.reshape(shape)


def _is_out_of_range(k: Any, length: Any) -> Any:
    return ((k < 0) | (k > length)).any()


def check_k(k: Any, length: Any, owner: str) -> None:
    most = np.int64(2**63 - 1) if jax.export.is_symbolic_dim(length) else np.asarray(length)
    if evaluate_now(_is_out_of_range, k, most):
        limit = f"{length}, the length of {owner}"
        if isinstance(length, np.ndarray | np.generic):
            limit = (
                f"the number of elements in {owner} that are not masked, as few as {length.min()}"
            )
        found = "holds a number that does not" if np.ndim(k) else f"is {k}"
        raise ValueError(f"k must lie between 0 and {limit}, but {found}")


def k_operand(amount: Any, rank: int, included: Any = None) -> jax.Array:
    """From what `as_amount` gave, for a call with `rank` loop dimensions. With a `where`, each
    slice has so many elements `included`.
    """
    if isinstance(amount, _Fraction):
        whole = included if amount.length is None else amount.length
        fraction, length = k_operand(amount.fraction, rank), k_operand(whole, rank)
        k: jax.Array = _of_fraction(fraction=fraction, length=length, axes=())["k"]
        return k
    if isinstance(amount, HostWords):
        numbers = amount.words
    elif jnp.issubdtype(amount.dtype, jnp.floating):
        numbers = amount[..., None, None]
    else:
        dtype = np.uint64 if amount.dtype.itemsize == 8 else np.uint32
        numbers = jnp.maximum(amount, 0).astype(dtype)[..., None, None]
    lined_up: jax.Array = with_rank(numbers, rank + 2)
    return lined_up
