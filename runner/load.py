"""What a load test asks of a server."""

import msgspec

from vidbench.errors import counted

# Not a provider's own variable, which would send that provider's key to whatever server is tested.
KEY_VARIABLE = "VIDBENCH_API_KEY"


class Load(msgspec.Struct, frozen=True):
    """It has either a fixed number of clients, or arrivals at a rate a second."""

    # Up to and with /v1/videos.
    url: str
    requests: int
    concurrency: int | None = None
    request_rate: float | None = None

    @property
    def text(self) -> str:
        return counted(self.concurrency, "client") if self.concurrency else f"{self.request_rate:g} a second"
