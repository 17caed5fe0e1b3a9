"""What each model family allows. The worker's side of a family is in `runner/worker/models/`."""

from dataclasses import dataclass
from typing import Literal

GENERIC = "generic"


@dataclass(frozen=True)
class Traits:
    step_caches: tuple[str, ...] = ()
    # The pipeline puts both guidance passes in one batch by itself.
    batches_guidance: bool = False
    # The forward pass branches on tensor values, so only its blocks can be traced or captured.
    branches_on_values: bool = False
    pads_joint_attention: bool = False
    # How cross-attention treats the text's padding. None where the text joins the video in one attention.
    cross_attention: Literal["masked", "unmasked"] | None = None
    has_wan_vae: bool = False


# `pyramid` keeps one state for both guidance passes, so it needs them in one call. VACE adds its hints between blocks,
# where the caches that skip blocks would count them twice.
TRAITS = {
    "wan": Traits(("first_block", "sea", "taylorseer"), cross_attention="unmasked", has_wan_vae=True),
    "vace": Traits(("taylorseer",), cross_attention="unmasked", has_wan_vae=True),
    "cogvideox": Traits(("first_block", "taylorseer", "pyramid"), batches_guidance=True),
    "ltx": Traits(("first_block", "taylorseer", "pyramid"), batches_guidance=True, cross_attention="masked"),
    "hunyuan": Traits(("first_block", "taylorseer"), branches_on_values=True, pads_joint_attention=True),
    GENERIC: Traits(),
}

# These decide from the activations which steps to skip. The others keep to a schedule, inside the blocks.
DATA_DEPENDENT_CACHES = ("first_block", "sea")
