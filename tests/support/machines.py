"""Stand-ins for hardware, for tests of preflight."""

from runner.preflight.machine import Machine
from vidbench.settings.hardware import Gpu

NO_GPU = Machine()


def with_gpus(count=1, name="NVIDIA H100", capability=(9, 0), installed=(), gib=80):
    gpus = tuple(Gpu(name, f"uuid-{index}", gib * 2**30, capability) for index in range(count))
    return Machine(accelerator="cuda", gpus=gpus, kernels=dict.fromkeys(installed))
