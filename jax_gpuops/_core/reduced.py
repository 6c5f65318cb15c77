"""Lets an op take arrays whose types have *reduced* mesh axes, and refuses *unreduced* ones.

Along a reduced axis an array is replicated, and its cotangent is not yet summed. Few of JAX's ops
take one. So the mark comes off the arguments, and goes onto the results, as `jnp` would leave it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def accepting_reduced(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        types = [jax.typeof(a) for a in jax.tree.leaves(arguments) if isinstance(a, jax.Array)]
        specs, manuals = [a.sharding.spec for a in types], [a.manual_axis_type for a in types]
        if any(own.unreduced for own in (*specs, *manuals)):
            raise ValueError("the arguments must not be unreduced; sum them over the mesh first")
        if not any(own.reduced for own in (*specs, *manuals)):
            return function(*arguments, **static)
        # Along an axis where another argument differs between devices, so may a result.
        sharded = jax.tree.leaves([own.partitions for own in specs])
        explicit = {axis for own in specs for axis in own.reduced if axis not in sharded}
        varying = {axis for own in manuals for axis in own.varying}
        manual = {axis for own in manuals for axis in own.reduced} - varying
        results = function(*jax.tree.map(_unmarked, arguments), **static)
        return jax.tree.map(functools.partial(_marked, explicit, manual), results)

    return call


def _with_reduced(array: jax.Array, axes: set[Any]) -> jax.Array:
    sharding = jax.typeof(array).sharding
    if sharding.spec.reduced == axes:
        return array
    spec = jax.P(*sharding.spec.partitions, reduced=axes)
    resharded: jax.Array = jax.reshard(array, sharding.update(spec=spec))
    return resharded


def _unmarked(value: Any) -> Any:
    if not isinstance(value, jax.Array):
        return value
    manual = tuple(sorted(jax.typeof(value).manual_axis_type.reduced))
    return jax.lax.pcast(_with_reduced(value, set()), manual, to="varying")


def _marked(explicit: set[Any], manual: set[Any], result: jax.Array) -> Any:
    result = _with_reduced(result, explicit)
    if varying := tuple(sorted(manual & jax.typeof(result).manual_axis_type.varying)):
        result = _invarying.bind(result, axes=varying)
    return jax.lax.pcast(result, tuple(sorted(manual)), to="reduced")


def _invarying_type(x: Any, axes: tuple[Any, ...]) -> Any:
    own = x.manual_axis_type
    return x.update(manual_axis_type=own.update(varying=own.varying - set(axes)))


def _to_the_first_device(cotangent: Any, x: Any, axes: tuple[Any, ...]) -> list[Any]:
    varying = jax.lax.pcast(cotangent, axes, to="varying")
    return [jnp.where(jax.lax.axis_index(axes) == 0, varying, 0)]


# JAX has no cast that says that the devices along some axes agree.
_invarying = Primitive("jax_gpuops_invarying")
_invarying.def_impl(lambda x, axes: x)
_invarying.def_abstract_eval(_invarying_type)
mlir.register_lowering(_invarying, lambda ctx, x, axes: [x])
batching.defvectorized(_invarying)
ad.deflinear2(_invarying, _to_the_first_device)
