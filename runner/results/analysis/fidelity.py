"""How close a run's output is to the baseline's."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.events import FRAMES_FILE, LATENTS_FILE
from runner.results.analysis.speedup import workload_difference
from runner.results.store.result import Result
from vidbench.families import family_named
from vidbench.settings.declaring import Agreement
from vidbench.settings.loras import read_lora
from vidbench.settings.schema import LORA_SETTINGS, SETTINGS, TRANSFORMER_FILES

_SSIM_WINDOW = 7


@dataclass(frozen=True)
class Fidelity:
    """`psnr_db` is infinite for identical frames. `note` says why there are no figures."""

    latent_error: float | None = None
    psnr_db: float | None = None
    ssim: float | None = None
    note: str = ""


def fidelity(baseline: Result, run: Result) -> Fidelity:
    if run.id == baseline.id or workload_difference(baseline, run):
        return Fidelity()
    if differing := _reasons_to_differ(baseline, run):
        return Fidelity(note=f"their outputs are not compared, because they differ in {', '.join(differing)}")
    return Fidelity(_latent_error(baseline, run), *_frame_scores(baseline, run))


def load_array(result: Result, name: str) -> np.ndarray | None:
    """None if the run made no such file, or it is gone or damaged. It never unpickles."""
    try:
        array: np.ndarray = np.load(Path(result.folder, name), mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    return array


def _reasons_to_differ(baseline: Result, run: Result) -> list[str]:
    def facts(result: Result) -> dict[str, object]:
        found: dict[str, object] = {}
        for name, setting in SETTINGS.items():
            if setting.agreement is Agreement.OUTPUTS:
                value = getattr(result.asked, name)
                found[name] = Path(value).name if setting.form == "file" else value
        # Many LoRAs and transformers have the same file name, and one file may have many.
        hashes = result.environment.get("files", {})
        found |= {name: hashes.get(name, found[name]) for name in TRANSFORMER_FILES}
        for name in LORA_SETTINGS:
            loras = map(read_lora, getattr(result.asked, name))
            found[name] = [(hashes.get(f"{name} {at}", one.source), one.strength) for at, one in enumerate(loras, 1)]
        if not family_named(result.family).traits.reads_fps:
            del found["fps"]
        if result.asked.weights == "random":
            found["the device or dtype that drew the random weights"] = (result.cards[:1], result.facts.dtype)
        return found | {"model": result.facts.model}

    ours, theirs = facts(run), facts(baseline)
    return [name for name in ours if name in theirs and ours[name] != theirs[name]]


def _pair(baseline: Result, run: Result, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    expected, actual = load_array(baseline, name), load_array(run, name)
    return None if expected is None or actual is None or expected.shape != actual.shape else (expected, actual)


def _latent_error(baseline: Result, run: Result) -> float | None:
    if (pair := _pair(baseline, run, LATENTS_FILE)) is None:
        return None
    expected, actual = (array.astype(np.float64) for array in pair)
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return error if math.isfinite(error) else None


def _frame_scores(baseline: Result, run: Result) -> tuple[float | None, float | None]:
    if (pair := _pair(baseline, run, FRAMES_FILE)) is None:
        return None, None
    if np.array_equal(*pair):
        return math.inf, 1.0
    from skimage import metrics  # Late, because it is slow to import.

    psnr = float(metrics.peak_signal_noise_ratio(*pair, data_range=255))
    if min(pair[0].shape[1:3]) < _SSIM_WINDOW:
        return psnr, None
    scores = [
        metrics.structural_similarity(
            expected.astype(np.float32), actual.astype(np.float32), channel_axis=-1, data_range=255
        )
        for expected, actual in zip(*pair, strict=True)
    ]
    return psnr, float(np.mean(scores))
