"""What the techniques' rules know about the cards and the installed kernels."""

import msgspec


class Gpu(msgspec.Struct, frozen=True):
    name: str
    uuid: str
    memory_bytes: int
    # CUDA's. AMD's cards have none: what ROCm reports in its place would read as Hopper.
    capability: tuple[int, int] | None = None
    multiprocessors: int | None = None
    is_amd: bool = False


class Hardware(msgspec.Struct, frozen=True, kw_only=True):
    """`kernels` maps each kernel module to None if it imports, or else to the reason that it does not."""

    gpus: tuple[Gpu, ...] = ()
    kernels: dict[str, str | None] = {}
    has_cpp_compiler: bool = True
    versions: dict[str, str | None] = {}

    def kernel_problem(self, module: str) -> str | None:
        return self.kernels.get(module, "not installed")
