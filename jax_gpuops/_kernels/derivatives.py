"""Puts a kernel's derivatives on its primitive: the user's rules, or else dual numbers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from jax_gpuops._core import widths
from jax_gpuops._core.call import Call
from jax_gpuops._kernels.bodies import Body, Derivative
from jax_gpuops._kernels.declaration import Declaration, Item
from jax_gpuops._kernels.duals import Duals, Seeds
from jax_gpuops._kernels.interface import Interface, key, result_key
from jax_gpuops._kernels.op import KernelOp
from jax_gpuops._kernels.rules import Rule, Rules
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding import explicit

# Both take a Call, and its operands and results by key. One then maps tangents to those of the
# results. The other maps cotangents, and the loop shapes of some operands, to theirs.
Push = Callable[[Call, Arrays, Seeds], Mapping[Item, Any]]
Pull = Callable[[Call, Arrays, Seeds, Mapping[Item, Any]], Mapping[Item, Any]]


def define(
    op: KernelOp, shown: Declaration, letters: Mapping[str, str], body: Body | None, rules: Rules
) -> None:
    """`shown` has the dtypes that the user sees."""
    push: Push = functools.partial(_refuse, op.name, "jvp" if rules.vjp else "vjp= or jvp")
    pull: Pull = functools.partial(_refuse, op.name, "vjp")
    if body:
        duals = Duals(op, body, letters, _define_by_duals)
        push, pull = duals.push, duals.pull
    if rules.jvp:
        push = functools.partial(_push_by_rule, rules.jvp, op.interface, shown)
    if rules.vjp:
        pull = functools.partial(_pull_by_rule, rules.vjp, op.interface, shown)
        taken = {name for rule in rules if rule for name in rule.takes}
        needed = [a for a in op.interface.declaration.results if a.name in taken and not a.inout]
        pushers = functools.cache(functools.partial(_Pusher, op, tuple(needed), push, pull))
        _define_jvp(op, lambda call, arrays, seeds: pushers(tuple(seeds)).push(call, arrays, seeds))
    else:
        _define_jvp(op, push)
    op.define_transpose(functools.partial(_transposed_at_zero, op, pull), symbolic_zeros=True)


def _refuse(name: str, rule: str, *_: Any) -> Any:
    raise NotImplementedError(
        f"{name} has no rule for this derivative. Give it {rule}=, or if none is needed, put "
        "jax.lax.stop_gradient on its arguments."
    )


def _call_of(op: Op, arrays: Arrays, parameters: Mapping[str, Any]) -> Call:
    given = {own.name: arrays[own.name] for own in op.signature.operands}
    operands, counts, checked = op.signature.flatten(given | dict(parameters))
    return Call(op.signature, counts, checked, operands)


def _define_jvp(op: KernelOp, push: Push) -> None:
    operands = op.interface.declaration.operands

    def rule(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
        results = op(**primals, **parameters)
        seeds = {item: seed for item in operands if (seed := tangents[key(item)]) is not None}
        pushed = push(_call_of(op, primals, parameters), primals | results, seeds)
        return results, {result_key(item): slope for item, slope in pushed.items()}

    op.define_jvp(rule)


def _define_by_duals(duals: Duals) -> None:
    op = duals.op
    _define_jvp(op, duals.push)

    def transposed(call: Call, **arrays: Any) -> Mapping[str, Any]:
        if duals.origin:
            origin, derivative = duals.origin
            if all(arrays[key(item)] is not None for item in derivative.inner.operands):
                return _transposed(op.interface, derivative, origin.pull, call, **arrays)
        return _transposed_at_zero(op, duals.pull, call, **arrays)

    op.define_transpose(transposed, symbolic_zeros=True)


def _transposed(
    interface: Interface, derivative: Derivative, pull: Pull, call: Call, /, **arrays: Any
) -> dict[str, Any]:
    """Of an op that pushes tangents, which are its last operands."""
    own = interface.declaration
    tangents = zip(own.operands[-len(derivative.seeds) :], derivative.seeds, strict=True)
    wanted = {item: key(tangent) for tangent, item in tangents if arrays[key(tangent)] is None}
    results = zip(own.results, derivative.targets, strict=True)
    cotangents = {item: arrays[result_key(result)] for result, item in results}
    return _pulled(pull, call, arrays, cotangents, wanted)


def _transposed_at_zero(op: KernelOp, pull: Pull, call: Call, /, **arrays: Any) -> dict[str, Any]:
    """JAX asks only where the op is linear, as it is when it serves as a `jvp`."""
    own = op.interface.declaration
    wanted = {item: key(item) for item in own.operands if arrays[key(item)] is None}
    zeros = {
        a.name: jnp.zeros(a.shape, a.dtype) for a in call.operands if a.name in wanted.values()
    }
    primals = {key(item): arrays[key(item)] for item in own.operands} | zeros
    cotangents = {item: arrays[result_key(item)] for item in own.results}
    return _pulled(pull, call, primals | op(**primals, **dict(call.parameters)), cotangents, wanted)


def _pulled(
    pull: Pull,
    call: Call,
    arrays: Arrays,
    cotangents: Mapping[Item, Any],
    wanted: Mapping[Item, str],
) -> dict[str, Any]:
    """`wanted` names the call's operand that takes each item's cotangent."""
    seeds = {item: seed for item, seed in cotangents.items() if seed is not None}
    if not seeds:
        return {}
    buffers = {item: call.buffers(name)[0] for item, name in wanted.items()}
    pulled = pull(call, arrays, seeds, {item: own.loop for item, own in buffers.items()})
    return {own.name: pulled[item].astype(own.dtype) for item, own in buffers.items()}


def _by_name(own: Declaration, arrays: Arrays) -> dict[str, Any]:
    """An inout item's name stands for what it was before."""
    results = {item.name: arrays.get(result_key(item)) for item in own.results}
    return results | {item.name: arrays[key(item)] for item in own.operands}


def _push_by_rule(
    rule: Rule, interface: Interface, shown: Declaration, call: Call, arrays: Arrays, seeds: Seeds
) -> dict[Item, Any]:
    own, extents = interface.declaration, interface.extents(call)
    shapes = {item: item.shape(extents) for item in own.results if item.is_inexact}
    slopes = rule.apply(shown, call, _by_name(own, arrays), seeds, shapes)
    return {item: slope.sum(call.axes, keepdims=True) for item, slope in slopes.items()}


def _pull_by_rule(
    rule: Rule,
    interface: Interface,
    shown: Declaration,
    call: Call,
    arrays: Arrays,
    seeds: Seeds,
    loops: Mapping[Item, Any],
) -> dict[Item, Any]:
    """The op's transposition sums what a broadcast operand gets."""
    shapes = {item: item.shape(interface.extents(call)) for item in loops}
    return rule.apply(shown, call, _by_name(interface.declaration, arrays), seeds, shapes)


class _Pusher(Op):
    """Stands for the push of some tangents, until JAX either transposes it or needs its value.

    Between the kernel's operands and the tangents, it takes the results that a rule needs.
    """

    def __init__(
        self,
        op: KernelOp,
        needed: tuple[Item, ...],
        push: Push,
        pull: Pull,
        moving: tuple[Item, ...],
    ) -> None:
        inner, self._needed, self._push = op.interface.declaration, needed, push
        floats = tuple(item for item in inner.results if item.is_inexact)
        self._derivative = Derivative(
            inner._replace(operands=inner.operands + needed), False, moving, floats
        )
        stored = op.interface.stored + tuple(item.type for item in needed)
        stored += tuple(stored[inner.operands.index(item)] for item in moving)
        self._interface = Interface(self._derivative.declaration, stored, op.interface.reduces)
        super().__init__(self._interface.declaration.name, self._interface.signature)

        def transposed(call: Call, **arrays: Any) -> Mapping[str, Any]:
            named = self._with_results(arrays)
            return _transposed(self._interface, self._derivative, pull, call, **named)

        def jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> Any:
            moving = {name: own for name, own in tangents.items() if own is not None}
            call = _call_of(self, primals, parameters)
            given = {name: primals[name] for name in moving}
            return jax.jvp(lambda some: self._value(call, primals | some), [given], [moving])

        self.define_transpose(transposed, symbolic_zeros=True)
        self.define_jvp(jvp)

    def push(self, call: Call, arrays: Arrays, tangents: Seeds) -> dict[Item, Any]:
        own = self._interface.declaration
        given = arrays | {key(item): arrays[result_key(item)] for item in self._needed}
        given |= zip(map(key, own.operands[-len(tangents) :]), tangents.values(), strict=True)
        results = self(**{key(a): given[key(a)] for a in own.operands}, **dict(call.parameters))
        return dict(zip(self._derivative.targets, results.values(), strict=True))

    def _with_results(self, arrays: Arrays) -> Arrays:
        return arrays | {result_key(item): arrays[key(item)] for item in self._needed}

    def _value(self, call: Call, arrays: Arrays) -> Arrays:
        own, derivative = self._interface.declaration, self._derivative
        tangents = (arrays[key(item)] for item in own.operands[-len(derivative.seeds) :])
        seeds = dict(zip(derivative.seeds, tangents, strict=True))
        pushed = self._push(call, self._with_results(arrays), seeds)
        return dict(zip(map(result_key, own.results), pushed.values(), strict=True))

    def _register(self) -> None:
        def lower(ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
            call = Call(self.signature, operands=ctx.avals_in, **params)

            def value(*arrays: Any) -> list[Any]:
                return call.flat_results(self._value(call, call.named_operands(arrays)))

            with widths.x64_for([*call.operands, *call.results]):
                results = mlir.lower_fun(value, multiple_results=True)(ctx, *operands)
            return explicit.constrained(ctx, results, ctx.avals_out)

        mlir.register_lowering(self._primitive, lower)
