"""Differentiates a body. Each derivative is an op like any other, and so has derivatives itself."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

from jax_gpuops._core.call import Call
from jax_gpuops._kernels import bodies, declaration, generated, monoids
from jax_gpuops._kernels.bodies import Body, Derivative
from jax_gpuops._kernels.declaration import Item
from jax_gpuops._kernels.interface import Interface, key, result_key
from jax_gpuops._kernels.op import KernelOp

# Tangents or cotangents, of which none is zero.
Seeds = Mapping[Item, Any]


class Duals:
    """`define` gets the Duals of each new op, to give that its rules."""

    def __init__(
        self,
        op: KernelOp,
        body: Body,
        letters: Mapping[str, str],
        define: Callable[["Duals"], None],
    ) -> None:
        self.op, self._body, self._letters, self._define = op, body, letters, define
        #: For a forward derivative: the Duals that it is taken of, and how.
        self.origin: tuple[Duals, Derivative] | None = None
        self._derived = functools.cache(self._derive)

    def push(self, call: Call, operands: Mapping[str, Any], tangents: Seeds) -> dict[Item, Any]:
        """The tangents of the float results."""
        own = self.op.interface.declaration
        targets = tuple(item for item in own.results if item.is_inexact)
        self._require_possible(call, [*tangents, *targets], targets)
        derivative = Derivative(own, False, tuple(tangents), targets)
        return self._run(derivative, call, operands, tangents, call["axes"])

    def pull(
        self, call: Call, operands: Mapping[str, Any], cotangents: Seeds, loops: Mapping[Item, Any]
    ) -> dict[Item, Any]:
        """The cotangents of some operands, with these loop shapes. Each shape takes one kernel."""
        self._require_possible(call, [*cotangents, *loops], cotangents)
        alike = collections.defaultdict(list)
        for item, loop in loops.items():
            summed = (i for i, extent in enumerate(loop) if extent != call.loop[i])
            alike[tuple(axis - len(loop) for axis in summed)].append(item)
        pulled: dict[Item, Any] = {}
        for axes, targets in alike.items():
            derivative = Derivative(
                self.op.interface.declaration, True, tuple(cotangents), tuple(targets)
            )
            pulled |= self._run(derivative, call, operands, cotangents, axes)
        return pulled

    def _run(
        self,
        derivative: Derivative,
        call: Call,
        operands: Mapping[str, Any],
        seeds: Seeds,
        axes: tuple[int, ...],
    ) -> dict[Item, Any]:
        stored = tuple(seed.dtype.name for seed in seeds.values())
        op = self._derived(derivative, stored, bool(axes))
        own = op.interface.declaration
        arrays = [*(operands[key(item)] for item in derivative.inner.operands), *seeds.values()]
        named = dict(zip(map(key, own.operands), arrays, strict=True))
        results = op(**named, static=call["static"], attributes="", axes=axes)
        slopes = (results[result_key(item)] for item in own.results)
        return dict(zip(derivative.targets, slopes, strict=True))

    def _derive(self, derivative: Derivative, stored: tuple[str, ...], sums: bool) -> KernelOp:
        own = derivative.declaration
        if sums:
            own = own._replace(results=tuple(item.accumulated() for item in own.results))
        declaration.check_counts(len(own.items), 0)
        body = self._body._replace(
            monoid=monoids.sums(len(own.results)) if sums else None,
            derivatives=(*self._body.derivatives, derivative),
        )
        interface = Interface(own, self.op.interface.stored + stored, sums)
        implement = functools.partial(generated.implement, body, interface, self._letters)
        duals = Duals(KernelOp(interface, implement), body, self._letters, self._define)
        duals.origin = None if derivative.is_reverse else (self, derivative)
        self._define(duals)
        return duals.op

    def _require_possible(self, call: Call, moving: list[Item], results: Any) -> None:
        own, monoid = self.op.interface.declaration, self._body.monoid
        extents = self.op.interface.extents(call)
        large = [item for item in (*moving, *own.results) if not bodies.is_small(item, extents)]
        combines = zip(own.results, monoid.combine, strict=True) if monoid else ()
        if complexes := [item for item in own.items if "complex" in item.type]:
            reason = f"{complexes[0].name} is complex"
        elif large:
            reason = f"{large[0].name} has no fixed size up to {bodies.SMALL} in a loop element"
        elif others := [item for item, how in combines if how != "sum" and item in results]:
            reason = f'{others[0].name} is not a "sum"'
        else:
            return
        raise NotImplementedError(
            f"the body of {own.name} cannot be differentiated, since {reason}. Give the kernel "
            "vjp= or jvp=, or put jax.lax.stop_gradient on the arguments that need no derivative."
        )
