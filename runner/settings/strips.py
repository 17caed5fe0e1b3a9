"""Into how many strips Wan's decoder must cut a video to stay within `vae_budget`."""

import math
from typing import Any

from runner.errors import Refusal
from runner.settings.sizes import size_in_bytes, size_text

# At its peak the decoder holds this many frames of its last stage, its caches included. Wan 2.2's needs up to 97.
_FRAMES_HELD = 100
# Each stage sees a few columns beyond its strip. The large, late stages see about this many latent ones.
_MARGIN_COLUMNS = 4
# The float32 video exists twice while frames are appended, and up to four times while the pipeline rescales it.
_COPIES_WHILE_DECODING, _COPIES_AT_THE_END = 2, 4


def count_strips(vae: dict[str, Any], shape: tuple[int, int, int], decoder_dtype: str, budget: str) -> int:
    """`vae` is its configuration, and `shape` the video's frames, height and width."""
    _, height, width = shape
    columns = width // (vae.get("scale_factor_spatial") or 8)
    channels, patch = vae.get("decoder_base_dim") or vae["base_dim"], vae.get("patch_size") or 1
    whole = _FRAMES_HELD * height * width / patch**2 * channels * (4 if decoder_dtype == "float32" else 2)
    video = math.prod(shape) * 3 * 4

    def needed(strips: int) -> float:
        share = min(1 / strips + _MARGIN_COLUMNS / columns, 1)
        return max(whole * share + _COPIES_WHILE_DECODING * video, _COPIES_AT_THE_END * video)

    if fitting := [strips for strips in range(1, columns + 1) if needed(strips) <= size_in_bytes(budget)]:
        return fitting[0]
    raise Refusal(
        f"Decoding this video takes at least {size_text(needed(columns))}, and vae_budget is {budget}. "
        "Raise it, or use fewer frames or pixels."
    )
