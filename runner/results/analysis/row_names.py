"""Names that tell the rows of a comparison apart."""

from collections import Counter

from runner.naming import run_name
from runner.results.store.result import Result
from vidbench.settings.declaring import as_text
from vidbench.settings.schema import TECHNIQUES

_TELLING = (*TECHNIQUES, "dtype", "num_inference_steps", "num_frames", "height", "width", "batch_size")
_LONGEST_DIFFERENCE = 32


def row_names(runs: list[Result]) -> list[str]:
    """By preset and label. Namesakes get the flags that set them apart, or else the end of their run id."""
    names = [_with_its_flags(run, [one for one in runs if one.title == run.title]) for run in runs]
    counts = Counter(names)
    return [f"{name} {run.id[-4:]}" if counts[name] > 1 else name for name, run in zip(names, runs, strict=True)]


def _with_its_flags(run: Result, namesakes: list[Result]) -> str:
    flagged = {name: getattr(run.asked, name) for name in _TELLING if f"--{name} " in run.overrides}
    difference = " ".join(
        f"{name}={as_text(value)}"
        for name, value in flagged.items()
        if any(getattr(other.asked, name) != value for other in namesakes)
    )
    if len(difference) > _LONGEST_DIFFERENCE:
        difference = run.id[-4:]
    return run_name(run_name(run.preset, run.variant), difference, run.label)
