"""Works out this process's place in a job, from its arguments and its launcher's variables."""

import dataclasses
import os
from typing import Any, NamedTuple

from jax_gpuops._core import jax_internals


@dataclasses.dataclass(frozen=True)
class Launch:
    """None means unknown. A job of one process needs no address."""

    address: str | None = None
    size: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    # Whether the launcher shows that all the processes are on this host.
    is_on_one_host: bool = False


class _Variables(NamedTuple):
    size: str
    rank: str
    local_rank: str = ""


_TORCH = _Variables("WORLD_SIZE", "RANK", "LOCAL_RANK")
_KUBEFLOW_TRAINER = _Variables("JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
_KUBEFLOW_JAX_JOB = _Variables("NUM_PROCESSES", "PROCESS_ID")
_OPEN_MPI = _Variables("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
_PMI = _Variables("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID")
# A batch script has the other two as well, but only srun starts a step.
_SLURM = _Variables("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID")
# One launcher may run inside a later one.
_LAUNCHERS = _TORCH, _KUBEFLOW_TRAINER, _KUBEFLOW_JAX_JOB, _OPEN_MPI, _PMI, _SLURM
# For each launcher, the number of its processes on this host.
_LOCAL_SIZES = {
    _TORCH: "LOCAL_WORLD_SIZE",
    _OPEN_MPI: "OMPI_COMM_WORLD_LOCAL_SIZE",
    _PMI: "MPI_LOCALNRANKS",
}
# Linux gives out no port from here up by itself, and JAX takes those of Slurm's jobs from here too.
_FIRST_SPARE_PORT = 61440
_SPARE_PORTS = 2**16 - _FIRST_SPARE_PORT

# Above its value here, a variable shows that there are other processes. Beside it are the
# variables that would complete the picture.
_SIGNS = {
    **{own.size: (1, own) for own in (_TORCH, _KUBEFLOW_TRAINER, _OPEN_MPI, _PMI, _SLURM)},
    **{own.rank: (0, own) for own in (_TORCH, _KUBEFLOW_TRAINER, _OPEN_MPI, _PMI)},
    "LOCAL_RANK": (0, _TORCH),
    "MPI_LOCALNRANKS": (1, _KUBEFLOW_TRAINER),
    "PMI_ID": (0, _KUBEFLOW_TRAINER),
    "PMIX_RANK": (0, _KUBEFLOW_TRAINER),
    "JOB_COMPLETION_INDEX": (0, _KUBEFLOW_TRAINER),
}


def resolve(given: Launch, timeout: int) -> Launch:
    """Completes what the caller has given. Only the local rank may stay unknown."""
    variables, launch = _find_launcher()
    if variables is None and (given.size is None or (given.rank is None and given.size > 1)):
        launch = _ask_jax()
    if given.size is None and launch.size in (None, 1):
        _require_no_peers(variables)

    size = given.size or launch.size
    # The launcher's numbers mean nothing in a job of another size.
    rank = launch.rank if given.rank is None and size == launch.size else given.rank
    address = given.address or (None if size == 1 < (launch.size or 1) else _address(variables))
    if size is None and (address or rank):
        raise ValueError(
            "num_processes must be given, or JAX_NUM_PROCESSES and JAX_PROCESS_ID set, since no "
            "launcher tells the size of the job"
        )
    size = size or 1
    if rank is None and size > 1:
        raise ValueError(f"process_id must be given, since no launcher started {size} processes")
    rank = rank or 0
    if not 0 <= rank < size:
        raise ValueError(f"process_id {rank} needs num_processes above it, not {size}")
    if address is None and size > 1:
        address = _address_from_jax(size, timeout)

    is_its_job = (size, rank) == (launch.size, launch.rank)
    local_rank = given.local_rank
    if local_rank is None and size == 1:
        # Separate jobs of one keep apart by the local ranks that a launcher of several gave them.
        others = (own.local_rank for own in (launch, *_launches().values()) if (own.size or 1) > 1)
        local_rank = next((own for own in others if own is not None), None)
    elif local_rank is None and is_its_job:
        local_rank = launch.local_rank
    is_on_one_host = size == 1 or (is_its_job and _shows_one_host(variables, size))
    return Launch(address, size, rank, local_rank, is_on_one_host)


def _shows_one_host(variables: _Variables | None, size: int) -> bool:
    if variables == _SLURM:
        return _integer("SLURM_STEP_NUM_NODES") == 1
    return variables in _LOCAL_SIZES and _integer(_LOCAL_SIZES[variables]) == size


def port_beside(master_port: int) -> int:
    """torchrun's own store has MASTER_PORT, and other jobs the ports near it. Jobs whose own ports
    differ by less than 4096 get different ones, and none gets its own.
    """
    return _FIRST_SPARE_PORT + (master_port + _SPARE_PORTS // 2) % _SPARE_PORTS


def check_address(name: str, address: Any) -> None:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{name} must look like 'host:port', not {address!r}")


def _integer(name: str) -> int | None:
    text = os.environ.get(name)
    if text and not text.strip().isdecimal():
        raise ValueError(f"{name} must be a whole number, but is {text!r}")
    return int(text) if text else None


def _launches() -> dict[_Variables, Launch]:
    """What each launcher that is present tells, from the innermost."""
    present = (own for own in _LAUNCHERS if os.environ.get(own.size) and os.environ.get(own.rank))
    return {
        own: Launch(None, _integer(own.size), _integer(own.rank), _integer(own.local_rank))
        for own in present
    }


def _find_launcher() -> tuple[_Variables | None, Launch]:
    """The innermost launcher that gives local ranks, unless another has started more processes."""
    launches = _launches()
    local = [own for own in launches if launches[own].local_rank is not None]
    candidates = local[:1] + [own for own in launches if own not in local]
    chosen = max(candidates, key=lambda own: launches[own].size or 0, default=None)
    return chosen, launches[chosen] if chosen else Launch()


def _require_no_peers(chosen: _Variables | None) -> None:
    for name, (alone, own) in _SIGNS.items():
        missing = [each for each in (own.size, own.rank) if not os.environ.get(each)]
        # A launcher that has started one process may run inside any other.
        is_outer = chosen is not None and (name not in own or _is_before(chosen, own))
        if missing and not is_outer and (_integer(name) or 0) > alone:
            raise ValueError(
                f"{name}={os.environ[name]} shows that there are several processes, but not this "
                f"one's place among them. Set {' and '.join(missing)}, or pass num_processes and "
                "process_id. For a job of one, pass num_processes=1."
            )


def _is_before(first: _Variables, second: _Variables) -> bool:
    return _LAUNCHERS.index(first) < _LAUNCHERS.index(second)


def _address(variables: _Variables | None) -> str | None:
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        check_address("JAX_COORDINATOR_ADDRESS", address)
        return address
    if variables == _TORCH:
        names = "MASTER_ADDR", "MASTER_PORT"
    elif variables == _KUBEFLOW_JAX_JOB:
        names = "COORDINATOR_ADDRESS", "COORDINATOR_PORT"
    else:
        return None
    host, port = os.environ.get(names[0]), _integer(names[1])
    if not host or port is None:
        return None
    host = f"[{host}]" if ":" in host and "[" not in host else host
    port = port_beside(port) if variables == _TORCH else port
    address = f"{host}:{_integer('JAX_COORDINATOR_PORT') or port}"
    check_address(f"the address from {' and '.join(names)}", address)
    return address


def _cluster() -> Any:
    # JAX takes any Kubernetes pod for a member of a job, and fails in one that is not.
    is_member = "JOB_COMPLETION_INDEX" in os.environ
    types = [own for own in jax_internals.cluster_types() if is_member or "K8s" not in own.__name__]
    return next((own for own in types if own.is_env_present()), None)


def _ask_jax() -> Launch:
    cluster = _cluster()
    if cluster is None:
        return Launch()
    numbers = cluster.get_process_count(), cluster.get_process_id(), cluster.get_local_process_id()
    return Launch(None, numbers[0], numbers[1], numbers[2])


def _address_from_jax(size: int, timeout: int) -> str:
    missing = ValueError(
        f"this is one of {size} processes, but their coordinator is not known. Set "
        "JAX_COORDINATOR_ADDRESS to 'host:port' in all of them, with process 0's host and a free "
        "port, or pass coordinator_address."
    )
    try:
        if cluster := _cluster():
            port = os.environ.get("JAX_COORDINATOR_PORT")
            return str(cluster.get_coordinator_address(timeout, port))
    except (ImportError, RuntimeError) as error:
        raise missing from error
    raise missing
