"""Settings that this model cannot honour, on any machine."""

from runner.errors import Refusal
from runner.settings.catalogue import Model
from runner.settings.families import GENERIC, TRAITS
from runner.settings.media import read_frames, read_image
from runner.settings.schema import DEFAULTS, GRAPHING_MODES, Settings
from runner.settings.strips import count_strips
from runner.settings.values import as_text

_NEED_A_FAMILY = (
    "weights",
    "attention_provider",
    "fuse_qkv",
    "scalar_timestep",
    "trim_text",
    "trim_context",
    "share_first_attention",
    "fuse_qk_norm",
    "fuse_gelu",
    "vae_fuse",
    "vae_budget",
    "cudagraph",
    "ring_degree",
    "ulysses_degree",
    "guidance",
    "step_cache",
)


def check_model_rules(settings: Settings, model: Model) -> None:
    if model.family == GENERIC:
        _check_unknown_family(settings, model)
    _check_shape(settings, model)
    _check_layout(settings, model)
    _check_techniques(settings, model)
    _check_second_transformer(settings, model)
    _check_image(settings, model)
    _check_last_image(settings, model)
    _check_control(settings, model)


def _check_unknown_family(settings: Settings, model: Model) -> None:
    pipeline = model.pipeline.class_name
    for name in _NEED_A_FAMILY:
        if getattr(settings, name) != DEFAULTS[name]:
            raise Refusal(
                f"{name} = {as_text(getattr(settings, name))} needs a known model family, and {pipeline} has none. "
                f"Use --{name} {as_text(DEFAULTS[name])}. Compiling, offload, casting, FP8, tiling and plugins work."
            )
    takes = {*(model.arguments or ()), *(["guidance_scale"] if "guider" in model.components else [])}
    for name in ("prompt", "negative_prompt", "guidance_scale"):
        if name not in takes and getattr(settings, name) != (DEFAULTS | model.defaults)[name]:
            raise Refusal(f"{pipeline} takes no {name}. Leave it out, or start from a preset that does not set it.")


def _check_shape(settings: Settings, model: Model) -> None:
    rule = model.shape_rule
    for name, multiple, offset in (
        ("num_frames", rule.frames_multiple, 1),
        ("height", rule.pixels_multiple, 0),
        ("width", rule.pixels_multiple, 0),
    ):
        value = getattr(settings, name)
        below = value - (value - offset) % multiple
        if below != value:
            form = f"{offset} more than a multiple of {multiple}" if offset else f"a multiple of {multiple}"
            options = " or ".join(str(option) for option in (below, below + multiple) if option > 0)
            raise Refusal(f"{model.title} needs {name} to be {form}, and {value} is not. Use {options}.")


def _check_layout(settings: Settings, model: Model) -> None:
    ranks = settings.token_shares
    if ranks == 1:
        return
    if settings.ulysses_degree > model.heads:
        raise Refusal(
            f"Ulysses gives each rank at least one head, and this model has {model.heads}. "
            f"Use a ulysses_degree of {model.heads} or less, and ring_degree for the rest."
        )
    tokens = model.video_tokens(settings.num_frames, settings.height, settings.width)
    if tokens < ranks:
        raise Refusal(f"This shape has {tokens} tokens, too few for {ranks} ranks. Use a larger shape or fewer ranks.")


def _check_techniques(settings: Settings, model: Model) -> None:
    traits = TRAITS[model.family]
    if traits.branches_on_values and (settings.compile_scope == "model" or settings.cudagraph):
        raise Refusal(
            f"{model.title} branches on tensor values, so its whole forward pass can be neither compiled nor "
            "captured. Use --compile_scope blocks --cudagraph false."
        )
    if traits.branches_on_values and settings.compile_mode in GRAPHING_MODES:
        raise Refusal(
            f"{model.title} cannot run under CUDA graphs, which compile_mode {settings.compile_mode} records. "
            f"Use --compile_mode {GRAPHING_MODES[settings.compile_mode]}."
        )
    if settings.trim_text and not traits.pads_joint_attention:
        raise Refusal(f"{model.title} has no masked padding in its self-attention to trim. Use --trim_text false.")
    if settings.vae_fuse and not traits.has_wan_vae:
        raise Refusal(f"vae_fuse is for Wan's VAE, and {model.title} has another. Use --vae_fuse false --vae_compile.")
    if settings.vae_budget:
        if not traits.has_wan_vae:
            raise Refusal(
                f"vae_budget is for Wan's VAE, and {model.title} has another. Use --vae_budget 0, with --offload "
                "model, which clears the card for decoding, or with --vae_tiling."
            )
        shape = settings.num_frames, settings.height, settings.width
        count_strips(model.components["vae"].config, shape, model.decoder_dtype(settings), settings.vae_budget)
    # SeaCache reads the noisy latents from the transformer's input, where an image's would be mixed in.
    caches = [cache for cache in traits.step_caches if cache != "sea" or not model.uses_image(settings)]
    if settings.step_cache not in ("none", *caches):
        raise Refusal(
            f"step_cache {settings.step_cache} does not work here on {model.title}. Use {' or '.join(caches)}."
        )


def _check_second_transformer(settings: Settings, model: Model) -> None:
    if "transformer_2" not in model.components:
        if settings.guidance_scale_2:
            raise Refusal(f"guidance_scale_2 is for a second transformer, and {model.title} has one. Leave it out.")
    elif settings.warmup_steps == 1 and model.has_two_transformers:
        raise Refusal(f"{model.title} has two transformers, and one step warms up only one. Use --warmup_steps 2.")


def _check_image(settings: Settings, model: Model) -> None:
    if not settings.image:
        if model.image == "required" and _needs_real_pictures(settings, model):
            raise Refusal(f"{model.title} starts from a picture. Add --image FILE, or use --weights random.")
        return
    if model.image == "none":
        raise Refusal(f"{model.title} takes no image. Leave it out, or use the preset wan_i2v.")
    if settings.scalar_timestep and model.pipeline.config.get("expand_timesteps"):
        raise Refusal(
            "With an image, the first frame's tokens have a timestep of their own. Add --scalar_timestep false."
        )
    read_image(settings.image)


def _check_last_image(settings: Settings, model: Model) -> None:
    if not settings.last_image:
        if model.last_image == "required" and _needs_real_pictures(settings, model):
            raise Refusal(f"{model.title} goes from one picture to another. Add --last_image FILE.")
        return
    if model.last_image == "none":
        raise Refusal(f"{model.title} takes no last_image. Leave it out, or use a first-and-last-frame checkpoint.")
    if not model.uses_image(settings):
        raise Refusal("last_image needs a picture to start from too. Add --image FILE.")
    if settings.num_frames == 1:
        raise Refusal("A video of one frame cannot end on another picture. Use more frames.")
    read_image(settings.last_image)


def _needs_real_pictures(settings: Settings, model: Model) -> bool:
    return settings.weights == "pretrained" and not model.makes_up_inputs(settings)


def _check_control(settings: Settings, model: Model) -> None:
    files = list(filter(None, (settings.control_video, settings.control_mask)))
    if files and not model.control:
        raise Refusal(f"{model.title} takes no control video or mask. Leave them out, or use the preset vace_stock.")
    if settings.control_mask and not settings.control_video:
        raise Refusal("control_mask says which parts of a video to make anew. Add --control_video FILE.")
    for path in files:
        read_frames(path, settings.num_frames, (1, 1))
