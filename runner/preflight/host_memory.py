"""How much of the host's memory this job may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def host_memory_bytes(root: Path = Path("/")) -> int:
    """A container or a Slurm job may have less than the machine."""
    return min([psutil.virtual_memory().total + psutil.swap_memory().total, *_control_group_limits(root)])


def _control_group_limits(root: Path) -> Iterator[int]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for ancestor in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # Without a limit, the file says "max".
                    yield int((root / "sys/fs/cgroup" / controller / ancestor.relative_to("/") / name).read_text())
