"""Small but real pipelines, with text encoders, built and run with diffusers alone."""

import string

import diffusers
import numpy as np
import torch
import transformers

PROMPT = "a fox runs across deep snow"
NEGATIVE_PROMPT = "blurry"
TEXT_WIDTH = 16

# 45 tokens and 5 heads, so that neither divides by 2 or 4.
WORKLOAD = {
    "prompt": PROMPT,
    "negative_prompt": NEGATIVE_PROMPT,
    "num_frames": 9,
    "height": 48,
    "width": 80,
    "num_inference_steps": 3,
    "guidance_scale": 5.0,
    "seed": 7,
}


def _tokenizer():
    pieces = [
        ("<pad>", 0.0),
        ("</s>", 0.0),
        ("<unk>", 0.0),
        *((letter, -1.0) for letter in "▁" + string.ascii_lowercase),
    ]
    return transformers.T5Tokenizer(vocab=pieces, extra_ids=0)


def _t5_config(config_class):
    return config_class(vocab_size=32, d_model=TEXT_WIDTH, d_kv=4, d_ff=16, num_layers=1, num_heads=2)


def _sharpen(transformer):
    """With default weights attention is nearly uniform, and a wrong shard would go unnoticed."""
    for name, parameter in transformer.named_parameters():
        if name.endswith(("norm_q.weight", "norm_k.weight")):
            parameter.data *= 2
    return transformer


def _wan_transformer(**changes):
    config = {
        "num_attention_heads": 5,
        "attention_head_dim": 16,
        "text_dim": TEXT_WIDTH,
        "freq_dim": 16,
        "ffn_dim": 32,
        "num_layers": 2,
        "rope_max_seq_len": 32,
    }
    return _sharpen(diffusers.WanTransformer3DModel(**config | changes))


def _wan_parts():
    return {
        "tokenizer": _tokenizer(),
        "text_encoder": transformers.UMT5EncoderModel(_t5_config(transformers.UMT5Config)),
        "vae": diffusers.AutoencoderKLWan(base_dim=4, num_res_blocks=1),
        "scheduler": diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=5.0
        ),
    }


BUILDERS = {
    "wan": lambda: diffusers.WanPipeline(**_wan_parts(), transformer=_wan_transformer(), expand_timesteps=True),
}


def save_checkpoint(name, folder):
    torch.manual_seed(0)
    BUILDERS[name]().save_pretrained(folder)


def plain_diffusers(folder, device="cpu", output_type="latent", dtype=torch.float32, **changes):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=dtype).to(device)
    pipeline.set_progress_bar_config(disable=True)
    arguments = WORKLOAD | changes
    generator = torch.Generator("cpu").manual_seed(arguments.pop("seed"))
    return pipeline(**arguments, generator=generator, output_type=output_type).frames.float().cpu().numpy()


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
