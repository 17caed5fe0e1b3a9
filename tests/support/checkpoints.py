"""Small but real pipelines, with their encoders, built and run with diffusers alone."""

import diffusers
import numpy as np
import torch
import transformers
from diffusers.utils import load_image, load_video
from PIL import Image

from tests.support import zoo
from tests.support.parts import (
    HEADS,
    TEXT_WIDTH,
    clip_vision,
    miniature_parts,
    save_modular,
    sharpen,
    t5,
    tokenizer,
    wan_parts,
    wan_transformer,
)
from tests.support.recipe_files import save_recipe_files

WORKLOAD = {
    "prompt": 'a fox runs across deep snow, past a sign that says "north"',
    "negative_prompt": "blurry",
    "num_frames": 9,
    "height": 48,
    "width": 80,
    "num_inference_steps": 3,
    "guidance_scale": 5.0,
    "seed": 7,
}


def workload_of(name, folder):
    """The settings for the checkpoint `name`, which was saved to `folder`."""
    if name == "h3":
        unguided = {
            name: value for name, value in WORKLOAD.items() if name not in ("guidance_scale", "negative_prompt")
        }
        return unguided | {"num_frames": 124, "height": 32, "width": 32, "num_inference_steps": 4}
    perturbed = {"spatio_temporal_guidance_blocks": [1], "max_sequence_length": 128}
    return WORKLOAD | {
        "ltx2": {"num_frames": 17, "height": 96, "width": 160, "pipeline_args": perturbed},
        "plainltx": {"num_frames": 17, "height": 96, "width": 160},
        "cosmos3": {"height": 96, "width": 160},
        "hunyuan1": {"pipeline_args": {"prompt_template": {"template": "{}", "crop_start": 0}}},
        "helios": {"num_frames": 66, "height": 64, "width": 64, "num_inference_steps": 2},
        "kandinsky6": {"pipeline_args": {"max_sequence_length": 512}},
        "ltx": {"num_frames": 17, "height": 96, "width": 160},
        "i2v": {"image": str(folder / "picture.png")},
        "flf": {"image": str(folder / "picture.png"), "last_image": str(folder / "last.png")},
        "second": {"guidance_scale_2": 3.0},
        "vace": {"control_video": str(folder / "control.gif"), "control_mask": str(folder / "mask.gif")},
        "a14b": {"guidance_scale_2": 3.0},
        "mochi": {"num_frames": 7},
    }.get(name, {})


def _i2v(**changes):
    transformer = wan_transformer(in_channels=36, image_dim=8, added_kv_proj_dim=80, **changes)
    return diffusers.WanImageToVideoPipeline(**wan_parts(), transformer=transformer, **clip_vision())


def _t5_pipeline(pipeline_class, family, transformer):
    parts = miniature_parts(family, "vae", "scheduler")
    return pipeline_class(**parts, tokenizer=tokenizer(), text_encoder=t5(), transformer=sharpen(transformer))


def _cogvideox(**changes):
    shape = {"sample_frames": 9, "sample_height": 6, "sample_width": 10}
    transformer = diffusers.CogVideoXTransformer3DModel(
        **HEADS, **shape, text_embed_dim=TEXT_WIDTH, time_embed_dim=16, **changes
    )
    return _t5_pipeline(diffusers.CogVideoXPipeline, "cogvideox", transformer)


def _ltx():
    transformer = diffusers.LTXVideoTransformer3DModel(**HEADS, cross_attention_dim=80, caption_channels=TEXT_WIDTH)
    return _t5_pipeline(diffusers.LTXConditionPipeline, "ltx", transformer)


def _hunyuan():
    widths = dict.fromkeys(("text_embed_dim", "text_embed_2_dim", "image_embed_dim"), TEXT_WIDTH)
    qwen = transformers.Qwen2_5_VLTextConfig(
        **{"vocab_size": 32, "hidden_size": TEXT_WIDTH, "intermediate_size": 16, "num_hidden_layers": 3},
        **{"num_attention_heads": 1, "num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 1},
        rope_parameters={"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]},
    )
    return diffusers.HunyuanVideo15Pipeline(
        **miniature_parts("hunyuan", "vae", "scheduler", "guider"),
        # The pipeline drops the first 108 tokens, which it takes for its template.
        tokenizer=tokenizer(chat_template="{{ 'x' * 110 }}{{ messages[-1]['content'] }}"),
        text_encoder=transformers.Qwen2_5_VLTextModel(qwen),
        tokenizer_2=tokenizer(),
        text_encoder_2=t5(),
        transformer=sharpen(
            diffusers.HunyuanVideo15Transformer3DModel(
                **HEADS, **widths, num_refiner_layers=1, rope_axes_dim=(4, 6, 6), mlp_ratio=1.0
            )
        ),
    )


BUILDERS = {
    "wan": lambda: diffusers.WanPipeline(**wan_parts(), transformer=wan_transformer(), expand_timesteps=True),
    "a14b": lambda: diffusers.WanPipeline(
        **wan_parts(), transformer=wan_transformer(), transformer_2=wan_transformer(), boundary_ratio=0.875
    ),
    # GGUF packs 32 values at a time, so its width must divide by that.
    "recipes": lambda: diffusers.WanPipeline(
        **wan_parts(),
        **{name: wan_transformer(num_attention_heads=4) for name in ("transformer", "transformer_2")},
        boundary_ratio=0.875,
    ),
    "second": lambda: diffusers.WanPipeline(**wan_parts(), transformer_2=wan_transformer(), boundary_ratio=1.0),
    "i2v": _i2v,
    "flf": lambda: _i2v(pos_embed_seq_len=2 * 17),
    "vace": lambda: diffusers.WanVACEPipeline(
        **wan_parts(), transformer=wan_transformer(diffusers.WanVACETransformer3DModel, vace_layers=[0, 1])
    ),
    "cogvideox": _cogvideox,
    "cogvideox_rope": lambda: _cogvideox(use_rotary_positional_embeddings=True),
    "ltx": _ltx,
    "hunyuan": _hunyuan,
    "ltx2": lambda: diffusers.LTX2Pipeline(**miniature_parts("ltx2")),
    "cosmos3": lambda: diffusers.Cosmos3OmniPipeline(**miniature_parts("cosmos3")),
    "hunyuan1": lambda: diffusers.HunyuanVideoPipeline(**miniature_parts("hunyuan1")),
    "skyreels": lambda: diffusers.SkyReelsV2Pipeline(
        **wan_parts(), transformer=wan_transformer(diffusers.SkyReelsV2Transformer3DModel)
    ),
}


# Pipelines of no family that vidbench knows.
STRANGERS = {
    "mochi": "MochiPipeline",
    "helios": "HeliosPipeline",
    "kandinsky6": "Kandinsky6TI2VAPipeline",
    "plainltx": "LTXPipeline",
    "modularwan": "WanModularPipeline",
}


def save_checkpoint(name, folder):
    torch.manual_seed(0)
    if name == "variant":
        BUILDERS["wan"]().save_pretrained(folder, variant="fp16", max_shard_size="500KB")
    elif name == "h3":
        save_modular(diffusers.MiniMaxH3ModularPipeline, miniature_parts("h3"), folder)
    elif name in STRANGERS:
        zoo.save_miniature(STRANGERS[name], folder)
    else:
        BUILDERS[name]().save_pretrained(folder)
    if name == "recipes":
        save_recipe_files(diffusers.WanTransformer3DModel.from_pretrained(folder / "transformer"), folder)
    save_pictures(folder)


def save_pictures(folder):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 48, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels[0]).save(folder / "picture.png")
    Image.fromarray(pixels[-1]).save(folder / "last.png")
    for file, frames in (("control.gif", pixels), ("mask.gif", (pixels[..., 0] > 127) * np.uint8(255))):
        first, *others = map(Image.fromarray, frames)
        first.save(folder / file, save_all=True, append_images=others)


def load(folder, pipeline_class=diffusers.DiffusionPipeline, dtype=torch.float32):
    if (folder / "modular_model_index.json").exists():
        pipeline = diffusers.ModularPipeline.from_pretrained(folder)
        pipeline.load_components(dtype=dtype)
    else:
        pipeline = pipeline_class.from_pretrained(folder, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def request_of(pipeline, folder, output_type="latent", field=None, **changes):
    """What the pipeline makes of the checkpoint's workload, with these changes."""
    arguments = workload_of(folder.name, folder) | changes
    arguments |= {name: load_image(arguments[name]) for name in ("image", "last_image") if arguments.get(name)}
    for name in ("video", "mask"):
        if path := arguments.pop(f"control_{name}", None):
            arguments[name] = [frame.convert("RGB") for frame in load_video(path)]
    if hasattr(pipeline, "guider"):
        guider = arguments.pop("guider", diffusers.ClassifierFreeGuidance)
        pipeline.guider = guider(arguments.pop("guidance_scale"))
    generator = torch.Generator("cpu").manual_seed(arguments.pop("seed"))
    arguments |= arguments.pop("pipeline_args", {})
    if isinstance(pipeline, diffusers.ModularPipeline):
        made = pipeline(
            **arguments,
            generator=generator,
            output_type="pt",
            output="latents" if output_type == "latent" else field or "videos",
        )
    else:
        made = pipeline(**arguments, generator=generator, output_type=output_type)[field or 0]
    return made.float().cpu().numpy()


def plain_diffusers(folder, device="cpu", output_type="latent", dtype=torch.float32, **changes):
    has_image = "image" in workload_of(folder.name, folder) | changes
    pipeline = load(folder, diffusers.WanImageToVideoPipeline if has_image else diffusers.DiffusionPipeline, dtype)
    return request_of(pipeline.to(device), folder, output_type, **changes)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
