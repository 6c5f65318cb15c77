"""The `vjp` and `jvp` that a user gives a kernel: functions of one loop element."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_gpuops._core.call import Call
from jax_gpuops._kernels import attributes, values
from jax_gpuops._kernels.declaration import DTYPES, WHERE, Declaration, Item
from jax_gpuops._sharding import explicit


def slope_name(item: Item) -> str:
    """That of its tangent or cotangent."""
    return f"d_{item.name}"


class Rule(NamedTuple):
    # "vjp" or "jvp".
    label: str
    function: Callable[..., Any]
    # The names of what it takes, and of what it returns, in order.
    takes: tuple[str, ...]
    gives: tuple[str, ...]

    def apply(
        self,
        own: Declaration,
        call: Call,
        primals: Mapping[str, Any],
        seeds: Mapping[Item, Any],
        shapes: Mapping[Item, tuple[Any, ...]],
    ) -> dict[Item, Any]:
        """The slopes of the items that `shapes` has the core dimensions of, for the whole loop.

        `own` has the dtypes that the user sees. `primals` has the operands, and any results.
        """
        for item in seeds:
            if slope_name(item) not in self.takes:
                raise NotImplementedError(
                    f"{item.name} needs a derivative, but the {self.label} of {own.name} does not "
                    f"take {slope_name(item)}. Add it, or put jax.lax.stop_gradient on {item.name}."
                )
        given = {**primals, **{slope_name(item): seed for item, seed in seeds.items()}}
        sizes = own.sizes_in(primals[item.name].shape for item in own.operands)
        extents = own.extents(sizes, call["static"])
        arrays = {}
        for item in own.items:
            for name in {item.name, slope_name(item)}.intersection(self.takes):
                shape = (1,) * len(call.loop) + item.shape(extents)
                array = given[name] if name in given else jnp.zeros(shape, DTYPES[item.type])
                arrays[name] = array.astype(DTYPES[item.type])
        arrays = dict(sorted(arrays.items()))
        known: dict[str, Any] = dict.fromkeys(_names(own.absent))
        known |= attributes.decode(call["attributes"]) if call["attributes"] else {}
        known |= values.static_values(own, call["static"])
        fixed = {name: known[name] for name in self.takes if name in known}

        def on_element(*elements: jax.Array) -> list[jax.Array]:
            answer = self.function(**dict(zip(arrays, elements, strict=True)), **fixed)
            return self._chosen(own, answer, shapes)

        slopes = _over_loop(on_element, list(arrays.values()), call.loop)
        if (where := primals.get(WHERE)) is not None:
            slopes = [
                jnp.where(where[(..., *[None] * (a.ndim - where.ndim))], a, 0) for a in slopes
            ]
        return dict(zip(shapes, slopes, strict=True))

    def _chosen(self, own: Declaration, answer: Any, shapes: Mapping[Item, Any]) -> list[jax.Array]:
        listed = answer if isinstance(answer, tuple | list) else [answer]
        problem = f"the {self.label} of {own.name}"
        if len(listed) > len(self.gives):
            raise ValueError(f"{problem} returns {len(listed)} values for {', '.join(self.gives)}")
        named, slopes = dict(zip(self.gives, listed, strict=False)), []
        for item, shape in shapes.items():
            if (slope := named.get(name := slope_name(item))) is None:
                raise NotImplementedError(
                    f"{item.name} needs a derivative, but {problem} does not give {name}"
                )
            if jnp.shape(slope) != shape:
                raise ValueError(
                    f"{problem} must give {name} the shape {shape} for one loop element, not "
                    f"{jnp.shape(slope)}"
                )
            slopes.append(jnp.asarray(slope).astype(DTYPES[item.type]))
        return slopes


class Rules(NamedTuple):
    vjp: Rule | None
    jvp: Rule | None


def as_rule(
    label: str, function: Any, kernel: Declaration | None, own: Declaration, takes_any: bool
) -> Rule | None:
    """`kernel` is the function's declaration, if it has one. With `takes_any`, a name that `own`
    lacks is that of an attribute.
    """
    if function is None:
        return None
    if not callable(function):
        raise TypeError(f"{label} must be a kernel or a function, not {type(function).__name__}")
    seeds, targets = (own.results, own.operands)[:: 1 if label == "vjp" else -1]
    offered = [item.name for item in own.items] + [*map(slope_name, seeds), *dict(own.static)]
    gives = tuple(map(slope_name, targets))
    if clashes := {*map(slope_name, own.items)}.intersection(own.names):
        raise ValueError(f"the name {min(clashes)} has two meanings for the {label} of {own.name}")
    if kernel:
        takes = [*(item.name for item in kernel.operands), *dict(kernel.static)]
        if unknown := [item.name for item in kernel.results if item.name not in gives]:
            raise ValueError(
                f"the {label} of {own.name} has the result {unknown[0]}, which is not among "
                f"{', '.join(gives)}"
            )
        gives = tuple(item.name for item in kernel.results)
    else:
        parameters = inspect.signature(function).parameters.values()
        takes = [
            each.name
            for each in parameters
            if each.name in offered or takes_any or each.default is each.empty
        ]
    if not takes_any and (unknown := [name for name in takes if name not in offered]):
        raise ValueError(
            f"the {label} of {own.name} takes {unknown[0]}, which is not among {', '.join(offered)}"
        )
    return Rule(label, function, tuple(takes), gives)


def _names(items: tuple[Item, ...]) -> list[str]:
    return [name for item in items for name in (item.name, slope_name(item))]


def _over_loop(function: Callable[..., Any], arrays: list[Any], loop: tuple[Any, ...]) -> Any:
    """Maps each array along the dimensions that it spans, so that none is expanded."""
    rank = len(loop)
    for axis in reversed(range(rank)):
        mapped = tuple(None if array.shape[axis] == 1 else 0 for array in arrays)
        function = jax.vmap(function, mapped, axis_size=loop[axis])
    alike = explicit.for_vmap(arrays, rank)
    return function(*(a.squeeze([i for i in range(rank) if a.shape[i] == 1]) for a in alike))
