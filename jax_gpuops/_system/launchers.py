"""Works out this process's place in a job, and which GPU that gives it."""

import dataclasses
import ipaddress
import os


@dataclasses.dataclass(frozen=True)
class Launch:
    """None means unknown. JAX may still find the address by itself."""

    address: str | None = None
    size: int | None = None
    rank: int | None = None
    local_rank: int | None = None


# The variables for size, rank and local rank. One launcher may run inside a later one.
_LAUNCHERS = (
    ("WORLD_SIZE", "RANK", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    # A batch script has the other two as well, but only srun starts a step.
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
)


def _integer(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"{name} must be an integer, but is {os.environ[name]!r}") from None


def detect() -> Launch:
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    names = next((own for own in _LAUNCHERS if set(own) <= set(os.environ)), ())
    if not address and names == _LAUNCHERS[0] and {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        host = os.environ["MASTER_ADDR"]
        # torchrun's own store listens on MASTER_PORT.
        address = f"{f'[{host}]' if ':' in host else host}:{_integer('MASTER_PORT') + 1}"
    return Launch(address or None, *map(_integer, names))


def is_loopback(address: str | None) -> bool:
    host = (address or "").rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def choose_gpu(launch: Launch, visible: int, allow_shared: bool) -> int | None:
    """Returns a CUDA ordinal, or None if there is no GPU."""
    # A launcher that shows a process one GPU has chosen already.
    if visible <= 1:
        return 0 if visible else None
    local_rank = launch.local_rank
    if local_rank is None and (launch.size in (None, 1) or is_loopback(launch.address)):
        local_rank = launch.rank or 0
    if local_rank is None:
        raise ValueError(
            f"local_rank must be given: {visible} GPUs are visible, and no launcher says which of "
            "this host's processes this is"
        )
    if local_rank >= visible and not allow_shared:
        raise ValueError(
            f"local rank {local_rank} has no GPU of its own, since only {visible} are visible. "
            "Start fewer processes on this host, or pass allow_shared=True."
        )
    return local_rank % visible
