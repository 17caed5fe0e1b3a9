"""Miniatures of diffusers' video pipelines for which vidbench has no code, saved as their publishers save theirs."""

import inspect
import json

import diffusers as d
import torch
import transformers as t

from tests.support.parts import (
    HEADS,
    TEXT_WIDTH,
    clip_vision,
    miniature_parts,
    save_modular,
    t5,
    tokenizer,
    wan_parts,
    wan_transformer,
)

SHAPE = {"num_frames": 9, "height": 32, "width": 48, "num_inference_steps": 3}
_LANGUAGE_MODEL = {"vocab_size": 32, "hidden_size": TEXT_WIDTH, "intermediate_size": 16, "num_hidden_layers": 3}
_LANGUAGE_MODEL |= {"num_attention_heads": 1, "num_key_value_heads": 1, "bos_token_id": 1, "eos_token_id": 1}
_SMALL_VAE = {"block_out_channels": (8,) * 4, "layers_per_block": 1, "norm_num_groups": 4}


def _text(encoder=None, **options):
    return {"tokenizer": tokenizer(**options), "text_encoder": encoder or t5()}


def _flow():
    return {"scheduler": d.FlowMatchEulerDiscreteScheduler()}


def _qwen(model_class=t.Qwen2_5_VLTextModel):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    return model_class(model_class.config_class(**_LANGUAGE_MODEL, rope_parameters=rope))


def _clip_text():
    config = {name: value for name, value in _LANGUAGE_MODEL.items() if name != "num_key_value_heads"}
    return t.CLIPTextModel(t.CLIPTextConfig(**config))


def _image_vae():
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    return d.AutoencoderKL(**_SMALL_VAE, **blocks)


def _like_wan(name, transformer_class, **changes):
    if "Image" in name or name.startswith("Chrono"):
        changes |= {"in_channels": 36, "image_dim": 8, "added_kv_proj_dim": 80} if "Forcing" not in name else {}
    return wan_parts() | clip_vision() | {"transformer": wan_transformer(transformer_class, **changes)}


def _wan(name):
    parts = _like_wan(name, d.WanTransformer3DModel)
    if not name.startswith("Wan22"):
        return parts
    if "Vace" in name:
        return None
    return parts | {
        one: wan_transformer(in_channels=36 if "Image" in name else 16) for one in ("transformer", "transformer_2")
    }


def _anyflow(name):
    changes = {"chunk_partition": (1, 2)} if "FAR" in name else {}
    transformer = wan_transformer(getattr(d, name.replace("Pipeline", "Transformer3DModel")), **changes)
    return wan_parts() | {"transformer": transformer, "scheduler": d.FlowMapEulerDiscreteScheduler()}


def _helios(name):
    sizes = HEADS | {"text_dim": TEXT_WIDTH, "freq_dim": 16, "ffn_dim": 32, "rope_dim": (4, 6, 6)}
    stages = {} if "Pyramid" in name else {"stages": 1, "stage_range": [0, 1]}
    scheduler = (d.HeliosDMDScheduler if "Distilled" in name else d.HeliosScheduler)(
        **stages, use_dynamic_shifting=True
    )
    return wan_parts() | {"transformer": d.HeliosTransformer3DModel(**sizes), "scheduler": scheduler}


def _allegro(name):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "num_layers": 2, "cross_attention_dim": 48}
    transformer = d.AllegroTransformer3DModel(**sizes, caption_channels=TEXT_WIDTH)
    vae = d.AutoencoderKLAllegro(**_SMALL_VAE, sample_size=32)
    return _text() | {"transformer": transformer, "vae": vae, "scheduler": d.EulerAncestralDiscreteScheduler()}


def _latte(name):
    sizes = HEADS | {"in_channels": 4, "out_channels": 8, "cross_attention_dim": 80, "sample_size": 4, "patch_size": 2}
    kinds = {"norm_type": "ada_norm_single", "activation_fn": "gelu-approximate", "norm_elementwise_affine": False}
    transformer = d.LatteTransformer3DModel(**sizes, **kinds, caption_channels=TEXT_WIDTH, video_length=9)
    scheduler = d.DDIMScheduler(clip_sample=False)
    return _text() | {"transformer": transformer, "vae": _image_vae(), "scheduler": scheduler}


def _sana(name):
    cross = {"num_cross_attention_heads": 5, "cross_attention_head_dim": 16, "cross_attention_dim": 80}
    transformer = d.SanaVideoTransformer3DModel(**HEADS, **cross, caption_channels=TEXT_WIDTH, rope_max_seq_len=64)
    encoder = t.Gemma2Model(t.Gemma2Config(**_LANGUAGE_MODEL, head_dim=16))
    return wan_parts() | _text(encoder) | _flow() | {"transformer": transformer}


def _easyanimate(name):
    channels = {"in_channels": 33 if "Inpaint" in name else 48 if "Control" in name else 16, "out_channels": 16}
    sizes = HEADS | channels | {"patch_size": 2, "mmdit_layers": 1, "time_embed_dim": 16, "text_embed_dim": TEXT_WIDTH}
    parts = {"transformer": d.EasyAnimateTransformer3DModel(**sizes), "vae": d.AutoencoderKLMagvit(**_SMALL_VAE)}
    return parts | _flow() | _text(_qwen(), chat_template="{{ messages[-1]['content'][0]['text'] }}")


def _kandinsky(name):
    sizes = {"in_visual_dim": 16, "out_visual_dim": 16, "in_text_dim": TEXT_WIDTH, "in_text_dim2": TEXT_WIDTH}
    sizes |= {"time_dim": 16, "model_dim": 64, "ff_dim": 32, "num_text_blocks": 1, "num_visual_blocks": 2}
    sizes |= {"axes_dims": (4, 6, 6), "visual_cond": True}
    parts = _text(_qwen()) | _flow() | {"tokenizer_2": tokenizer(), "text_encoder_2": _clip_text()}
    parts["vae"] = d.AutoencoderKLHunyuanVideo(**_SMALL_VAE)
    if name.startswith("Kandinsky5"):
        return parts | {"transformer": d.Kandinsky5Transformer3DModel(**sizes)}
    sizes |= {"in_audio_dim": 8, "out_audio_dim": 8, "model_dim_a": 32, "ff_dim_a": 32, "text_token_padding": True}
    vocoder = {"resblock_kernel_sizes": (3,), "resblock_dilation_sizes": ((1,),), "upsample_initial_channel": 64}
    return parts | {
        "transformer": d.Kandinsky6Transformer3DModel(**sizes, ca_rope=True, cross_gates=True, fix_modulation=True),
        "audio_vae": d.MMAudioVAE(latent_channels=8, hidden_channels=8, layers_per_block=1),
        "vocoder": d.MMAudioVocoder(**vocoder),
    }


def _motif(name):
    if "Image" in name:
        return None  # It reads the picture with its text encoder's vision tower.
    sizes = HEADS | {"num_single_layers": 1, "mlp_ratio": 1.0, "text_embed_dim": TEXT_WIDTH, "rope_axes_dim": (4, 6, 6)}
    parts = {"transformer": d.MotifVideoTransformer3DModel(**sizes), "guider": d.ClassifierFreeGuidance(5.0)}
    return wan_parts() | _flow() | parts


def _hunyuan(name):
    parts = miniature_parts("hunyuan1")
    config = {key: value for key, value in parts["transformer"].config.items() if not key.startswith("_")}
    if "Framepack" in name:
        config |= {"has_image_proj": True, "image_proj_dim": 8, "has_clean_x_embedder": True}
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        return parts | {
            "transformer": d.HunyuanVideoFramepackTransformer3DModel(**config),
            "image_encoder": t.SiglipVisionModel(t.SiglipVisionConfig(**sizes, image_size=32, patch_size=8)),
            "feature_extractor": t.SiglipImageProcessor(size={"height": 32, "width": 32}),
        }
    if "Skyreels" in name:
        return parts | {"transformer": d.HunyuanVideoTransformer3DModel(**config | {"in_channels": 32})}
    return None  # Its image-to-video pipeline reads fixed places in a LLaVA's template.


def _cogvideo(name):
    shape = {"sample_frames": 9, "sample_height": 4, "sample_width": 6, "in_channels": 32 if "Image" in name else 16}
    transformer = d.CogVideoXTransformer3DModel(**HEADS, **shape, text_embed_dim=TEXT_WIDTH, time_embed_dim=16)
    return miniature_parts("cogvideox", "vae", "scheduler") | _text() | {"transformer": transformer}


def _ltx(name):
    transformer = d.LTXVideoTransformer3DModel(**HEADS, cross_attention_dim=80, caption_channels=TEXT_WIDTH)
    return miniature_parts("ltx", "vae", "scheduler") | _text() | {"transformer": transformer}


def _mochi(name):
    sizes = HEADS | {"num_attention_heads": 6, "attention_head_dim": 8, "pooled_projection_dim": 48}
    channels = dict.fromkeys(("encoder_block_out_channels", "decoder_block_out_channels"), (32,) * 4)
    transformer = d.MochiTransformer3DModel(**sizes, text_embed_dim=TEXT_WIDTH, time_embed_dim=4)
    return (
        _text()
        | _flow()
        | {"transformer": transformer, "vae": d.AutoencoderKLMochi(**channels, layers_per_block=(1,) * 5)}
    )


def _animatediff(name):
    sizes = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4, "cross_attention_dim": 16}
    blocks = {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    }
    adapter = d.MotionAdapter((8, 8), motion_layers_per_block=1, motion_norm_num_groups=4, motion_num_attention_heads=2)
    unet = d.UNet2DConditionModel(**sizes, **blocks, attention_head_dim=2)
    scheduler = d.DDIMScheduler(clip_sample=False)
    parts = {"unet": unet, "motion_adapter": adapter, "vae": _image_vae(), "scheduler": scheduler}
    return None if "XL" in name else parts | _text(_clip_text(), model_max_length=77)


def _svd(name):
    down, up = (
        ("CrossAttnDownBlockSpatioTemporal", "DownBlockSpatioTemporal"),
        ("UpBlockSpatioTemporal", "CrossAttnUpBlockSpatioTemporal"),
    )
    sizes = {"block_out_channels": (32, 32), "layers_per_block": 1, "cross_attention_dim": 8, "num_attention_heads": 2}
    times = {"addition_time_embed_dim": 8, "projection_class_embeddings_input_dim": 24}
    vision = t.CLIPVisionConfig(
        **clip_vision()["image_encoder"].config.to_dict() | {"image_size": 224, "patch_size": 56, "projection_dim": 8}
    )
    return {
        "unet": d.UNetSpatioTemporalConditionModel(down_block_types=down, up_block_types=up, **sizes, **times),
        "vae": d.AutoencoderKLTemporalDecoder(
            down_block_types=("DownEncoderBlock2D",) * 4, block_out_channels=(32,) * 4
        ),
        "image_encoder": t.CLIPVisionModelWithProjection(vision),
        "feature_extractor": t.CLIPImageProcessor(),
        "scheduler": d.EulerDiscreteScheduler(prediction_type="v_prediction"),
    }


# By diffusers' own folder for the family: its title, and the parts for one of its pipelines.
FAMILIES = {
    "allegro": ("Allegro", _allegro),
    "animatediff": ("AnimateDiff", _animatediff),
    "pag": ("AnimateDiff", _animatediff),
    "anyflow": ("AnyFlow", _anyflow),
    "chronoedit": ("ChronoEdit", lambda name: _like_wan(name, d.ChronoEditTransformer3DModel)),
    "cogvideo": ("CogVideoX", _cogvideo),
    "cosmos": ("Cosmos", lambda name: miniature_parts("cosmos3") if "Cosmos3Omni" in name else None),
    "easyanimate": ("EasyAnimate", _easyanimate),
    "helios": ("Helios", _helios),
    "hunyuan_video": ("HunyuanVideo 1.0", _hunyuan),
    "kandinsky5": ("Kandinsky 5", _kandinsky),
    "kandinsky6": ("Kandinsky 6", _kandinsky),
    "latte": ("Latte", _latte),
    "ltx": ("LTX-Video", _ltx),
    "ltx2": ("LTX-2", lambda name: miniature_parts("ltx2")),
    "mochi": ("Mochi", _mochi),
    "motif_video": ("Motif-Video", _motif),
    "sana_video": ("Sana-Video", _sana),
    "skyreels_v2": ("SkyReels-V2", lambda name: _like_wan(name, d.SkyReelsV2Transformer3DModel)),
    "stable_video_diffusion": ("Stable Video Diffusion", _svd),
    "wan": ("Wan", _wan),
}
# Where a pipeline cannot take `SHAPE`.
_SETTINGS = {
    "Allegro": {"num_frames": 24, "height": 32, "width": 32, "vae_tiling": True},
    "Helios": {"num_frames": 66, "height": 64, "width": 64},
    "HeliosPyramid": {"height": 256, "width": 256, "num_frames": 33},
    "HunyuanVideoFramepack": {"num_frames": 17, "height": 64, "width": 64, "pipeline_args": {"latent_window_size": 3}},
    "Kandinsky6": {"pipeline_args": {"max_sequence_length": 512}},
    "Kandinsky5I2V": {"num_frames": 25},
    "Cosmos3": {"guidance_scale": 5, "safety_checker": False},
    "Latte": {"height": 32, "width": 32},
    "LTX": {"height": 64, "width": 96},
    "LTX2": {"pipeline_args": {"max_sequence_length": 128}},
    "LTXI2VLong": {"height": 128, "width": 160},
    "LTX2Image": {"pipeline_args": {"max_sequence_length": 128, "image_crf": 0}},
    "Mochi": {"num_frames": 7},
    "Sana": {"width": 64, "pipeline_args": {"use_resolution_binning": False}},
}


def folder_of(class_name):
    return getattr(d, class_name).__module__.split(".")[2]


def settings_for(class_name, folder):
    settings = SHAPE.copy()
    for prefix, changes in _SETTINGS.items():
        settings |= changes if class_name.startswith(prefix) else {}
    return settings | {"model_id": str(folder), "dtype": "float32"}


def save_miniature(class_name, folder):
    """Says whether there is one. If not, it writes the index alone, which is enough for preflight to refuse."""
    torch.manual_seed(0)
    pipeline_class = getattr(d, class_name)
    parts = FAMILIES.get(folder_of(class_name), ("", lambda name: None))[1](class_name)
    if issubclass(pipeline_class, d.ModularPipeline):
        needed = {
            spec.name: spec.type_hint
            for spec in getattr(d, pipeline_class.default_blocks_name)().expected_components
            if spec.default_creation_method == "from_pretrained"
        }
        if parts:
            save_modular(pipeline_class, {name: part for name, part in parts.items() if name in needed}, folder)
            return True
    else:
        accepted = inspect.signature(pipeline_class).parameters
        needed = {name: one.annotation for name, one in accepted.items() if one.default is one.empty}
        if parts and needed.keys() <= parts.keys():
            pipeline_class(**{name: part for name, part in parts.items() if name in accepted}).save_pretrained(folder)
            return True
    folder.mkdir()
    index = {"_class_name": class_name} | {name: ["diffusers", "ModelMixin"] for name in needed}
    (folder / "model_index.json").write_text(json.dumps(index))
    return False
