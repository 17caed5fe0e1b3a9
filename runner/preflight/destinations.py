"""Whether what the runs will write fits the disk, and replaces nothing of the user's."""

import filecmp
import shutil
from collections.abc import Sequence
from pathlib import Path

from runner.preflight.plan import Plan
from runner.user_files import check_path
from runner.video_files import SAMPLED_FRAMES, VIDEO_FILE, has_our_mark, keeps_all_frames
from vidbench.errors import Refusal
from vidbench.home import runs_folder
from vidbench.settings.sizes import size_text

# For each pixel of a frame. Wan's float32 latents take 0.19 to 0.25.
_FRAME_BYTES, _LATENT_BYTES = 3, 0.25


def check_videos_paths(plans: Sequence[Plan], force: bool) -> None:
    for path in {plan.actual.output_file for plan in plans} - {""}:
        check_path(Path(path), _is_a_runs_video, force)


def check_disk(plans: Sequence[Plan]) -> None:
    folder = next(folder for folder in (runs_folder(), *runs_folder().parents) if folder.exists())
    if (needed := sum(map(bytes_written, plans))) > (free := shutil.disk_usage(folder).free):
        subject = "This run" if len(plans) == 1 else f"These {len(plans)} runs"
        raise Refusal(
            f"{subject} would write {size_text(needed)} of frames and latents, and the disk of {folder} has "
            f"{size_text(free)} free. Run `python -m runner prune`, move VIDBENCH_HOME, or make fewer videos."
        )


def bytes_written(plan: Plan) -> int:
    settings, requests = plan.actual, len(plan.requests)
    if not plan.kind.makes_the_videos or plan.nodes.rank:
        return 0
    frames = min(settings.num_frames, SAMPLED_FRAMES) if settings.scope == "pipeline" else 0
    if frames and settings.num_frames > SAMPLED_FRAMES and keeps_all_frames(settings):
        frames += settings.num_frames
    videos = (2 * requests + 1 if settings.yardsticks else requests) * settings.batch_size
    return int(
        videos * settings.height * settings.width * (frames * _FRAME_BYTES + settings.num_frames * _LATENT_BYTES)
    )


def _is_a_runs_video(path: Path) -> bool:
    """One of an earlier release has no mark, but its run has the same file."""
    copies = (one for one in runs_folder().glob(f"*/{VIDEO_FILE}") if filecmp.cmp(one, path, shallow=False))
    return path.parent.parent != runs_folder().resolve() and (has_our_mark(path) or any(copies))
