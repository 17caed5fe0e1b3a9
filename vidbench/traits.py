"""What is known of a model family and of its tokens, as plain data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

GENERIC = "generic"


@dataclass(frozen=True)
class Traits:
    """What the techniques' rules ask about a family."""

    step_caches: tuple[str, ...] = ()
    # The pipeline puts both guidance passes in one batch by itself.
    batches_guidance: bool = False
    # The forward pass branches on tensor values, so only its blocks can be traced or captured.
    branches_on_values: bool = False
    pads_joint_attention: bool = False
    # How cross-attention treats the text's padding. None where the text joins the video in one attention.
    cross_attention: Literal["masked", "unmasked"] | None = None
    has_wan_vae: bool = False
    # The frame rate goes into the model, and not only into the saved file.
    reads_fps: bool = False
    # The values of `guidance` that it takes beside `stock`.
    guidance_modes: tuple[str, ...] = ("batched", "parallel")
    # A step is one update of one scheduler, at any timestep, and only a picture or the frames go through the VAE.
    plain_loop: bool = False
    # Its tokens can be shared out over ranks.
    splits_tokens: bool = False
    one_video_a_call: bool = False
    # A step has a pass that skips one block's attention.
    perturbs_a_pass: bool = False
    # Its transformer embeds a timestep for each token.
    embeds_each_timestep: bool = False
    encodes_a_blank_clip: bool = False
    # Its blocks get other shapes in the first step than in the others.
    first_step_differs: bool = False
    # It makes this many steps fewer than it is asked for.
    steps_short: int = 0
    # The settings that have nothing to work on in it.
    lacks: tuple[str, ...] = ()


class Stream(msgspec.Struct, frozen=True):
    """Text or image tokens. `valid` is the number that attention may see, for each sample."""

    name: str
    padded: int
    valid: list[int]


class VideoLayout(NamedTuple):
    """The video's tokens in self-attention. Any text or sound follows them, unless the video `comes_last`."""

    frames: int
    rows: int
    columns: int
    comes_last: bool = False

    @property
    def tokens(self) -> int:
        return self.frames * self.rows * self.columns
