"""Writes a full-size Wan checkpoint with random values, laid out as the published one: 23 GB for Wan 5B.

It has sharded weights, UMT5-XXL and a real T5 tokenizer. The values are drawn on the GPU if there is one.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoTokenizer

from runner.worker.building.random_weights import build_encoder, build_random
from vidbench.settings.catalogue import catalogue
from vidbench.settings.schema import DEFAULTS


def write_checkpoint(model, folder, tokenizer, borrowed):
    """`borrowed` maps components to folders that have them already, which are linked."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    index = {"_class_name": model.pipeline.class_name, "transformer_2": [None, None], **model.pipeline.config}
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder / "tokenizer")
    index["tokenizer"] = ["transformers", "T5TokenizerFast"]
    for seed, (name, part) in enumerate((model.encoders | model.components).items()):
        is_encoder = name in model.encoders
        index[name] = ["transformers" if is_encoder else "diffusers", part.class_name]
        if name in borrowed:
            (folder / name).symlink_to(borrowed[name])
            continue
        dtype = torch.float32 if name == "vae" else torch.bfloat16
        built = (build_encoder if is_encoder else build_random)(part, dtype, device, seed)
        built.save_pretrained(folder / name, max_shard_size="5GB")
    (folder / "model_index.json").write_text(json.dumps(index, indent=2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model_id", default=DEFAULTS["model_id"], help="a text-to-video Wan of the catalogue")
    parser.add_argument("--tokenizer", default="google-t5/t5-small", help="hub id or folder")
    parser.add_argument("--link", action="append", default=[], metavar="COMPONENT=FOLDER", help="to save disk space")
    arguments = parser.parse_args()
    model = catalogue()[arguments.model_id.lower()]
    borrowed = dict(link.split("=", 1) for link in arguments.link)
    write_checkpoint(model, arguments.folder, arguments.tokenizer, borrowed)


if __name__ == "__main__":
    main()
