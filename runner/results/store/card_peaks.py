"""The makers' dense tensor-core peaks for 16-bit products with float32 accumulation, in TFLOP/s."""

import re

# The first match counts, so a variant stands before its plain name.
_PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
    "GH200": 989,
    "B200": 2250,
    "A100": 312,
    "L40S": 362,
    "L4": 121,
    "RTX 4090": 165,
}


def peak_tflops(card: str, dtype: str) -> int | None:
    """None for a card that is not listed, a slice or a laptop's version of one, or float32."""
    if dtype == "float32" or re.search("MIG|Laptop", card):
        return None
    return next((peak for name, peak in _PEAKS.items() if re.search(rf"\b{name}\b", card)), None)
