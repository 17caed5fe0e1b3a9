"""Keeps the modules of earlier releases importable under the names that they had."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any


def _each(old: str, new: str, modules: str) -> dict[str, tuple[str, ...]]:
    return {f"{old}.{name}": (f"{new}.{name}",) for name in modules.split()}


_STORE, _ANALYSIS, _REPORTS = (f"runner.results.{room}" for room in ("store", "analysis", "reports"))
_OPTIMIZATIONS, _TECHNIQUES = "runner.worker.optimizations", "vidbench.techniques"
_LEFTOVERS = "runner.old_names"

# Each old module, and the modules that now have its names.
MOVED: dict[str, tuple[str, ...]] = {
    "runner.errors": ("vidbench.errors",),
    "runner.home": ("vidbench.home", "runner.child_environment"),
    "runner.settings": (),
    **_each("runner.settings", "vidbench.settings", "catalogue media presets reference saving values"),
    **_each("runner.settings", "runner.preflight", "availability checkpoints generic interpreter model_rules"),
    **_each("runner.settings", "runner.preflight", "nodes placement plan rules schedule suites user_code"),
    "runner.settings.families": ("vidbench.families.base", f"{_TECHNIQUES}.step_cache", _LEFTOVERS),
    "runner.settings.kernels": ("vidbench.attention.choice",),
    "runner.settings.machine": ("runner.preflight.machine", "vidbench.settings.hardware"),
    "runner.settings.notices": ("runner.preflight.notices", f"{_STORE}.older"),
    "runner.settings.preflight": ("runner.preflight.planning",),
    "runner.settings.resolve": ("runner.preflight.resolve", "vidbench.settings.merging"),
    "runner.settings.schema": (
        *(f"vidbench.settings.{name}" for name in ("schema", "declaring", "core")),
        f"{_TECHNIQUES}.attention_provider",
        _LEFTOVERS,
    ),
    **_each("runner.results", _STORE, "card_peaks journal listing state summarize validity wholeness"),
    **_each("runner.results", _ANALYSIS, "comparison entry fidelity figures gate kernel_classes limits"),
    **_each("runner.results", _ANALYSIS, "relative_figures speedup uncertainty"),
    **_each("runner.results", _REPORTS, "comparison_report diagnosis_report progress remedies report run_report"),
    **_each("runner.results", _REPORTS, "terminal"),
    "runner.results.exports": (),
    **_each("runner.results.exports", f"{_REPORTS}.exports", "charts diffusers_csv formats markdown records"),
    "runner.results.labels": (f"{_STORE}.labels", f"{_ANALYSIS}.labelled"),
    "runner.results.pairing": (f"{_ANALYSIS}.pairing", f"{_REPORTS}.pairing_report"),
    "runner.results.projection": (f"{_STORE}.projection", f"{_REPORTS}.projection_report"),
    "runner.results.result": (f"{_STORE}.result", f"{_STORE}.older"),
    _STORE: (f"{_STORE}.folders", f"{_ANALYSIS}.lookup", "vidbench.home"),
    "runner.worker.attention": (),
    **_each("runner.worker.attention", "vidbench.attention", "layer mesh providers ring splitting ulysses user_kernel"),
    "runner.worker.attention.fused_norm": ("vidbench.layers.fused_norm",),
    "runner.worker.attention.projection": ("runner.worker.projection",),
    "runner.worker.fp8": ("vidbench.kernels.fp8",),
    "runner.worker.models": ("vidbench.families",),
    **_each("runner.worker.models", "vidbench.families", "cogvideox hunyuan ltx vace wan"),
    "runner.worker.models.family": ("vidbench.families.base", "vidbench.pipelines.parts"),
    _OPTIMIZATIONS: (),
    **_each(_OPTIMIZATIONS, _TECHNIQUES, "compile guidance offload plugin step_cache"),
    **_each(_OPTIMIZATIONS, "vidbench.layers", "cuda_graph fp8_linear fused_projections fused_wan_decoder"),
    **_each(_OPTIMIZATIONS, "vidbench.layers", "traceable_wan_decoder"),
    f"{_OPTIMIZATIONS}.decoder": (f"{_TECHNIQUES}.vae_dtype", f"{_TECHNIQUES}.vae_channels_last"),
    f"{_OPTIMIZATIONS}.fused_gelu": (f"{_TECHNIQUES}.fuse_gelu",),
    f"{_OPTIMIZATIONS}.order": ("runner.worker.old_order",),
    f"{_OPTIMIZATIONS}.persistent_reductions": ("vidbench.kernels.row_choices",),
    f"{_OPTIMIZATIONS}.shared_attention": (f"{_TECHNIQUES}.share_first_attention",),
    f"{_OPTIMIZATIONS}.trimmed_context": (f"{_TECHNIQUES}.trim_context",),
    "runner.worker.patching": ("vidbench.pipelines.patching", "runner.worker.measure.passes"),
    "runner.worker.triton_kernels": (),
    **_each("runner.worker.triton_kernels", "vidbench.kernels", "attention decoder gelu_quantize norm_rotate"),
    "runner.worker.user_code": ("vidbench.user_code",),
}
_PACKAGES = {name.rpartition(".")[0] for name in MOVED}


def forwarding(old: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def find(name: str) -> Any:
        if name == "__all__":
            return [one for new in MOVED[old] for one in vars(import_module(new)) if not one.startswith("_")]
        # Python asks a package for a submodule before it imports that.
        is_submodule = old in (*_PACKAGES, _STORE) and name.isidentifier() and find_spec(f"{old}.{name}")
        for module in () if name.startswith("__") or is_submodule else map(import_module, MOVED[old]):
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    return find


class OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # The store is now a package of the same name, which forwards by itself.
        return ModuleSpec(name, self, is_package=name in _PACKAGES) if name in MOVED and name != _STORE else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        if len(MOVED[old]) == 1 and old not in _PACKAGES:
            sys.modules[old] = import_module(MOVED[old][0])
        else:
            vars(module)["__getattr__"] = forwarding(old)

    def get_code(self, old: str) -> CodeType:
        """For `python -m`."""
        return compile(f"import runpy; runpy.run_module({MOVED[old][0]!r}, run_name='__main__')", old, "exec")
