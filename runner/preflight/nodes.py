"""The machines of a run, in torchrun's terms."""

import re

import msgspec

from vidbench.errors import Refusal

_ENDPOINT = re.compile(r"(\[[0-9A-Fa-f:]+\]|[\w.-]+)(?::(\d{1,5}))?", re.ASCII)
_DEFAULT_PORT = 29500


class Nodes(msgspec.Struct, frozen=True):
    """`rank` is this machine's. `host` and `port` are where node 0's torchrun listens."""

    count: int = 1
    rank: int = 0
    host: str = ""
    port: int = 0

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def flags(self) -> list[str]:
        words = ["--nnodes", str(self.count), "--node_rank", str(self.rank), "--rdzv_endpoint", self.endpoint]
        return words if self.count > 1 else []


def parse_nodes(count: int, rank: int | None, endpoint: str | None) -> Nodes:
    if count < 1:
        raise Refusal(f"--nnodes must be 1 or more, not {count}.")
    if rank is not None and not 0 <= rank < count:
        raise Refusal(f"--node_rank must be from 0 to {count - 1} with --nnodes {count}, and it is {rank}.")
    if count == 1:
        return Nodes()  # So that one job script serves any number of nodes.
    if rank is None or endpoint is None:
        raise Refusal(f"--nnodes {count} needs this machine's --node_rank, and node 0's --rdzv_endpoint HOST:PORT.")
    found = _ENDPOINT.fullmatch(endpoint.strip())
    if not found or not 0 < (port := int(found[2] or _DEFAULT_PORT)) < 2**16:
        raise Refusal(f"--rdzv_endpoint takes HOST:PORT, such as node0:{_DEFAULT_PORT}, and not {endpoint!r}.")
    return Nodes(count, rank, found[1].strip("[]"), port)
