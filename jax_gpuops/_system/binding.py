"""Chooses each process's GPUs, and keeps what `distributed.initialize` has settled for this one."""

import collections
import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# The CUDA ordinals that this process may use. None until initialised.
ordinals: tuple[int, ...] | None = None


class Claim(NamedTuple):
    """What a process tells the others."""

    #: The UUIDs of the GPUs that it sees.
    visible: Sequence[str]
    #: The ordinals that it takes, or None if those depend on who else sees these GPUs.
    ordinals: Sequence[int] | None
    allow_shared: bool

    def encode(self) -> str:
        return json.dumps(self)


def named_ordinals(visible: int) -> list[int] | None:
    """Those in JAX_LOCAL_DEVICE_IDS."""
    text = os.environ.get("JAX_LOCAL_DEVICE_IDS")
    if not text or not visible:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) < visible for part in parts):
        raise ValueError(
            f"JAX_LOCAL_DEVICE_IDS must pick among the {visible} visible GPUs, but is {text!r}"
        )
    return list(dict.fromkeys(map(int, parts)))


def of_local_rank(local_rank: int, visible: int, allow_shared: bool) -> list[int]:
    # A launcher that shows a process one GPU has chosen already.
    if visible <= 1:
        return [0] * visible
    if local_rank >= visible and not allow_shared:
        raise ValueError(
            f"local rank {local_rank} has no GPU of its own, since only {visible} are visible. "
            "Start fewer processes on this host, or pass allow_shared=True."
        )
    return [local_rank % visible]


def _claims(senders: Mapping[str, Sequence[int]]) -> dict[int, Claim]:
    return {rank: Claim(*json.loads(text)) for text, ranks in senders.items() for rank in ranks}


def _unshared(claims: Mapping[int, Claim]) -> set[str]:
    """The GPUs that only one rank sees."""
    watchers = collections.Counter(uuid for claim in claims.values() for uuid in claim.visible)
    return {uuid for uuid, count in watchers.items() if count == 1}


def is_alone(visible: Sequence[str], senders: Mapping[str, Sequence[int]]) -> bool:
    return _unshared(_claims(senders)).issuperset(visible)


def settle(senders: Mapping[str, Sequence[int]]) -> dict[int, Sequence[int]]:
    """Gives each rank its ordinals, from all the encoded claims. Every process decides alike.

    A rank's local rank, if it has none, is its place among those that see the same GPUs. Host names
    would not do, since containers have their own and may share GPUs or not. If no other rank sees
    any of them, it takes them all.
    """
    claims = _claims(senders)
    unshared = _unshared(claims)
    earlier: collections.Counter[tuple[str, ...]] = collections.Counter()
    users = collections.defaultdict(list)
    settled = {}
    for rank, (visible, own, allow_shared) in sorted(claims.items()):
        if own is None and unshared.issuperset(visible):
            own = list(range(len(visible)))
        elif own is None:
            own = of_local_rank(earlier[tuple(visible)], len(visible), allow_shared)
        earlier[tuple(visible)] += 1
        settled[rank] = own
        for ordinal in own:
            users[visible[ordinal]].append(rank)
    for uuid, ranks in users.items():
        if len(ranks) > 1 and not all(claims[rank].allow_shared for rank in ranks):
            raise RuntimeError(
                f"processes {ranks} are all on {uuid}. Give each a local_rank or a "
                "CUDA_VISIBLE_DEVICES of its own, or pass allow_shared=True."
            )
    return settled
