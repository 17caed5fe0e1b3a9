"""No two passes of a run get the same input, so that remembering an answer gains nothing."""

from torch import Tensor

from vidbench.settings.schema import Settings

# The seeds just after the run's own are the output check's.
_FIRST_OTHER_SEED = 16


def seed_of(settings: Settings, repeat: int | None) -> int:
    """The last repeat, whose output is saved, has the seed that was asked for. None is the warm-up."""
    if repeat == settings.repeats - 1:
        return settings.seed
    return settings.seed + _FIRST_OTHER_SEED + (0 if repeat is None else 1 + repeat)


def calls_to_come(settings: Settings, repeat: int | None, step: int) -> int:
    """In the forward scope: how many steps follow this one."""
    if repeat is None:
        return settings.repeats * settings.num_inference_steps + settings.warmup_steps - 1 - step
    return (settings.repeats - repeat) * settings.num_inference_steps - 1 - step


def shifted(latents: Tensor, places: int) -> Tensor:
    """Other noise, at the cost of one small copy. Samples that were equal stay so."""
    return latents.flatten(1).roll(places, 1).view(latents.shape)
