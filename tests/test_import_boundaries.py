"""Which package may import which, for every module."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from vidbench.home import INSTALL_ROOT

STORE, ANALYSIS, REPORTS = (f"runner.results.{room}" for room in ("store", "analysis", "reports"))
# The library imports nothing else of the project, and anything may import it and `runner`'s own top-level files.
MAY_IMPORT = {
    "vidbench": (),
    "runner": (),
    "runner.__main__": ("runner.cli",),
    "runner.preflight": (),
    "runner.worker": ("runner.preflight",),
    "runner.engines": ("runner.preflight", "runner.supervisor", "runner.worker"),
    "runner.service": ("runner.preflight", "runner.worker"),
    "runner.results": (),
    STORE: ("runner.results",),
    ANALYSIS: ("runner.results", STORE),
    REPORTS: ("runner.results", STORE, ANALYSIS),
    "runner.supervisor": ("runner.preflight", "runner.results", STORE),
    "runner.tuning": ("runner.preflight", "runner.supervisor", "runner.results", STORE, ANALYSIS, REPORTS),
    "runner.cli": (
        "runner.preflight",
        "runner.supervisor",
        "runner.tuning",
        "runner.results",
        STORE,
        ANALYSIS,
        REPORTS,
    ),
    "tui.model": ("runner.preflight", "runner.supervisor", "runner.tuning", "runner.results", STORE, ANALYSIS, REPORTS),
}
MAY_IMPORT["tui.widgets"] = (*MAY_IMPORT["tui.model"], "tui.model")
MAY_IMPORT["tui"] = (*MAY_IMPORT["tui.widgets"], "tui.widgets")
# Of the library, from the lowest. The longest name that fits a module counts.
FLOORS = (
    ("errors", "home", "discovery", "traits", "user_code", "pipelines"),
    ("settings",),
    ("kernels",),
    ("attention", "layers", "pipelines.residence", "pipelines.streaming", "pipelines.this_process"),
    ("families",),
    ("pipelines.target",),
    ("techniques",),
    (
        *("serving", "measuring"),
        *(f"settings.{name}" for name in ("catalogue", "consent", "deciding", "merging", "presets")),
        *(f"settings.{name}" for name in ("reference", "saving", "snippet")),
    ),
)
# Only these import torch as they are imported.
WITH_TORCH = (
    "runner.worker",
    *(f"vidbench.{name}" for name in ("layers", "kernels", "serving", "pipelines.residence", "pipelines.abilities")),
    "vidbench.pipelines.streaming",
    "vidbench.pipelines.unread",
    *("vidbench.pipelines.this_process", "vidbench.pipelines.finite", "vidbench.pipelines.allocator"),
    *(
        f"vidbench.attention.{name}"
        for name in [
            "sparse",
            "layer",
            "mesh",
            "processors",
            "providers",
            "ring",
            "routing",
            "declared_plan",
            "ulysses",
            "user_kernel",
        ]
    ),
)
MODULES = {
    ".".join(path.relative_to(INSTALL_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("vidbench", "runner", "tui")
    for path in (INSTALL_ROOT / package).rglob("*.py")
}


def is_within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def room_of(module):
    return max((room for room in MAY_IMPORT if is_within(module, [room])), key=len)


def imports_in(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in inner)


def test_each_module_imports_only_what_its_package_may():
    wrong = []
    for module, path in MODULES.items():
        room = room_of(module)
        allowed = {room, "vidbench", *MAY_IMPORT[room], *(() if room == "vidbench" else ("runner",))}
        for name in imports_in(ast.walk(ast.parse(path.read_text()))):
            if is_within(name, ["vidbench", "runner", "tui", "tests", "presets"]):
                is_right = name in MODULES and name != STORE and room_of(name) in allowed
            else:
                is_right = not is_within(name, ["textual"]) or room in ("tui", "tui.widgets")
            wrong += [] if is_right else [f"{module} imports {name}"]
    assert wrong == []
    assert {room_of(module) for module in MODULES} == MAY_IMPORT.keys()


def all_imports_of(module):
    """Also those inside functions and for the type checker."""
    return {name for name in imports_in(ast.walk(ast.parse(MODULES[module].read_text()))) if name in MODULES}


def floor_of(module):
    inside = f"{module}.".removeprefix("vidbench.")
    found = [(len(part), at) for at, parts in enumerate(FLOORS) for part in parts if inside.startswith(f"{part}.")]
    return max(found)[1] if inside else len(FLOORS)


def test_no_modules_import_each_other():
    graph = {module: all_imports_of(module) for module in MODULES}
    assert MODULES.keys() <= set(TopologicalSorter(graph).static_order())


def test_no_floor_of_the_library_imports_a_higher_one():
    library = [module for module in MODULES if is_within(module, ["vidbench"])]
    assert [(one, name) for one in library for name in all_imports_of(one) if floor_of(name) > floor_of(one)] == []


@pytest.mark.parametrize("packages", [["vidbench"], ["runner", "tui"]], ids=" ".join)
def test_no_other_module_loads_torch(packages):
    modules = [name for name in MODULES if is_within(name, packages) and not is_within(name, WITH_TORCH)]
    program = f"import sys, {', '.join(name for name in modules if '__main__' not in name)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert ("vidbench.settings.schema" in loaded, {"torch", "diffusers", "triton"} & set(loaded)) == (True, set())
