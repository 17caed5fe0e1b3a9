"""Whether two runs can be compared, on what, and with which ratio."""

from dataclasses import dataclass
from typing import Literal

from runner.results.result import Result

Basis = Literal["total", "denoise", "step"]

_SHAPE = ("num_frames", "height", "width")


@dataclass(frozen=True)
class Speedup:
    """`ratio` is the baseline's time over the run's. `note` says why there is none, or why it is not of the total."""

    ratio: float | None = None
    basis: Basis | None = None
    note: str = ""

    @property
    def text(self) -> str:
        if self.ratio is None:
            return "none"
        suffix = {"denoise": " in denoising", "step": " a step"}.get(self.basis or "", "")
        return f"{self.ratio:.2f}×{suffix}"


def speedup(baseline: Result, run: Result) -> Speedup:
    if obstacle := why_incomparable(baseline, run):
        return Speedup(note=obstacle)
    basis, note = _basis(baseline, run)
    before, after = _seconds(baseline, basis), _seconds(run, basis)
    return Speedup(before / after, basis, note) if before and after else Speedup(note="it has no finished repeat")


def why_incomparable(baseline: Result, run: Result) -> str | None:
    for who, result in (("it", run), ("the baseline", baseline)):
        if result.status != "ok":
            return f"{who} did not succeed ({result.status})"
    for label in ("tiny", "shared GPU"):
        if (label in baseline.labels) != (label in run.labels):
            return f"only one of the two is a {label} run"
    differing = [name for name in ("model_id", *_SHAPE) if baseline.settings[name] != run.settings[name]]
    if (baseline.settings["guidance_scale"] > 1) != (run.settings["guidance_scale"] > 1):
        differing.append("whether guidance is on")
    return f"the workloads differ in {', '.join(differing)}" if differing else None


def _basis(baseline: Result, run: Result) -> tuple[Basis, str]:
    if baseline.settings["num_inference_steps"] != run.settings["num_inference_steps"]:
        return "step", "the step counts differ, so this is denoising time over steps"
    if baseline.settings["scope"] != run.settings["scope"]:
        return "denoise", "only one of the two decodes"
    if baseline.settings["weights"] != run.settings["weights"]:
        return "denoise", "only one of the two runs a text encoder"
    return "total", ""


def _seconds(result: Result, basis: Basis) -> float | None:
    if basis == "step" and result.denoise_s is not None:
        return float(result.denoise_s / result.settings["num_inference_steps"])
    return result.total_s if basis == "total" else result.denoise_s
