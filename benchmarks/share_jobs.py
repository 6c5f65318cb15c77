"""One device's share of a sharded op: its per-shard program, in a group of one."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import jax_gpuops
from harness import OURS, Contender, Job, jitted, scaled
from jax_gpuops._core.call import Call
from jax_gpuops._ops.sort import line
from jax_gpuops._primitives.op import Op
from jax_gpuops._sharding.shard import Shard
from order_jobs import IMAGE, Shape, data, label


def _as_shard(function: Callable[..., Any], x: Any, on_sum: Callable[[], None] | None) -> Contender:
    bind = Op._bind

    class Counting(Shard):
        def sum(self, x: jax.Array) -> jax.Array:
            if on_sum:
                jax.debug.callback(on_sum)
            return super().sum(x)

    def bind_per_shard(op: Op, call: Call, operands: Any) -> Any:
        if op._per_shard is None:
            return bind(op, call, operands)
        layouts = [(None,) * len(each.shape) for each in (*call.operands, *call.results)]
        shard = Counting(call, (None,) * len(call.loop), layouts, np.zeros((1, 1), int))
        arguments = call.named_operands(operands) | dict(call.parameters)
        return call.flat_results(op._per_shard(shard, **arguments))

    # Neither trace may find the other's in a cache.
    jax.clear_caches()
    with (
        mock.patch.object(Op, "_bind", bind_per_shard),
        mock.patch.object(line, "should_trade", return_value=False),
        jax.enable_x64(True),
    ):
        contender = jitted(function, x)
    jax.clear_caches()
    return contender


def share(function: Callable[..., Any], shape: Shape, kind: str) -> Job:
    x, on_sum = data(shape, kind), mock.Mock()
    jax.block_until_ready(_as_shard(function, x, on_sum).call())
    jax.effects_barrier()
    alone = jitted(function, x)

    def check(result: Any) -> bool:
        return bool(jax.tree.all(jax.tree.map(np.allclose, result, alone.call())))

    contenders = {OURS: _as_shard(function, x, None), "plain job": alone}
    return Job(None, dict(contenders), check, remark=f"{on_sum.call_count} all-reduces")


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(26)
    for name, shape, kind in (
        ("median", (scaled(28),), "float32"),
        ("median", (64, size // 64), "float32"),
        ("mad_std", (size,), "float32"),
        ("sigma_clip", (size,), "float32"),
        ("sigma_clip", (size,), IMAGE),
        ("argsort", (size,), "float32"),
    ):
        options = {"dtype": np.int32} if name == "argsort" else {}
        function = functools.partial(getattr(jax_gpuops, name), axis=len(shape) - 1, **options)
        yield (
            f"a device's share of {name}{label(shape, len(shape) - 1, kind)}",
            functools.partial(share, function, shape, kind),
        )
