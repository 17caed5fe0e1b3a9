"""The small components of which the tests' pipelines are made."""

import json
import string

import diffusers
import transformers

from vidbench.settings.catalogue import catalogue

TEXT_WIDTH = 16
# With 5 heads, and 45 tokens in most families, neither divides by 2 or 4.
HEADS = {"num_attention_heads": 5, "attention_head_dim": 16, "num_layers": 2}


def tokenizer(**options):
    letters = ((letter, -1.0) for letter in "▁" + string.ascii_lowercase)
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *letters]
    return transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0, **options)


def t5(model_class=transformers.T5EncoderModel):
    sizes = {"vocab_size": 32, "d_model": TEXT_WIDTH, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return model_class(model_class.config_class(**sizes))


def sharpen(transformer):
    """With default weights attention is nearly uniform, and a wrong shard would go unnoticed."""
    for name, parameter in transformer.named_parameters():
        if name.endswith(("norm_q.weight", "norm_k.weight", "norm_added_q.weight", "norm_added_k.weight")):
            parameter.data *= 2
    return transformer


def wan_transformer(model_class=diffusers.WanTransformer3DModel, **changes):
    sizes = {"text_dim": TEXT_WIDTH, "freq_dim": 16, "ffn_dim": 32, "rope_max_seq_len": 32}
    return sharpen(model_class(**HEADS | sizes | changes))


def wan_parts():
    return {
        "tokenizer": tokenizer(),
        "text_encoder": t5(transformers.UMT5EncoderModel),
        "vae": diffusers.AutoencoderKLWan(base_dim=4, num_res_blocks=1),
        "scheduler": diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=12.0
        ),
    }


def clip_vision():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    return {
        "image_encoder": transformers.CLIPVisionModel(
            transformers.CLIPVisionConfig(**sizes, image_size=32, patch_size=8)
        ),
        "image_processor": transformers.CLIPImageProcessor(size=32, crop_size=32),
    }


def miniature_parts(family, *names):
    """Of the family's first model in the catalogue: those named, or all with their encoders and tokenizers."""
    model, parts = next(one for one in catalogue().values() if one.family == family).miniature(), {}
    for name in names or model.components:
        part = model.components[name]
        library = diffusers if part.library == "diffusers" else getattr(diffusers.pipelines, part.library)
        parts[name] = getattr(library, part.class_name).from_config(part.config)
    if names:
        return parts
    sharpen(parts["transformer"])
    for name, part in model.encoders.items():
        encoder_class = getattr(transformers, part.class_name)
        parts[name] = encoder_class(encoder_class.config_class.from_dict(part.config))
        parts[name.replace("text_encoder", "tokenizer")] = tokenizer()
    if "processor" in model.preprocessors:
        parts["processor"] = transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer())
    if "text_tokenizer" in model.preprocessors:
        parts |= {
            "text_tokenizer": tokenizer(chat_template="{{ messages[-1]['content'] }}"),
            "enable_safety_checker": False,
        }
    return parts


def save_modular(pipeline_class, parts, folder):
    index = {"_class_name": pipeline_class.__name__, "_blocks_class_name": pipeline_class.default_blocks_name}
    for name, part in parts.items():
        part.save_pretrained(folder / name)
        path = type(part).__module__.split(".")
        kind = [path[2] if path[1] == "pipelines" else path[0], type(part).__name__]
        index[name] = [*kind, {"pretrained_model_name_or_path": str(folder), "subfolder": name, "type_hint": kind}]
    (folder / "modular_model_index.json").write_text(json.dumps(index))
