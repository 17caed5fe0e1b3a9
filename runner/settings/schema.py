"""Every setting, declared once. The flags, the dashboard and the reference page are derived from this."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta

MAX_RANKS = 64
MAX_STEPS = 10_000

# The compile modes in which Inductor records CUDA graphs of its own, and the same modes without them.
GRAPHING_MODES = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
COMPILE_OPTIONS = (
    "compile_scope",
    "compile_fullgraph",
    "compile_dynamic",
    "compile_cache",
    "inductor_flags",
    "persistent_reductions",
)
DECODER_OPTIONS = ("vae_dtype", "vae_channels_last", "vae_compile", "vae_fuse", "vae_budget")
PROVIDERS = ("stock", "auto", "sdpa", "cudnn", "flex", "triton", "fa2", "fa3", "fa3_original", "fa3_fp8", "fa4", "sage")
FILE_SETTINGS = ("image", "last_image", "control_video", "control_mask")
SIZE_SETTINGS = ("memory_limit", "vae_budget")
# These may name a user's function.
CODE_SETTINGS = ("attention_provider", "plugin")

WORKLOAD = "Workload"
SOURCE = "Source"
ATTENTION = "Attention"
COMPILE = "Compile"
PARALLEL = "Parallel"
MEMORY = "Memory and precision"
MEASUREMENT = "Measurement"
EXTENSION = "Extension"


def about(group: str, text: str, names: tuple[str, ...] = (), **limits: Any) -> Meta:
    """`names` are the choices of a setting that takes other text too."""
    return Meta(description=text, extra={"group": group, "names": names}, **limits)


def is_function(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def count_ranks(ring_degree: int, ulysses_degree: int, guidance: str) -> int:
    return ring_degree * ulysses_degree * (2 if guidance == "parallel" else 1)


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A complete set of settings. Those without a default here take the model's published one."""

    model_id: Annotated[str, about(WORKLOAD, "Hub id or folder of a diffusers pipeline.", min_length=1)] = (
        "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
    )
    prompt: Annotated[str, about(WORKLOAD, "What the video shows. With random weights it seeds the embeddings.")] = (
        "A red kite climbs over a windy beach at low tide."
    )
    negative_prompt: Annotated[str, about(WORKLOAD, "What guidance steers away from.")] = ""
    height: Annotated[int, about(WORKLOAD, "Frame height in pixels.", ge=1, le=16_384)]
    width: Annotated[int, about(WORKLOAD, "Frame width in pixels.", ge=1, le=16_384)]
    num_frames: Annotated[int, about(WORKLOAD, "Frames in the video.", ge=1, le=4_000)]
    num_inference_steps: Annotated[int, about(WORKLOAD, "Denoising steps in one repeat.", ge=1, le=MAX_STEPS)]
    guidance_scale: Annotated[float, about(WORKLOAD, "Classifier-free guidance; 1 or less is off.", ge=0, le=1_000)]
    guidance_scale_2: Annotated[
        float,
        about(WORKLOAD, "Guidance of a second transformer: 3 for Wan A14B. 0 uses guidance_scale.", ge=0, le=1_000),
    ] = 0.0
    seed: Annotated[int, about(WORKLOAD, "Seed of the initial noise.", ge=0, le=2**63 - 1)] = 0
    dtype: Annotated[Literal["bfloat16", "float16", "float32"], about(WORKLOAD, "Precision of the transformer.")]
    fps: Annotated[int, about(WORKLOAD, "Frame rate of the saved video.", ge=1, le=1_000)]
    image: Annotated[str, about(WORKLOAD, "Picture that the video starts from.")] = ""
    last_image: Annotated[str, about(WORKLOAD, "Picture that the video ends on, for models that take one.")] = ""
    control_video: Annotated[str, about(WORKLOAD, "Video that steers VACE; its first frames, stretched to fit.")] = ""
    control_mask: Annotated[str, about(WORKLOAD, "Video or picture, white where VACE makes the video anew.")] = ""

    weights: Annotated[
        Literal["pretrained", "random"],
        about(SOURCE, "`random` builds the published architecture with no download: same arithmetic, noise out."),
    ] = "pretrained"
    random_encoders: Annotated[
        bool, about(SOURCE, "With random weights, build and run the text and image encoders too.")
    ] = False
    revision: Annotated[str, about(SOURCE, "Branch, tag or commit of a model on the hub.")] = ""
    weight_variant: Annotated[
        str, about(SOURCE, "Which weight files to load, such as `fp16`. Empty takes the plain ones, or the only ones.")
    ] = ""
    size: Annotated[
        Literal["auto", "full", "tiny"],
        about(SOURCE, "`tiny` runs a miniature on the CPU. `auto` is `tiny` only where there is no accelerator."),
    ] = "auto"
    device: Annotated[Literal["auto", "cuda", "xpu", "cpu"], about(SOURCE, "Kind of device to run on.")] = "auto"
    gpus: Annotated[
        tuple[Annotated[int, Meta(ge=0)], ...] | Literal["auto"],
        about(SOURCE, "Which of the visible GPUs to use, such as `2,3`. `auto` takes idle ones, and empty the first."),
    ] = ()
    memory_limit: Annotated[
        str,
        about(SOURCE, "Run as on a card of this size, such as `24GB`: no rank may hold more, its context included."),
    ] = ""
    wait_idle: Annotated[bool, about(SOURCE, "Wait until other people's jobs have left the GPUs.")] = False
    cache_dir: Annotated[str, about(SOURCE, "Folder for hub downloads. Empty uses the hub's own cache.")] = ""

    attention_provider: Annotated[
        str,
        about(
            ATTENTION,
            "Attention kernel, or your own as `file.py:function`. `stock` leaves diffusers'; `auto` takes the best.",
            names=PROVIDERS,
        ),
    ] = "stock"
    fuse_qkv: Annotated[bool, about(ATTENTION, "Project queries, keys and values in one matrix product.")] = False
    scalar_timestep: Annotated[
        bool, about(ATTENTION, "Pass one timestep a sample where the pipeline would repeat it for each token.")
    ] = False
    trim_text: Annotated[bool, about(ATTENTION, "Drop HunyuanVideo's text padding and its dense mask. Exact.")] = False
    trim_context: Annotated[
        bool, about(ATTENTION, "In cross-attention, drop LTX's padding, or merge Wan's into a weighted key. Exact.")
    ] = False
    share_first_attention: Annotated[
        bool, about(ATTENTION, "Run the first self-attention once for both batched guidance passes. Exact.")
    ] = False
    fuse_qk_norm: Annotated[bool, about(ATTENTION, "Normalise and rotate queries and keys in one Triton kernel.")] = (
        False
    )

    compile_mode: Annotated[
        Literal["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"],
        about(COMPILE, "Mode of `torch.compile`."),
    ] = "none"
    compile_scope: Annotated[
        Literal["blocks", "model"], about(COMPILE, "Compile the repeated blocks, or the whole transformer.")
    ] = "blocks"
    compile_fullgraph: Annotated[bool, about(COMPILE, "Fail on a graph break.")] = False
    compile_dynamic: Annotated[bool, about(COMPILE, "Compile for symbolic shapes, not one graph a shape.")] = False
    compile_cache: Annotated[
        Literal["warm", "cold"], about(COMPILE, "`cold` compiles in an empty cache; `warm` uses torch's usual one.")
    ] = "warm"
    inductor_flags: Annotated[bool, about(COMPILE, "Turn on a set of Inductor tuning options.")] = False
    persistent_reductions: Annotated[
        bool, about(COMPILE, "Have compiled norms keep a row of up to 8,192 values in registers, and not loop over it.")
    ] = False
    fuse_gelu: Annotated[
        bool, about(COMPILE, "Compute GELU inside the product before it, or with FP8 in the quantisation after it.")
    ] = False
    tf32: Annotated[bool, about(COMPILE, "Allow TF32 in float32 matrix products. Off leaves torch's defaults.")] = False
    cudagraph: Annotated[bool, about(COMPILE, "Capture the transformer as a CUDA graph and replay it.")] = False

    ring_degree: Annotated[int, about(PARALLEL, "Ranks that pass keys round a ring.", ge=1, le=MAX_RANKS)] = 1
    ulysses_degree: Annotated[int, about(PARALLEL, "Ranks that trade tokens for heads.", ge=1, le=MAX_RANKS)] = 1
    guidance: Annotated[
        Literal["stock", "batched", "parallel"],
        about(PARALLEL, "`batched` runs both guidance passes in one call; `parallel` on two sets of ranks."),
    ] = "stock"
    placement: Annotated[
        Literal["devices", "shared", "projected"],
        about(PARALLEL, "On one GPU, `shared` runs all ranks to check the output, and `projected` forecasts the time."),
    ] = "devices"
    link_bandwidth: Annotated[
        float, about(PARALLEL, "For a projection: GB/s that a GPU sends. The default is NVLink 4's peak.", gt=0, le=1e6)
    ] = 450.0

    offload: Annotated[
        Literal["none", "model", "block", "leaf"],
        about(MEMORY, "Keep weights on the host, and fetch them a model, a block or a layer at a time."),
    ] = "none"
    offload_stream: Annotated[bool, about(MEMORY, "Fetch the next block or layer while this one computes.")] = False
    offload_encoders: Annotated[
        bool, about(MEMORY, "Keep the text and image encoders on the host, and fetch each block as it runs. Exact.")
    ] = False
    layerwise_casting: Annotated[bool, about(MEMORY, "Store weights in FP8, and compute in `dtype`. Lossy.")] = False
    quantize: Annotated[
        Literal["none", "fp8"], about(MEMORY, "Run the blocks' linear layers in FP8, scaled row by row. Lossy.")
    ] = "none"
    step_cache: Annotated[
        Literal["none", "first_block", "sea", "taylorseer", "pyramid"],
        about(MEMORY, "One of diffusers' caches, which reuse work from earlier steps. Lossy."),
    ] = "none"
    step_cache_threshold: Annotated[
        float, about(MEMORY, "Higher skips more, for `first_block` and `sea`. 0 is diffusers' default.", ge=0, le=1_000)
    ] = 0.0
    vae_tiling: Annotated[bool, about(MEMORY, "Run the VAE on overlapping tiles.")] = False
    vae_budget: Annotated[
        str, about(MEMORY, "Memory that decoding may add, such as `10GB`. Wan's decoder runs in strips to fit. Exact.")
    ] = ""
    vae_slicing: Annotated[bool, about(MEMORY, "Run the VAE on one video of a batch at a time.")] = False
    vae_dtype: Annotated[
        Literal["stock", "float32", "float16", "bfloat16"],
        about(MEMORY, "Precision of the VAE's decoder. Going down to `bfloat16` is lossy."),
    ] = "stock"
    vae_channels_last: Annotated[bool, about(MEMORY, "Store the decoder's weights with the channels last.")] = False
    vae_compile: Annotated[bool, about(MEMORY, "Compile the whole decoder.")] = False
    vae_fuse: Annotated[
        bool, about(MEMORY, "Run Wan's decoder channels last, with Triton kernels between its convolutions.")
    ] = False

    scope: Annotated[
        Literal["pipeline", "denoise", "forward", "attention"],
        about(MEASUREMENT, "Prompt to video, prompt to latents, the transformer alone, or `diagnose-attention`."),
    ] = "pipeline"
    warmup_steps: Annotated[int, about(MEASUREMENT, "Steps of the untimed first pass.", ge=0, le=MAX_STEPS)] = 2
    repeats: Annotated[int, about(MEASUREMENT, "Timed passes.", ge=1, le=1_000)] = 3
    check: Annotated[bool, about(MEASUREMENT, "Compare the output with stock's, outside the timed repeats.")] = True
    audit: Annotated[
        Literal["sample", "all"],
        about(MEASUREMENT, "Which timed steps the check gives to the stock transformer: about five, or every one."),
    ] = "sample"
    profile: Annotated[bool, about(MEASUREMENT, "Trace the last steps, and list the top kernels.")] = False
    timeout: Annotated[
        float,
        about(MEASUREMENT, "Seconds without a word from any rank after which a run counts as hung.", gt=0, le=1e7),
    ] = 1800.0
    output_file: Annotated[str, about(MEASUREMENT, "Also save the video here, as `.mp4`.")] = ""

    plugin: Annotated[
        str, about(EXTENSION, "`file.py:function` or `module:function`, called with the pipeline on every rank.")
    ] = ""
    env: Annotated[dict[str, str], about(EXTENSION, "Environment variables for the workers, as `NAME=value`.")] = {}
    python: Annotated[
        str, about(EXTENSION, "Interpreter or virtual environment of the workers. Empty is vidbench's own.")
    ] = ""
    check_limit: Annotated[
        float,
        about(EXTENSION, "Declares your kernel or plugin lossy, up to this relative error. 0 is exact.", ge=0, lt=1),
    ] = 0.0

    @property
    def token_shares(self) -> int:
        return self.ring_degree * self.ulysses_degree

    @property
    def world_size(self) -> int:
        return count_ranks(self.ring_degree, self.ulysses_degree, self.guidance)

    @property
    def processes(self) -> int:
        """The ranks that really run."""
        return 1 if self.placement == "projected" else self.world_size

    @property
    def guided(self) -> bool:
        return self.guidance_scale > 1

    @property
    def changes_decoder(self) -> bool:
        return any(getattr(self, name) != DEFAULTS[name] for name in DECODER_OPTIONS)

    @property
    def has_own_code(self) -> bool:
        return bool(self.plugin) or is_function(self.attention_provider)

    @property
    def records_graphs(self) -> bool:
        return self.cudagraph or self.compile_mode in GRAPHING_MODES


@dataclass(frozen=True)
class Setting:
    """What is declared about one setting. `default` is None where the model supplies it."""

    name: str
    group: str
    help: str
    annotation: Any
    kind: Any
    choices: tuple[str, ...]
    default: Any


def _describe(field: msgspec.structs.FieldInfo) -> Setting:
    base, meta = get_args(field.type)
    default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    choices = get_args(base) if get_origin(base) is Literal else meta.extra["names"]
    if get_origin(base) is Union:
        base = get_args(base)[0]
    return Setting(
        name=field.name,
        group=meta.extra["group"],
        help=meta.description,
        annotation=field.type,
        kind=str if choices else get_origin(base) or base,
        choices=choices,
        default=None if default is msgspec.NODEFAULT else default,
    )


SETTINGS = {field.name: _describe(field) for field in msgspec.structs.fields(Settings)}
DEFAULTS = {name: setting.default for name, setting in SETTINGS.items() if setting.default is not None}
TECHNIQUES = [name for name, setting in SETTINGS.items() if setting.group in (ATTENTION, COMPILE, PARALLEL, MEMORY)]
