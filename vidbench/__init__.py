"""Makes a diffusers video pipeline fast, with the settings that a benchmark has measured. See docs/library.md."""

from os import PathLike
from typing import TypeVar

from vidbench.errors import RefusedSettings
from vidbench.measuring import measure

__all__ = ["RefusedSettings", "apply", "measure"]

_Pipeline = TypeVar("_Pipeline")


def apply(pipe: _Pipeline, preset: str | PathLike[str] | None = None, **settings: object) -> _Pipeline:
    """Changes a loaded pipeline in place, and returns it.

        pipe = vidbench.apply(pipe, "wan_fast")
        pipe = vidbench.apply(pipe, fuse_qkv=True, guidance="batched")

    `preset` is a preset's name or file, or a run's id or folder. Only its techniques are used: the prompt, the shape,
    the steps and the guidance are each call's own, and the precision is the pipeline's. `settings` are techniques too,
    and override the preset's. With `device`, such as "cuda", the pipeline goes there as far as the settings allow.

    On the CPU, what needs CUDA is substituted, with a warning. Settings that cannot work raise `RefusedSettings`, a
    ValueError, and leave the pipeline as it was.
    """
    from vidbench.serving.applying import apply_to

    changed: _Pipeline = apply_to(pipe, preset, settings)
    return changed
