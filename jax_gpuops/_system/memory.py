"""How much host memory this process may use."""

import contextlib
import functools
import os
import pathlib


@functools.cache
def limit_bytes(root: pathlib.Path = pathlib.Path("/")) -> int:
    """The machine's, or less if a control group says so, as a container's or a Slurm job's does."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files(root):
        # A group with no limit has no such file, or "max" in it.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: pathlib.Path) -> list[pathlib.Path]:
    """Those of its groups, of either version, and of all the groups around them."""
    listing, files = root / "proc/self/cgroup", []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = pathlib.PurePath(group.lstrip("/"))
            files += [root / "sys/fs/cgroup" / controllers / a / name for a in (own, *own.parents)]
    return files
