"""NVIDIA's usual cards, by the names that people and drivers give them."""

import re
from typing import NamedTuple

from vidbench.errors import Refusal, nearest
from vidbench.settings.hardware import Gpu
from vidbench.settings.sizes import size_in_bytes


class _Card(NamedTuple):
    capability: tuple[int, int]
    # As nvidia-smi gives it. None for a card that is sold in several sizes.
    mib: int | None
    # The maker's dense tensor-core peak for 16-bit products with float32 accumulation.
    tflops: int | None = None


# A variant stands before its plain name.
_CARDS = {
    "T4": _Card((7, 5), 15_360),
    "A100": _Card((8, 0), None, 312),
    "A30": _Card((8, 0), 24_576),
    "A10G": _Card((8, 6), 23_028),
    "A10": _Card((8, 6), 23_028),
    "A40": _Card((8, 6), 46_068),
    "RTX A5000": _Card((8, 6), 24_564),
    "RTX A6000": _Card((8, 6), 49_140),
    "RTX 3060": _Card((8, 6), None),
    "RTX 3080": _Card((8, 6), None),
    "RTX 3090 Ti": _Card((8, 6), 24_564),
    "RTX 3090": _Card((8, 6), 24_576),
    "L4": _Card((8, 9), 23_034, 121),
    "L40S": _Card((8, 9), 46_068, 362),
    "L40": _Card((8, 9), 46_068),
    "RTX 6000 Ada": _Card((8, 9), 49_140),
    "RTX 4070": _Card((8, 9), 12_282),
    "RTX 4080": _Card((8, 9), 16_376),
    "RTX 4090 D": _Card((8, 9), 24_564, 147),
    "RTX 4090": _Card((8, 9), 24_564, 165),
    "H100 PCIe": _Card((9, 0), 81_559, 756),
    "H100 NVL": _Card((9, 0), 95_830, 835),
    "H100": _Card((9, 0), 81_559, 989),
    "H200 NVL": _Card((9, 0), 143_771, 835),
    "H200": _Card((9, 0), 143_771, 989),
    "GH200": _Card((9, 0), 97_871, 989),
    "B200": _Card((10, 0), 183_359, 2250),
    "RTX 5080": _Card((12, 0), 16_303),
    "RTX 5090": _Card((12, 0), 32_607),
    "RTX PRO 6000": _Card((12, 0), 97_887),
}
_FILLERS = re.compile(r"nvidia|geforce|tesla|rtx|sxm\d?|pcie|hbm\de?|generation|blackwell|workstation|server|edition")
_SIZE = re.compile(r"(?<![a-z\d.])(\d{1,3}) ?gi?b?\b")
# The driver keeps the rest.
_USABLE = 0.98
# A card that is known only by its size is taken to have every kernel.
_ANY_CAPABILITY = (9, 0)


def peak_tflops(card: str, dtype: str) -> int | None:
    """None for a card that is not listed, a slice or a laptop's version of one, or float32."""
    if dtype == "float32" or re.search("MIG|Laptop", card):
        return None
    return next((one.tflops for name, one in _CARDS.items() if re.search(rf"\b{name}\b", card)), None)


def card_named(typed: str) -> Gpu:
    """By a name such as `rtx4090` or `A100-SXM4-80GB`, or by a size."""
    text = re.sub(r"[\s_-]+", " ", typed.lower())
    names = {_key(name): name for name in _CARDS}  # The plain name wins.
    size = _SIZE.search(text)
    if (name := names.get(key := _key(_SIZE.sub("", text)))) is None:
        if not re.fullmatch(r"[\d.]{1,3}|[\d.]+ ?[gm]i?b?", text.strip()):
            hint = nearest(typed.upper(), _CARDS, "vidbench knows NVIDIA's usual ones.")
            raise Refusal(f"The card {typed!r} is not known. {hint} Any card can go by its size, such as 24GB.")
        try:
            return Gpu(typed.strip(), "", size_in_bytes(typed), _ANY_CAPABILITY)
        except ValueError as error:
            raise Refusal(f"{typed!r} is no card's size. {error}") from None
    mib = _CARDS[name].mib
    # A stated size that is near the listed one is the maker's name for it, and a GH200's is its host's.
    if size and key != "gh200" and not (mib and 0.9 < mib / 1024 / int(size[1]) < 1.1):
        name, mib = f"{name} {size[1]}GB", 1024 * int(size[1])
    if not mib:
        raise Refusal(
            f"The {name} is sold in several sizes. Add yours, as in '{name} {80 if key == 'a100' else 12}GB'."
        )
    return Gpu(name, "", round(mib * 2**20 * _USABLE), _CARDS[names[key]].capability)


def _key(name: str) -> str:
    return re.sub(r"\W", "", _FILLERS.sub("", name.lower()))
