"""A table of the objects in a labelled image (ffi/ops/segment/objects.h)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import WHOLE_DTYPES, WITH_BOOL, as_integer, saturated
from jax_gpuops._core.call import Call
from jax_gpuops._core.images import MOST_AXES, as_image_axes
from jax_gpuops._core.indexing import per_batch_element
from jax_gpuops._core.inputs import both, read
from jax_gpuops._core.isolation import evaluate_now
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import count_dtype, has_x64, is_wide, real_dtype
from jax_gpuops._ops.segment.ops import MOST_SEGMENTS
from jax_gpuops._ops.segment.reductions import MOST_ROWS, by_segment
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


class Measurements(NamedTuple):
    """What `measure` returns. Each field has a row for each label, from 1 on.

    Attributes:
      area: the number of pixels.
      box: for each axis, the first index and the one after the last, as a slice has them.
      centroid: the mean index along each axis, with no weights.
      sum: of the image. Without one, it is None, and so are the next two.
      peak: the image's greatest value. NaN wins.
      peak_position: the indices of the first pixel that has it.
    """

    area: jax.Array
    box: jax.Array
    centroid: jax.Array
    sum: jax.Array | None = None
    peak: jax.Array | None = None
    peak_position: jax.Array | None = None


jax.export.register_namedtuple_serialization(
    Measurements, serialized_name="jax_gpuops.Measurements"
)

_IMAGES = Operand("labels", np.int32), Operand("image", "T", optional=True)
_DTYPES = {"index_dtype": np.dtype, "real_dtype": np.dtype, "sum_dtype": np.dtype}
_PARAMETERS = {"axes": tuple, "count": int, "has_image": bool, "image_dtype": np.dtype, **_DTYPES}


def _rank(call: Call) -> int:
    return len(call.axes)


def _word_bytes(call: Call) -> int:
    return max([4, *(own.dtype.itemsize for own in call.buffers("image"))])


def _sum_count(call: Call) -> int:
    return 1 + (_word_bytes(call) // 4 if call.buffers("known") else max(_rank(call), 2))


def _maximum_count(call: Call) -> int:
    return 1 if call.buffers("known") else 2 * (max(_rank(call), 2) + len(call.buffers("image")))


def _table(name: str, optional: bool = False) -> Operand:
    return Operand(name, core=("count", f"{name}_cells"), optional=optional)


_row = functools.partial(Result, reduced=True)
_RESULTS = (
    _row("area", "index_dtype", ("count",)),
    _row("box", "index_dtype", ("count", _rank, 2)),
    _row("centroid", "real_dtype", ("count", _rank)),
    _row("sum", "sum_dtype", ("count",), when="has_image"),
    _row("peak", "image_dtype", ("count",), when="has_image"),
    _row("peak_position", "index_dtype", ("count", _rank), when="has_image"),
)
# The whole image's, for flat positions.
_STRIDES = Operand("strides", np.uint32, (MOST_AXES,))

_tally = Op(
    "tally_objects",
    Signature(
        [*_IMAGES, _table("known", True), Operand("starts", np.uint32, (MOST_AXES,)), _STRIDES],
        [
            _row("sums", np.uint64, ("count", _sum_count)),
            _row("maxima", lambda call: f"u{_word_bytes(call)}", ("count", _maximum_count)),
        ],
        {"axes": tuple, "count": int},
    ),
)
_finish = Op(
    "finish_objects",
    Signature(
        [
            _table("sums"),
            _table("maxima"),
            _table("flux", True),
            _table("first_peak", True),
            _STRIDES,
        ],
        _RESULTS,
        _PARAMETERS,
    ),
)


def _on_device(shard: Shard | None, labels: Any, image: Any = None, **parameters: Any) -> Arrays:
    axes, count = parameters["axes"], parameters["count"]

    def per_axis(values: Sequence[Any]) -> jax.Array:
        padded = [jnp.asarray(own, np.uint32) for own in (*[0] * MOST_AXES, *values)[-MOST_AXES:]]
        return jax.lax.expand_dims(jnp.stack(padded), range(labels.ndim))

    extents = [(shard.call.loop if shard else labels.shape)[axis] for axis in axes]
    strides = per_axis([math.prod(extents[i + 1 :]) for i in range(len(axes))])
    starts = per_axis([*map(shard.offset, shard.call.axes)] if shard else [])
    labels = shard.without_padding(labels, "labels") if shard else labels
    tally = functools.partial(_tally, labels=labels, image=image, starts=starts, strides=strides)

    def tables(known: Any) -> tuple[jax.Array, jax.Array]:
        own = tally(known=known, axes=axes, count=count)
        if shard and count:
            return shard.sum(own["sums"]), shard.max(own["maxima"])
        return own["sums"], own["maxima"]

    sums, maxima = tables(None)
    flux, first_peak = (None, None) if image is None else tables(maxima)
    passes = {"sums": sums, "maxima": maxima, "flux": flux, "first_peak": first_peak}
    return _finish(**passes, strides=strides, **parameters)


_measure = Op("measure", Signature(_IMAGES, _RESULTS, _PARAMETERS, broadcasts=False), _on_device)
_measure.define_program(lambda call: functools.partial(_on_device, None))


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    """The sum and the peak move as those of `segment_sum` and `segment_max` do."""
    results, ids = _measure(**primals, **parameters), primals["labels"] - 1
    axes, count = parameters["axes"], parameters["count"]

    def tangent(reduction: str, like: jax.Array) -> jax.Array:
        def of_image(image: jax.Array, ids: jax.Array) -> jax.Array:
            return jax.lax.expand_dims(
                by_segment(reduction, image, ids, count, like.dtype), range(len(axes))
            )

        def of_stack(images: jax.Array) -> jax.Array:
            return per_batch_element(of_image, ids.ndim - len(axes), images, ids)

        moved: jax.Array = jax.jvp(of_stack, [primals["image"]], [tangents["image"]])[1]
        return moved

    return results, {"sum": tangent("sum", results["sum"]), "peak": tangent("max", results["peak"])}


_measure.define_jvp(_jvp)


@dispatch.jit(3, 4, 5)
def _measured(
    labels: jax.Array, image: Any, where: Any, axes: tuple[int, ...], count: Any, dtypes: Any
) -> Measurements:
    last = tuple(range(-len(axes), 0))
    labels = saturated(labels, np.dtype(np.int32))
    labels = labels if where is None else jnp.where(where, labels, 0)
    values = image.astype(np.uint8) if image is not None and image.dtype == bool else image
    rows = _measure(
        labels=jnp.moveaxis(labels, axes, last),
        image=None if values is None else jnp.moveaxis(values, axes, last),
        axes=last,
        count=count,
        has_image=image is not None,
        image_dtype=labels.dtype if values is None else values.dtype,
        **dict(zip(_DTYPES, dtypes, strict=True)),
    )
    own = range(labels.ndim - len(axes), labels.ndim)
    found = Measurements(**{name: row.squeeze(tuple(own)) for name, row in rows.items()})
    return found if found.peak is None else found._replace(peak=found.peak.astype(image.dtype))


def _greatest(counts: Any) -> Any:
    return counts.max(initial=0)


def _as_count(value: Any) -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    if getattr(value, "ndim", 0) and not isinstance(value, jax.core.Tracer):
        value = evaluate_now(_greatest, value)
    count = as_integer("num_labels", value, "a count or a bound on it")
    if not 0 <= count <= MOST_SEGMENTS:
        raise ValueError(f"num_labels must be from 0 to {MOST_SEGMENTS}, but is {count}")
    return count


def measure(
    labels: ArrayLike,
    num_labels: int,
    image: ArrayLike | None = None,
    *,
    axes: int | Sequence[int] | None = None,
) -> Measurements:
    """The area, box and centroid of each labelled object, and its sum and peak in an image.

    Only the tables cross between devices, and the results have the same bits on any of them.

    Args:
      labels: integers, as from `label`. Pixels outside 1 to `num_labels`, or that are masked here
        or in the image, belong to no object.
      num_labels: the number of rows, or the counts of a stack, of which it takes the greatest.
        Under `jit`, give a bound on the count.
      image: values of the labels' shape. The sums are those of `segment_sum`, in float32 or wider.
        The sum and the peak are differentiable in it.
      axes: an image's one to three axes, or None for all. The others are a stack of images, and
        come first in each field. Indices follow the order of these.

    Returns:
      The Measurements. A label with no pixel has zeros, NaN as its centroid, and the least value as
      its peak.

    Example:
      >>> found = jax_gpuops.measure([[1, 1, 0], [0, 2, 2]], 2, np.float32([[1, 3, 0], [9, 4, 2]]))
      >>> print(found.area, found.centroid[1], found.sum, found.peak_position[0])
      [2 2] [1.  1.5] [4. 6.] [0 1]
    """
    ids, where, _ = read("labels", labels, WHOLE_DTYPES)
    given = as_image_axes(axes, ids.ndim)
    pixels = math.prod(ids.shape[axis] for axis in given)
    if isinstance(pixels, int) and pixels > MOST_ROWS:
        raise ValueError(f"an image may have up to {MOST_ROWS} pixels, but has {pixels}")
    values, known, _ = (None, None, None) if image is None else read("image", image, WITH_BOOL)
    summed = real = np.dtype(
        np.float64 if has_x64() or is_wide(ids) or is_wide(values) else np.float32
    )
    if values is not None:
        if values.shape != ids.shape:
            raise ValueError(f"image must have the labels' shape {ids.shape}, not {values.shape}")
        where = where if known is None else both(where, known)
        is_whole = values.dtype in WHOLE_DTYPES
        summed = np.promote_types(real_dtype(values), real if is_whole else np.float32)
    dtypes = count_dtype("labels", pixels), real, summed
    found: Measurements = _measured(ids, values, where, given, _as_count(num_labels), dtypes)
    return found
