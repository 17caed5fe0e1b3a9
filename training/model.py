"""The untrained pipeline, which is an ordinary Wan."""

import diffusers
import transformers
from torch import nn

from training.clips import SCENES
from training.recipe import Recipe
from vidbench.pipelines.parts import Pipeline

# Redundant clips give away their layout under much noise, so most steps belong there.
FLOW_SHIFT = 5.0
_LATENT_CHANNELS, _TEXT_WIDTH = 8, 64
# A size that the GPU attention kernels are built for.
_HEAD_SIZE = 64
_FIRST_LOG_VARIANCE = -8.0


def untrained(recipe: Recipe) -> Pipeline:
    words = sorted({f"▁{word}" for scene in SCENES for word in scene.prompt.split()})
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((word, -1.0) for word in words)]
    text = transformers.UMT5Config(
        vocab_size=len(vocabulary), d_model=_TEXT_WIDTH, d_kv=16, d_ff=128, num_layers=1, num_heads=4
    )
    vae = diffusers.AutoencoderKLWan(
        base_dim=16,
        z_dim=_LATENT_CHANNELS,
        dim_mult=[1, 2, 2],
        num_res_blocks=1,
        temperal_downsample=[True, True],
        scale_factor_spatial=4,
    )
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=recipe.heads,
        attention_head_dim=_HEAD_SIZE,
        num_layers=recipe.layers,
        ffn_dim=3 * recipe.heads * _HEAD_SIZE,
        in_channels=_LATENT_CHANNELS,
        out_channels=_LATENT_CHANNELS,
        text_dim=_TEXT_WIDTH,
    )
    return diffusers.WanPipeline(
        tokenizer=transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0),
        # It stays as drawn: with so few words, any encoder keeps them apart.
        text_encoder=transformers.UMT5EncoderModel(text).eval(),
        vae=_passing_its_input(vae),
        transformer=transformer,
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=FLOW_SHIFT
        ),
    )


def _passing_its_input(vae: diffusers.AutoencoderKLWan) -> diffusers.AutoencoderKLWan:
    """Starts each convolution as a rotation of one pixel's channels, and the posterior almost without noise.

    From torch's defaults the picture is blurred and drowned, and a short training learns only its mean.
    """
    for name, layer in vae.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            weight = layer.weight.data.zero_()
            present = weight[:, :, -1] if weight.ndim == 5 else weight  # Causal in time.
            rotation = nn.init.orthogonal_(weight.new_empty(weight.shape[:2]))
            is_output = name.endswith((".conv2", ".proj", "decoder.conv_out"))
            present[..., weight.shape[-1] // 2, weight.shape[-1] // 2] = 0.1 * rotation if is_output else rotation
    vae.quant_conv.weight.data[_LATENT_CHANNELS:] = 0
    vae.quant_conv.bias.data[_LATENT_CHANNELS:] = _FIRST_LOG_VARIANCE
    return vae
