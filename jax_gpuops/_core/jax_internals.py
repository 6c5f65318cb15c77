"""Every name that we use from outside JAX's public API, each with its reason.

They are imported on use, so that a JAX which has moved one loses only the feature that needs it.
"""

from typing import Any


def coordination_state() -> Any:
    """This process's `client`, `process_id` and `num_processes` in a `jax.distributed` job.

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
