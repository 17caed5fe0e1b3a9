"""Small but real pipelines, with their encoders, built and run with diffusers alone."""

import string

import diffusers
import numpy as np
import torch
import transformers
from diffusers.utils import load_image, load_video
from PIL import Image

from vidbench.settings.catalogue import catalogue

TEXT_WIDTH = 16

# With 5 heads, and 45 tokens in every family, neither divides by 2 or 4.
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
HEADS = {"num_attention_heads": 5, "attention_head_dim": 16, "num_layers": 2}


def workload_of(name, folder):
    """The settings for the checkpoint `name`, which was saved to `folder`."""
    return WORKLOAD | {
        "ltx": {"num_frames": 17, "height": 96, "width": 160},
        "i2v": {"image": str(folder / "picture.png")},
        "flf": {"image": str(folder / "picture.png"), "last_image": str(folder / "last.png")},
        "second": {"guidance_scale_2": 3.0},
        "vace": {"control_video": str(folder / "control.gif"), "control_mask": str(folder / "mask.gif")},
        "a14b": {"guidance_scale_2": 3.0},
        "mochi": {"num_frames": 7},
    }.get(name, {})


def _tokenizer(**options):
    letters = ((letter, -1.0) for letter in "▁" + string.ascii_lowercase)
    return transformers.T5Tokenizer(
        vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *letters], extra_ids=0, **options
    )


def _t5(model_class=transformers.T5EncoderModel):
    sizes = {"vocab_size": 32, "d_model": TEXT_WIDTH, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return model_class(model_class.config_class(**sizes))


def _sharpen(transformer):
    """With default weights attention is nearly uniform, and a wrong shard would go unnoticed."""
    for name, parameter in transformer.named_parameters():
        if name.endswith(("norm_q.weight", "norm_k.weight", "norm_added_q.weight", "norm_added_k.weight")):
            parameter.data *= 2
    return transformer


def _miniature(family, name):
    part = next(model for model in catalogue().values() if model.family == family).miniature().components[name]
    return getattr(diffusers, part.class_name).from_config(part.config)


def _wan_transformer(model_class=diffusers.WanTransformer3DModel, **changes):
    return _sharpen(model_class(**HEADS, text_dim=TEXT_WIDTH, freq_dim=16, ffn_dim=32, rope_max_seq_len=32, **changes))


def _wan_parts():
    return {
        "tokenizer": _tokenizer(),
        "text_encoder": _t5(transformers.UMT5EncoderModel),
        "vae": diffusers.AutoencoderKLWan(base_dim=4, num_res_blocks=1),
        "scheduler": diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=12.0
        ),
    }


def _i2v(**changes):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    return diffusers.WanImageToVideoPipeline(
        **_wan_parts(),
        transformer=_wan_transformer(in_channels=36, image_dim=8, added_kv_proj_dim=80, **changes),
        image_encoder=transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**sizes, image_size=32, patch_size=8)),
        image_processor=transformers.CLIPImageProcessor(size=32, crop_size=32),
    )


def _t5_pipeline(pipeline_class, family, transformer):
    parts = {name: _miniature(family, name) for name in ("vae", "scheduler")}
    return pipeline_class(**parts, tokenizer=_tokenizer(), text_encoder=_t5(), transformer=_sharpen(transformer))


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
        **{name: _miniature("hunyuan", name) for name in ("vae", "scheduler", "guider")},
        # The pipeline drops the first 108 tokens, which it takes for its template.
        tokenizer=_tokenizer(chat_template="{{ 'x' * 110 }}{{ messages[-1]['content'] }}"),
        text_encoder=transformers.Qwen2_5_VLTextModel(qwen),
        tokenizer_2=_tokenizer(),
        text_encoder_2=_t5(),
        transformer=_sharpen(
            diffusers.HunyuanVideo15Transformer3DModel(
                **HEADS, **widths, num_refiner_layers=1, rope_axes_dim=(4, 6, 6), mlp_ratio=1.0
            )
        ),
    )


def _mochi():
    """A pipeline of no family that vidbench knows."""
    return diffusers.MochiPipeline(
        tokenizer=_tokenizer(),
        text_encoder=_t5(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=diffusers.MochiTransformer3DModel(
            **HEADS | {"num_attention_heads": 6, "attention_head_dim": 8},
            pooled_projection_dim=48,
            text_embed_dim=TEXT_WIDTH,
            time_embed_dim=4,
        ),
        vae=diffusers.AutoencoderKLMochi(
            encoder_block_out_channels=(32,) * 4, decoder_block_out_channels=(32,) * 4, layers_per_block=(1,) * 5
        ),
    )


BUILDERS = {
    "wan": lambda: diffusers.WanPipeline(**_wan_parts(), transformer=_wan_transformer(), expand_timesteps=True),
    "a14b": lambda: diffusers.WanPipeline(
        **_wan_parts(), transformer=_wan_transformer(), transformer_2=_wan_transformer(), boundary_ratio=0.875
    ),
    "second": lambda: diffusers.WanPipeline(**_wan_parts(), transformer_2=_wan_transformer(), boundary_ratio=1.0),
    "i2v": _i2v,
    "flf": lambda: _i2v(pos_embed_seq_len=2 * 17),
    "vace": lambda: diffusers.WanVACEPipeline(
        **_wan_parts(), transformer=_wan_transformer(diffusers.WanVACETransformer3DModel, vace_layers=[0, 1])
    ),
    "cogvideox": _cogvideox,
    "cogvideox_rope": lambda: _cogvideox(use_rotary_positional_embeddings=True),
    "ltx": _ltx,
    "hunyuan": _hunyuan,
    "mochi": _mochi,
    "skyreels": lambda: diffusers.SkyReelsV2Pipeline(
        **_wan_parts(), transformer=_wan_transformer(diffusers.SkyReelsV2Transformer3DModel)
    ),
}


def save_checkpoint(name, folder):
    torch.manual_seed(0)
    if name == "variant":
        BUILDERS["wan"]().save_pretrained(folder, variant="fp16", max_shard_size="500KB")
    else:
        BUILDERS[name]().save_pretrained(folder)
    pixels = np.random.default_rng(0).integers(0, 256, (9, 48, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels[0]).save(folder / "picture.png")
    Image.fromarray(pixels[-1]).save(folder / "last.png")
    for file, frames in (("control.gif", pixels), ("mask.gif", (pixels[..., 0] > 127) * np.uint8(255))):
        first, *others = map(Image.fromarray, frames)
        first.save(folder / file, save_all=True, append_images=others)


def load(folder, pipeline_class=diffusers.DiffusionPipeline, dtype=torch.float32):
    pipeline = pipeline_class.from_pretrained(folder, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def request_of(pipeline, folder, output_type="latent", **changes):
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
    return pipeline(**arguments, generator=generator, output_type=output_type).frames.float().cpu().numpy()


def plain_diffusers(folder, device="cpu", output_type="latent", dtype=torch.float32, **changes):
    has_image = "image" in workload_of(folder.name, folder) | changes
    pipeline = load(folder, diffusers.WanImageToVideoPipeline if has_image else diffusers.DiffusionPipeline, dtype)
    return request_of(pipeline.to(device), folder, output_type, **changes)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
