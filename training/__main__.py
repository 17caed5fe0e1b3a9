"""Trains the model into a folder, and exits 1 unless its videos follow their prompts."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from training.fitting import train
from training.recipe import Recipe
from training.trial import ENOUGH_RIGHT, VIDEOS, count_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the checkpoint; FOLDER.png shows its videos")
    for name, default in asdict(Recipe()).items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    arguments = vars(parser.parse_args())
    folder, recipe = arguments.pop("folder"), Recipe(**arguments)
    if folder.exists():
        parser.error(f"{folder} exists already")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    # Half precision keeps the folder under 16 MB. float16 rounds finer than bfloat16, so it loads as either.
    train(recipe, device).to("cpu").to(torch.float16).save_pretrained(folder)
    right = count_right(folder, recipe, device, sheet=Path(f"{folder}.png"))
    print(f"{right} of {VIDEOS} videos have the colour and the direction of their prompt.")
    return 0 if right >= ENOUGH_RIGHT else 1


if __name__ == "__main__":
    sys.exit(main())
