"""Sorts a profile's kernels by what they do, going by their names."""

import re

from runner.results.store.result import Result

# In this order, because an attention kernel may have a matrix product's name inside its own.
_PATTERNS = {
    "communication": r"nccl|gloo|c10d|all_?to_?all",
    "attention": r"flash|fmha|attn|sdpa|attention|_attend_to_blocks",
    "matrix products": r"gemm|nvjet|cutlass|cublas|matmul|^triton_tem|^aten::(mm|addmm|bmm|baddbmm|_scaled_mm)$",
}
_REST = "other kernels"
CLASSES = ("attention", "matrix products", "communication", _REST)
# Inductor names a fused element-wise kernel after the operators beside it, attention among them.
_ELEMENT_WISE = ("triton_poi", "triton_red", "triton_per")


def classify(kernel_name: str) -> str:
    if kernel_name.startswith(_ELEMENT_WISE):
        return _REST
    return next((name for name, pattern in _PATTERNS.items() if re.search(pattern, kernel_name, re.IGNORECASE)), _REST)


def ms_a_step(result: Result, kernel_class: str) -> float | None:
    profile = result.profile
    if profile is None:
        return None
    total = sum(kernel.total_ms for kernel in profile.kernels if classify(kernel.name) == kernel_class)
    if kernel_class == _REST:
        total += profile.total_ms - sum(kernel.total_ms for kernel in profile.kernels)
    return total / profile.steps
