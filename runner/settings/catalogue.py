"""The models whose published architecture ships with vidbench."""

from functools import cache
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from runner.home import SHIPPED_PRESETS
from runner.settings.families import GENERIC
from runner.settings.schema import Settings


class Component(msgspec.Struct, frozen=True):
    """A diffusers class and the arguments that build it."""

    class_name: str
    config: dict[str, Any]
    parameters: int | None = None


class ShapeRule(msgspec.Struct, frozen=True):
    """Pipelines round other shapes with little or no notice, so preflight refuses them."""

    frames_multiple: int
    pixels_multiple: int
    pixels_per_token: int
    frames_per_token: int


class Miniature(msgspec.Struct, frozen=True):
    settings: dict[str, Any]
    configs: dict[str, dict[str, Any]]


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """What preflight and the worker know about a pipeline before loading it."""

    model_id: str
    title: str
    family: str
    pipeline: Component
    components: dict[str, Component]
    defaults: dict[str, Any]
    shape_rule: ShapeRule
    text_tokens: int
    tiny: Miniature
    vae_in_float32: bool = False
    image: Literal["none", "optional", "required"] = "none"
    control: bool = False
    in_catalogue: bool = True
    # For a pipeline of no known family: the settings that its call takes, each with its name there.
    arguments: dict[str, str] | None = None

    def uses_image(self, settings: Settings) -> bool:
        return bool(settings.image) or self.image == "required"

    def makes_up_inputs(self, settings: Settings) -> bool:
        """Whether the text and image encoders are left out, and their output is synthetic."""
        return settings.weights == "random" or (settings.scope in ("forward", "attention") and self.family != GENERIC)

    def vae_dtype(self, settings: Settings) -> str:
        """The precision in which stock diffusers runs the VAE."""
        return "float32" if self.vae_in_float32 else settings.dtype

    @property
    def heads(self) -> int:
        return int(self.components["transformer"].config["num_attention_heads"])

    @property
    def head_size(self) -> int | None:
        known = self.components.get("transformer")
        return known.config.get("attention_head_dim") if known else None

    def video_tokens(self, num_frames: int, height: int, width: int) -> int:
        rule = self.shape_rule
        latent_frames = (num_frames - 1) // rule.frames_per_token + 1
        return latent_frames * (height // rule.pixels_per_token) * (width // rule.pixels_per_token)

    def miniature(self) -> "Model":
        components = {
            name: Component(part.class_name, part.config | self.tiny.configs.get(name, {}))
            for name, part in self.components.items()
        }
        return replace(self, components=components)


@cache
def catalogue() -> dict[str, Model]:
    """The shipped models, by hub id in lower case: the hub ignores case too."""
    files = sorted((SHIPPED_PRESETS / "models").glob("*.json"))
    models = [msgspec.json.decode(path.read_bytes(), type=Model) for path in files]
    return {model.model_id.lower(): model for model in models}
