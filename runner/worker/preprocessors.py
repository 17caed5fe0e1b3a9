"""Tokenizers and an image processor for encoders with random weights. They need no download."""

import string
from itertools import islice, product
from typing import Any

import transformers

from vidbench.settings.catalogue import Model

_SPECIAL = ("<pad>", "</s>", "<unk>")
# HunyuanVideo-1.5 drops the first 108 tokens, which it takes for its template.
_CHAT_TEMPLATE = "{{ '<unk>' * 108 }}{{ messages[-1]['content'] }}"


def make_preprocessors(model: Model) -> dict[str, Any]:
    made = {}
    for name, encoder in model.encoders.items():
        if name == "image_encoder":
            side = encoder.config["image_size"]
            made["image_processor"] = transformers.CLIPImageProcessor(size=side, crop_size=side)
        else:
            made[name.replace("text_encoder", "tokenizer")] = _tokenizer(encoder.config["vocab_size"])
    return made


def _tokenizer(size: int) -> Any:
    """Its pieces have up to three letters, so a prompt comes to about twice as many tokens as with a real one."""
    runs = ["".join(letters) for length in (1, 2, 3) for letters in product(string.ascii_lowercase, repeat=length)]
    pieces = ["▁", *runs[:26], *(start + run for run in runs for start in ("▁", "") if len(start + run) > 1)]
    vocabulary = [(piece, 0.0) for piece in _SPECIAL] + [
        (piece, -1.0) for piece in islice(pieces, size - len(_SPECIAL))
    ]
    return transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0, chat_template=_CHAT_TEMPLATE)
