"""Every name that we use from outside JAX's public API, each with its reason.

They are imported on use, so that a JAX which has moved one loses only the feature that needs it.
"""

import functools
from collections.abc import Callable
from typing import Any


def coordination_state() -> Any:
    """This process's `client`, `process_id`, `num_processes` and `coordinator_address`.

    The client has the job's key-value store. It works before a back end has started, obeys our
    timeouts, and needs no connection but the one to the coordinator. Public collectives do none of
    that.
    """
    from jax._src.distributed import global_state

    return global_state


def cluster_types() -> list[Any]:
    """The launchers that `jax.distributed.initialize` recognises unasked, in its order.

    It has no way to ask without joining. We must know whether there is a job at all, and where the
    coordinator will listen.
    """
    from jax._src.clusters import ClusterEnv

    return [each for each in ClusterEnv._cluster_types if not each.opt_in_only_method]


def register_partitioner(target: str, partition: Callable[..., Any]) -> None:
    """Has XLA ask us for the per-shard program of a custom call, on the CPU and in every plugin.

    `custom_partitioning` stands on the same two hooks. But it puts a Python object's address in
    the program, which defeats `export` and the compilation cache.
    """
    from jax._src.xla_bridge import register_plugin_callbacks
    from jaxlib.xla_client import register_custom_call_partitioner

    register = functools.partial(
        register_custom_call_partitioner,
        name=target,
        prop_user_sharding=lambda sharding, *_: sharding,
        partition=partition,
        # Shardy goes by the call's rule instead.
        infer_sharding_from_operands=lambda *_: None,
        can_side_effecting_have_replicated_sharding=False,
    )
    register()
    register_plugin_callbacks(register)


@functools.cache
def ordered_effect() -> Any:
    """An effect whose operations keep their order, also in loops and on several devices.

    The only public one is `io_callback`'s, which comes with a call of Python.
    """
    from jax._src import effects

    class NvshmemEffect(effects.Effect):
        def __str__(self) -> str:
            return "NVSHMEM"

    for kinds in (
        effects.ordered_effects,
        effects.shardable_ordered_effects,
        effects.lowerable_effects,
        effects.control_flow_allowed_effects,
        effects.custom_derivatives_allowed_effects,
    ):
        kinds.add_type(NvshmemEffect)
    return NvshmemEffect()


def token_type() -> Any:
    """That of an effect's token. The FFI's lowering knows it by its identity."""
    from jax._src.core import abstract_token

    return abstract_token


def sharding_classes() -> tuple[Any, Any]:
    """XLA's `HloSharding`, in which a partitioner must answer, and its kinds of subgroup."""
    from jaxlib.xla_client import HloSharding, OpSharding

    return HloSharding, OpSharding.Type
