"""Finds the libraries that were not installed from a release. Their git state is read anew for each run."""

import json
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlparse

from runner.preflight.machine import Origin
from vidbench.attention.choice import HUB_FA3, KERNEL_FUNCTIONS

# PYTHONPATH may put a checkout of these before the installed one.
_MODULES = (
    "torch",
    "diffusers",
    "transformers",
    "accelerate",
    "triton",
    *(one for one in KERNEL_FUNCTIONS if one != HUB_FA3),
)


def find_origins() -> dict[str, Origin]:
    origins: dict[str, Origin] = {}
    seen = set()
    for package in distributions():
        if package.name in seen:
            continue
        seen.add(package.name)
        source = json.loads(package.read_text("direct_url.json") or "{}")
        if "vcs_info" in source:
            origins[package.name] = Origin(commit=source["vcs_info"]["commit_id"])
        elif source.get("dir_info", {}).get("editable"):
            origins[package.name] = Origin(folder=unquote(urlparse(source["url"]).path))
    for name, module in ({name: name for name in _MODULES if "." not in name} | {"vidbench": "runner"}).items():
        spec = find_spec(module)
        if spec and spec.origin and not any(part.endswith("-packages") for part in Path(spec.origin).resolve().parts):
            origins[name] = Origin(folder=str(Path(spec.origin).resolve().parent))
    return origins
